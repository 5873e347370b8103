"""Gives each test's metrics to JUnit, as properties."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import pytest

from chaos.report.join import ReportAccumulator
from chaos.report.report_records import Report, RunRecord
from chaos.report.text_layout import printable


class JunitProperties:
    """Holds runs until their test ends. A shared fixture's go with the first test that uses it."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._parts: dict[str, ReportAccumulator] = {}
        self._used_by: dict[str, set[str]] = defaultdict(set)

    def add(self, part: Report) -> None:
        run = part.runs[0]
        if run.test not in self._parts:
            file, _, name = run.rerun_test.partition("::")
            path = os.path.relpath(self._config.invocation_params.dir / file, self._config.rootpath)
            self._used_by[f"{Path(path).as_posix()}::{name}"].add(run.test)
        self._parts.setdefault(run.test, ReportAccumulator()).add(part)

    def take(self, test: str) -> Iterator[tuple[str, object]]:
        for owner in (test, *sorted(self._used_by.pop(test, ()))):
            if parts := self._parts.pop(owner, None):
                fixture = owner.partition("[")[0].rpartition("::")[2]
                yield from _properties(parts.joined().runs, f"{fixture}." * (owner != test))


def _properties(runs: Iterable[RunRecord], fixture: str) -> Iterator[tuple[str, object]]:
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
        prefix = f"chaos.{fixture}" + f"{run.number}." * (run.number > 1)
        yield from ((prefix + name, value) for name, value in found.items() if value is not None)
