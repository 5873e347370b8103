"""The table of runs and the scoreboards that close pytest's output."""

from collections import defaultdict
from collections.abc import Sequence

from chaos.report.text_layout import clip, columns
from chaos.scoring.metric import figure
from chaos.scoring.result import count
from chaos.scoring.run_summary import RunSummary, headline, pool_tiers
from chaos.scoring.statistics import rate_interval
from chaos.scoring.suite_score import tier_sampling

_HEADINGS = ("test", "faults", "ok", "recovered", "latency", "repeats", "escalation", "twins", "")
DOUBTS = {
    "twins": "inconclusive: twins failed",
    "goal": "inconclusive: the goal cannot fail, or a repeat is unseen",
    "fired": "inconclusive: too few fired",
    "nudged": "inconclusive: too few nudged",
    "unasked": "inconclusive: the model was never asked",
    "uncalled": "inconclusive: the service never called",
    "lost": "inconclusive: trials were lost",
}
_MOST_SCOREBOARDS = 4


def run_table(runs: Sequence[tuple[str, RunSummary]], most: int | None) -> list[str]:
    """Return a row for each run. Over `most` runs, those with failed trials are preferred."""
    by_interest = sorted(range(len(runs)), key=lambda i: runs[i][1].passed == runs[i][1].trials)
    shown = [runs[i] for i in sorted(by_interest[:most])]
    lines = columns([_HEADINGS, *(_row(test, summary) for test, summary in shown)])
    if hidden := len(runs) - len(shown):
        lines.append(f"… and {count(hidden, 'more run')}; -v shows all")
    trials = sum(summary.trials for _, summary in runs)
    total = f"{count(len(runs), 'run')}, {count(trials, 'trial')}"
    if left_out := trials - sum(summary.counted for _, summary in runs):
        total += f", {left_out} left out as no fault fired"
    return [*lines, total]


def _row(test: str, run: RunSummary) -> tuple[str, ...]:
    notes = [DOUBTS.get(run.doubt, ""), run.outcomes, "exposure inferred" * run.inferred]
    if left_out := run.trials - run.counted:
        notes.append(f"{left_out} left out: no fault fired")
    if run.counted:
        notes += [f"{fault} never fired" for fault in run.idle]
    return (
        clip(test.rpartition("::")[2], 44),
        clip(run.faults or "none", 44),
        _share(run.passed, run.counted),
        _share(run.recovered, run.counted) if run.faults else "-",
        run.latency,
        _share(run.repeats, run.failing),
        _share(run.right, run.counted),
        _share(run.twins_passed, run.twins),
        clip("; ".join(filter(None, notes)), 200),
    )


def _share(part: int, whole: int) -> str:
    return f"{part}/{whole}" if whole else "-"


def scoreboards(summaries: Sequence[RunSummary]) -> list[str]:
    """Return each agent's score by tier, if there are few agents and each has several runs."""
    by_agent = defaultdict(list)
    for summary in summaries:
        by_agent[summary.agent].append(summary)
    if len(by_agent) > _MOST_SCOREBOARDS:
        return []
    lines = []
    for agent, runs in by_agent.items():
        score = headline(runs)
        if len(runs) < 2 or score is None:
            continue
        rows = [("tier", "score", "ok", "95% interval")]
        for tier, (passed, n) in pool_tiers(runs).items():
            interval = " to ".join(map(figure, rate_interval(passed, n, tier_sampling(runs, tier))))
            rows.append((tier, figure(passed / n), _share(passed, n), interval))
        meaning = "the pass rate of its worst tier"
        lines += ["", f"Scoreboard for {clip(agent, 80)}: {figure(score)}, {meaning}"]
        lines += columns(rows, indent="  ")
        if unscored := sum(run.doubt == "fired" for run in runs):
            lines.append(f"  {count(unscored, 'run')} not scored, as too few faults fired")
    return lines
