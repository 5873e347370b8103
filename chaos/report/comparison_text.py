"""Words a comparison with a baseline, for the terminal, JUnit, summary.md and the page."""

from collections.abc import Iterator, Sequence

from chaos.report.text_layout import columns
from chaos.scoring.baseline_comparison import (
    Comparison,
    ComparisonVerdict,
    MetricChange,
    ScenarioChange,
)

_QUIET = (ComparisonVerdict.UNCHANGED, ComparisonVerdict.LEFT_OUT)
METRIC_COLUMNS = ("metric", "baseline", "now", "change")


def comparison_lines(comparison: Comparison, *, brief: bool = False) -> list[str]:
    """Return the verdict, the pooled metrics and, unless `brief`, each change."""
    lines = [heading(comparison), *filter(None, [comparison.caveat])]
    if comparison.pooled:
        lines += columns([METRIC_COLUMNS, *metric_rows(comparison.pooled.metrics)], "  ")
    for change in () if brief else notable(comparison):
        lines += change_lines(change)
    return [*lines, *(f"{lead} {command}" for lead, command in ways_on(comparison))]


def heading(comparison: Comparison) -> str:
    counts = [f"{len(names)} {v}" for v in ComparisonVerdict if (names := comparison.names(v))]
    word = "Failed" if comparison.failed else "Passed" if comparison.pooled else "Not compared"
    text = f"{word} {'with' if word == 'Not compared' else 'against'} the baseline: "
    text += ", ".join(counts) or "no scenarios"
    if any(each is comparison.pooled and each.failed for each in comparison.worst_first):
        text += ", but worse when taken together"
    return f"{text}."


def notable(comparison: Comparison) -> list[ScenarioChange]:
    return [each for each in comparison.worst_first if each.verdict not in _QUIET or each.note]


def change_lines(change: ScenarioChange) -> list[str]:
    return [
        f"{change.verdict}: {change.name}" + f": {change.note}" * bool(change.note),
        *(f"  {metric}" for metric in change.changed),
        *[f"  Worst trial: {change.again}"] * bool(change.again),
    ]


def metric_rows(metrics: Sequence[MetricChange]) -> list[tuple[str, str, str, str]]:
    several_costs = sum(bool(each.unit) for each in metrics) > 1
    return [
        (
            each.label if several_costs else each.name,
            each.old,
            each.new,
            _direction(each),
        )
        for each in metrics
    ]


def _direction(change: MetricChange) -> str:
    if change.verdict is ComparisonVerdict.UNCHANGED:
        return change.evidence
    word = "better" if change.verdict is ComparisonVerdict.IMPROVED else "worse"
    return f"{word} ({change.evidence})"


def ways_on(comparison: Comparison) -> Iterator[tuple[str, str]]:
    """Yield the command that accepts a failed comparison, with the words that lead to it."""
    if comparison.failed and comparison.accept:
        yield "If the change is meant, make it the baseline:", comparison.accept
