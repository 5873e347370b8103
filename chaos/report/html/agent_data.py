"""Builds the page's data for agents, runs and the list of trials."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from chaos.report.html.chart_data import figures, rate
from chaos.report.html.labels import display_text, run_name, severity, verdict
from chaos.report.html.trial_detail_store import TrialDetailStore
from chaos.report.report_records import Report, RunRecord
from chaos.report.text_layout import clip, printable
from chaos.scoring.result import count
from chaos.scoring.run_summary import headline, pool_tiers
from chaos.scoring.suite_score import tier_sampling
from chaos.scoring.trial_summary import TrialSummary, is_counted

# With more agents, each test probably has its own, so the combined view comes first.
_FEW_AGENTS = 4


def scoreboard(report: Report) -> list[dict[str, Any]]:
    return [_agent_card(agent, runs, report) for agent, runs in _by_agent(report).items()]


def views(report: Report) -> list[dict[str, Any]]:
    """Return the data for each choice in the agent selector. The first is the default."""
    groups = _by_agent(report)
    each = [
        {"name": display_text(a), "agent": display_text(a), **figures(runs)}
        for a, runs in groups.items()
    ]
    if len(each) < 2:
        return each
    together = {"name": "all agents together", "agent": None, **figures(report.runs)}
    return [*each, together] if len(each) <= _FEW_AGENTS else [together, *each]


def listing(report: Report, store: TrialDetailStore) -> dict[str, Any]:
    """Return the runs and trials, in the store's order. Values that trials share are in `kinds`."""
    runs, trials = [], []
    scenarios = scenario_names(report.runs)
    kinds: dict[tuple[Any, ...], int] = {}
    for place, run in enumerate(report.runs):
        for row in run.trials:
            counted = is_counted(row, clean=not run.faults)
            again = [("Run it again", run.command(row.index) if run.again else "")]
            title = f"{run_name(run)}, trial {row.index}"
            findings = store.add(row, title, again, counted=counted)
            kind = (*verdict(row, counted=counted), severity(row), row.escalation, findings)
            number = kinds.setdefault(kind, len(kinds))
            trials.append([place, row.index, number, row.steps, _detected(row)])
        runs.append(_run(run, scenarios[run.test]))
    names = ("tone", "label", "rank", "escalation", "findings")
    return {
        "runs": runs,
        "trials": trials,
        "kinds": [dict(zip(names, kind, strict=True)) for kind in kinds],
    }


def _run(run: RunRecord, scenario: str) -> dict[str, Any]:
    summary = run.summary
    return {
        "test": printable(run.test),
        "name": run_name(run),
        "agent": display_text(run.agent),
        "scenario": printable(scenario),
        "faults": clip(summary.faults, 300) or "no fault",
        "fault": clip(" + ".join(f.partition("(")[0] for f in run.faults), 200) or "no fault",
        "doubt": run.doubt,
        "gate": run.gate,
        "outcomes": summary.outcomes,
        **rate(summary.passed, summary.counted, run.sampling),
    }


def _detected(row: TrialSummary) -> str:
    if row.fired_at is None:
        return ""
    return "never" if row.detected_at is None else f"after {row.detected_at - row.fired_at}"


def _by_agent(report: Report) -> dict[str, list[RunRecord]]:
    """Group the runs by agent, with the worst agent first."""
    groups = defaultdict(list)
    for run in report.runs:
        groups[run.agent].append(run)
    return dict(sorted(groups.items(), key=lambda group: _score(group[1]) or 0))


def _score(runs: Sequence[RunRecord]) -> float | None:
    """Return an agent's score, or None if a trial was lost or only twins would count."""
    summaries = [run.summary for run in runs]
    if any(run.doubt == "lost" for run in runs) or not any(each.tiers for each in summaries):
        return None
    return headline(summaries)


def _agent_card(agent: str, runs: Sequence[RunRecord], report: Report) -> dict[str, Any]:
    doubts = [run.doubt for run in runs]
    about = [f"{count(len(runs), 'run')}, {count(sum(len(run.trials) for run in runs), 'trial')}."]
    if failed := doubts.count("twins"):
        about.append(f"Scored as 0, for failing with no fault too: {count(failed, 'run')}.")
    if unscored := sum(map(doubts.count, ("goal", "fired", "nudged", "unasked", "uncalled"))):
        about.append(f"Inconclusive, and not in the score: {count(unscored, 'run')}.")
    if "lost" in doubts:
        about.append("There is no score, as trials were lost.")
    elif not report.complete:
        about.append("The report is incomplete, so this is only the score so far.")
    summaries, tiers = [run.summary for run in runs], []
    for tier, cell in pool_tiers(summaries).items():
        sampling = tier_sampling(summaries, tier) if len(runs) > 1 else runs[0].sampling
        tiers.append({"name": tier, **rate(*cell, sampling)})
    return {
        "name": display_text(agent),
        "score": _score(runs),
        "about": " ".join(about),
        "tiers": tiers,
    }


def scenario_names(runs: Sequence[RunRecord]) -> dict[str, str]:
    """Name each test's scenario: its function, and parameters that pick no agent or fault."""
    functions = {run.test.partition("[")[0] for run in runs}
    name_counts = Counter(map(_short, functions))
    seen = defaultdict(set)
    for run in runs:
        function, parameters = _split(run.test)
        for place, parameter in enumerate(parameters):
            seen[function, place, run.agent, run.faults].add(parameter)
    varying = {key[:2] for key, values in seen.items() if len(values) > 1}
    names = {}
    for run in runs:
        function, parameters = _split(run.test)
        kept = "-".join(p for place, p in enumerate(parameters) if (function, place) in varying)
        name = _short(function) if name_counts[_short(function)] == 1 else function
        names[run.test] = f"{name}[{kept}]" if kept else name
    return names


def _split(test: str) -> tuple[str, list[str]]:
    function, _, parameters = test.partition("[")
    return function, parameters.removesuffix("]").split("-")


def _short(function: str) -> str:
    return function.rpartition("::")[2].removeprefix("test_")
