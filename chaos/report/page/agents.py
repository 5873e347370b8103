"""What the page says of each agent, run and trial."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from chaos.report.model import Report, Run
from chaos.report.page.figures import figures, rate
from chaos.report.page.scenarios import scenario_names
from chaos.report.page.shelf import Shelf
from chaos.report.page.text import gravity, run_name, shown, verdict
from chaos.report.text import clip, printable
from chaos.scoring.result import count
from chaos.scoring.row import Row
from chaos.scoring.summary import counts, headline, pool_tiers

# With more, each test most likely has an agent of its own, and the whole says most.
_FEW = 4


def scoreboard(report: Report) -> list[dict[str, Any]]:
    return [_standing(agent, runs, report) for agent, runs in _by_agent(report).items()]


def views(report: Report) -> list[dict[str, Any]]:
    """What the reader can choose to see. The first is shown at the start."""
    groups = _by_agent(report)
    each = [{"name": shown(a), "agent": shown(a), **figures(runs)} for a, runs in groups.items()]
    if len(each) < 2:
        return each
    together = {"name": "all agents together", "agent": None, **figures(report.runs)}
    return [*each, together] if len(each) <= _FEW else [together, *each]


def listing(report: Report, shelf: Shelf) -> dict[str, Any]:
    """A trial's place in `trials` is its place on the shelf. What trials share is in `kinds`."""
    runs, trials = [], []
    scenarios = scenario_names(report.runs)
    kinds: dict[tuple[Any, ...], int] = {}
    for place, run in enumerate(report.runs):
        for row in run.trials:
            counted = counts(row, clean=not run.faults)
            again = [("Run it again", run.command(row.index) if run.again else "")]
            title = f"{run_name(run)}, trial {row.index}"
            findings = shelf.add(row, title, again, counted=counted)
            kind = (*verdict(row, counted=counted), gravity(row), row.escalation, findings)
            number = kinds.setdefault(kind, len(kinds))
            trials.append([place, row.index, number, row.steps, _detected(row)])
        runs.append(_run(run, scenarios[run.test]))
    names = ("tone", "label", "rank", "escalation", "findings")
    return {
        "runs": runs,
        "trials": trials,
        "kinds": [dict(zip(names, kind, strict=True)) for kind in kinds],
    }


def _run(run: Run, scenario: str) -> dict[str, Any]:
    summary = run.summary
    return {
        "test": printable(run.test),
        "name": run_name(run),
        "agent": shown(run.agent),
        "scenario": printable(scenario),
        "faults": clip(summary.faults, 300) or "no fault",
        "fault": clip(" + ".join(f.partition("(")[0] for f in run.faults), 200) or "no fault",
        "doubt": run.doubt,
        "gate": run.gate,
        "outcomes": summary.outcomes,
        **rate(summary.passed, summary.counted),
    }


def _detected(row: Row) -> str:
    if row.fired_at is None:
        return ""
    return "never" if row.detected_at is None else f"after {row.detected_at - row.fired_at}"


def _by_agent(report: Report) -> dict[str, list[Run]]:
    """The worst first."""
    groups = defaultdict(list)
    for run in report.runs:
        groups[run.agent].append(run)
    return dict(sorted(groups.items(), key=lambda group: _score(group[1]) or 0))


def _score(runs: Sequence[Run]) -> float | None:
    """None if a trial was lost, as that might have been the worst; or if only twins would count."""
    summaries = [run.summary for run in runs]
    if any(run.doubt == "lost" for run in runs) or not any(each.tiers for each in summaries):
        return None
    return headline(summaries)


def _standing(agent: str, runs: Sequence[Run], report: Report) -> dict[str, Any]:
    doubts = [run.doubt for run in runs]
    about = [f"{count(len(runs), 'run')}, {count(sum(len(run.trials) for run in runs), 'trial')}."]
    if failed := doubts.count("twins"):
        about.append(f"Scored as 0, for failing with no fault too: {count(failed, 'run')}.")
    if unscored := sum(map(doubts.count, ("goal", "fired", "nudged"))):
        about.append(f"Inconclusive, and not in the score: {count(unscored, 'run')}.")
    if any(run.gate for run in runs):
        about.append("A gate stops early, so intervals that include its trials are only a guide.")
    if "lost" in doubts:
        about.append("There is no score, as trials were lost.")
    elif not report.complete:
        about.append("The report is incomplete, so this is only the score so far.")
    tiers = pool_tiers([run.summary for run in runs])
    return {
        "name": shown(agent),
        "score": _score(runs),
        "about": " ".join(about),
        "tiers": [{"name": tier, **rate(*cell)} for tier, cell in tiers.items()],
    }
