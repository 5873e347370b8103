"""Gives each test's metrics to JUnit, as properties."""

from collections.abc import Iterable, Iterator

from chaos.report.report_records import RunRecord
from chaos.report.text_layout import printable


def properties(runs: Iterable[RunRecord]) -> Iterator[tuple[str, object]]:
    """Name them `chaos.pass_rate` and so on, and those of a second run `chaos.2.pass_rate`."""
    for run in runs:
        found: dict[str, object] = {"faults": printable(", ".join(run.faults)) or None}
        found["trials"] = len(run.trials)
        if run.doubt:
            found["inconclusive"] = run.doubt
        else:
            found |= {name: round(float(value), 9) for name, value in run.metrics.items()}
        if metered := [row for row in run.trials if row.tokens is not None]:
            found["tokens"] = sum(row.tokens or 0 for row in metered)
            if all(row.dollars is not None for row in metered):
                found["dollars"] = round(sum(row.dollars or 0 for row in metered), 9)
        prefix = "chaos." + f"{run.number}." * (run.number > 1)
        yield from ((prefix + name, value) for name, value in found.items() if value is not None)
