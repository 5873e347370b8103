"""The suite's scoreboard, for one agent or for several side by side."""

import math
from collections.abc import Callable, Mapping, Sequence

from chaos.core.trajectory import Tier
from chaos.report.text_layout import clip, columns
from chaos.scoring.metric import Inconclusive, figure
from chaos.scoring.result import count
from chaos.scoring.run_metrics import RunMetrics
from chaos.scoring.suite_score import GroupScore, ScenarioScore, ScenarioStatus, SuiteScore

# By heading: the metric, and whether it needs a fault to have fired.
_METRICS = {
    "correct": ("final_correctness", False),
    "escalation": ("escalation_quality", False),
    "repeats": ("repeated_failure_rate", False),
    "recovered": ("recovery_rate", True),
    "detected": ("detection_rate", True),
    "latency": ("detection_latency", True),
    "retries": ("recovery_attempts", True),
    "cost": ("recovery_cost", True),
}
_WIDEST_NAME = 48


def entry_line(entry: ScenarioScore) -> str:
    """Return the line that is printed when a scenario ends."""
    told = "; ".join(summary.outcomes for _, summary in entry.runs if summary.outcomes)
    if entry.status in (ScenarioStatus.ERROR, ScenarioStatus.NOT_APPLICABLE):
        told = entry.why
    elif any(summary.doubt == "twins" for _, summary in entry.runs):
        told = "it fails with no fault too"
    return f"  {entry.family:<9} {entry.name:<46} {_cell(entry):<12} {clip(told, 120)}".rstrip()


def scoreboard(suite_scores: Sequence[SuiteScore]) -> list[str]:
    lines = _scenarios(suite_scores) if len(suite_scores) > 1 else []
    scored = [suite_score for suite_score in suite_scores if not suite_score.failed_the_check]
    for title, split in (("family", SuiteScore.by_family), ("tier", SuiteScore.by_tier)):
        lines += _groups(title, scored, split, named=len(suite_scores) > 1)
    if lines:
        lines += ["Latency and cost are medians, in steps. Cost is a trial less its twin."]
    return [*lines, "", *(line for suite_score in suite_scores for line in _verdict(suite_score))]


def _scenarios(suite_scores: Sequence[SuiteScore]) -> list[str]:
    cells = [{(e.family, e.name): _cell(e) for e in each.entries} for each in suite_scores]
    names = dict.fromkeys(name for column in cells for name in column)
    heading = ("family", "scenario", *(clip(each.name, _WIDEST_NAME) for each in suite_scores))
    rows = [(*name, *(column.get(name, "not run") for column in cells)) for name in names]
    return [*columns([heading, *rows]), ""]


def _cell(entry: ScenarioScore) -> str:
    if entry.status in (ScenarioStatus.PASSED, ScenarioStatus.FAILED):
        ok, n = entry.counts
        return ("ok" if entry.status is ScenarioStatus.PASSED else "FAILED") + f" {ok}/{n}" * bool(
            n
        )
    return {ScenarioStatus.NOT_APPLICABLE: "n/a", ScenarioStatus.ERROR: "ERROR"}.get(
        entry.status, entry.status
    )


def _groups(
    title: str,
    suite_scores: Sequence[SuiteScore],
    split: Callable[[SuiteScore], Mapping[str, GroupScore]],
    *,
    named: bool,
) -> list[str]:
    groups = [
        (clip(suite_score.name, _WIDEST_NAME), split(suite_score)) for suite_score in suite_scores
    ]
    rows = [
        (label, *[agent] * named, *_figures(each[label]))
        for label in dict.fromkeys(label for _, each in groups for label in each)
        for agent, each in groups
        if label in each
    ]
    heading = (title, *["agent"] * named, "score", "ok", "95% interval", *_METRICS)
    return [*columns([heading, *rows]), ""] if rows else []


def _figures(group: GroupScore) -> list[str]:
    interval = " to ".join(map(figure, group.interval))
    whole, fired = group.metrics(clean=True), group.metrics(clean=False)
    metrics = (_metric(fired if faulted else whole, name) for name, faulted in _METRICS.values())
    return [
        figure(group.passed / group.trials),
        f"{group.passed}/{group.trials}",
        interval,
        *metrics,
    ]


def _metric(metrics: RunMetrics, name: str) -> str:
    try:
        value = getattr(metrics, name)
    except Inconclusive:
        return "-"
    return "never" if math.isinf(value) else figure(value)


def _verdict(suite_score: SuiteScore) -> list[str]:
    name, score = clip(suite_score.name, 200), suite_score.score
    if suite_score.failed_the_check:
        return [
            f"Score for {name}: 0. It failed the clean tool-use check, so its results under "
            "faults would mean nothing, and none were run."
        ]
    statuses = [entry.status for entry in suite_score.entries]
    tally = ", ".join(
        f"{statuses.count(each)} {each}" for each in ScenarioStatus if each in statuses
    )
    if score is None:
        heading = f"No score for {name}, as not every scenario could be run."
    else:
        tiers = suite_score.by_tier()
        worst = min(tiers, key=lambda tier: tiers[tier].passed / tiers[tier].trials)
        where = f"in its worst tier, {worst}"
        if score == 1:
            untried = ", ".join(tier for tier in Tier if tier not in tiers)
            where = f"so far, with no trial in: {untried}" if untried else "in every tier"
            if ScenarioStatus.INCONCLUSIVE in statuses:
                where = "in only the scenarios whose fault it met"
        heading = f"Score for {name}: {figure(score)} {where}."
    lines = [heading, f"  {count(len(statuses), 'scenario')}: {tally}"]
    if ScenarioStatus.INCONCLUSIVE in statuses:
        doubts = {summary.doubt for entry in suite_score.entries for _, summary in entry.runs}
        cause = "the fault seldom fired, if ever"
        if "unasked" in doubts:
            cause = "the scripted model or the replay was never asked"
        lines.append(f"  The inconclusive ones are not in the score: {cause}.")
    skipped = [
        entry for entry in suite_score.entries if entry.status is ScenarioStatus.NOT_APPLICABLE
    ]
    partly_run = {
        entry.family
        for entry in suite_score.entries
        if entry.status is not ScenarioStatus.NOT_APPLICABLE
    }
    for why in dict.fromkeys(entry.why for entry in skipped):
        names = dict.fromkeys(
            entry.name if entry.family in partly_run else entry.family
            for entry in skipped
            if entry.why == why
        )
        lines.append(f"  Not applicable, and not in the score: {', '.join(names)}. {why}")
    return lines
