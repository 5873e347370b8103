"""The page's data on a comparison with a baseline."""

from typing import Any

from chaos.report.comparison_text import METRIC_COLUMNS, heading, metric_rows, notable, ways_on
from chaos.report.html.labels import display_text
from chaos.scoring.baseline_comparison import Comparison, ComparisonVerdict, ScenarioChange


def baseline_section(comparison: Comparison) -> dict[str, Any]:
    return {
        "heading": " ".join(filter(None, [heading(comparison), comparison.caveat])),
        "columns": METRIC_COLUMNS,
        "metrics": metric_rows(comparison.pooled.metrics) if comparison.pooled else [],
        "changes": [*map(_change, notable(comparison))],
        "ways_on": [[lead, display_text(command)] for lead, command in ways_on(comparison)],
    }


def _change(change: ScenarioChange) -> dict[str, Any]:
    improved = change.verdict is ComparisonVerdict.IMPROVED
    return {
        "tone": "bad" if change.failed else "good" if improved else "warn",
        "verdict": str(change.verdict),
        "name": display_text(change.name),
        "note": display_text(change.note),
        "metrics": [[*map(display_text, row)] for row in metric_rows(change.changed)],
        "again": display_text(change.again),
    }
