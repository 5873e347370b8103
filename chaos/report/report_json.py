"""Reads and writes report.json."""

import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from chaos.core import validation
from chaos.core.documents import DocumentError, parse_json, read_stored, read_text
from chaos.core.values import plain
from chaos.report.join import join
from chaos.report.report_records import Report, RunRecord
from chaos.report.serialization import check_format, from_json, to_json
from chaos.report.spend_records import SpendRecord, SpendTotals
from chaos.scoring.trial import RULES
from chaos.scoring.trial_summary import TrialSummary

FORMAT = 3
NAME = "report.json"
JOURNAL = ".report.journal"
"""Every part so far, one a line. It is left only by a writer that was killed."""
_MOST_COUNTED = 10_000_000  # More steps than a trial's file has room for.


def to_data(report: Report) -> dict[str, Any]:
    """Return a report as JSON data. `rules` and `complete` are derived, and are not read back."""
    derived = {"rules": min(report.rules, default=RULES), "complete": report.complete}
    return {"format": FORMAT, "kind": "report", **derived, **to_json(report)}


def from_data(data: Any) -> Report:
    if not (isinstance(data, dict) and data.get("kind") == "report" and "runs" in data):
        raise ValueError(f"This is not a report. Give the {NAME} that --chaos-report=DIR writes.")
    check_format(data.get("format"), FORMAT, "report")
    report = from_json(data, Report, "report")
    for row in (*report.rows(), *(twin for run in report.runs for twin in run.twins)):
        _check(row)
    for run in report.runs:
        validation.share(f"The min_share of {run.name!r:.80}", run.min_share)
    for arm in (arm for each in report.rescued for arm in each.arms):
        _check_counts("a rescue", arm, "trials", "recovered", "at")
        figures = (*arm.interval, arm.p_value, arm.steps)
        if arm.recovered > arm.trials or not all(map(math.isfinite, figures)):
            raise ValueError("The counts of a rescue cannot be right. Was the file edited?")
    for spent in report.spending:
        if min(spent.calls, spent.tokens, spent.unmeasured) < 0 or not 0 <= spent.dollars < 1e100:
            raise ValueError("What was spent cannot be right. Was the file edited?")
    if not all(finding.calls for each in report.fuzzed for finding in each.findings):
        raise ValueError("A finding of the fuzzer has no calls. Was the file edited?")
    return report


def is_file(name: str) -> bool:
    """Whether this is a name that the recorder gives a trial's file."""
    return re.fullmatch(r"trials/\w+-[0-9a-f]{16}-\d+\.json", name, re.ASCII) is not None


def _check(row: TrialSummary) -> None:
    if row.file is not None and not is_file(row.file):
        raise ValueError(f"A trial's file cannot be {row.file!r:.80}. They are all in trials/.")
    counts = ("steps", "attempts", "failing", "repeats", "fired_at", "exposed_at", "detected_at")
    _check_counts(f"trial {row.index}", row, *counts)
    if row.repeats > row.failing or row.index < 0:
        raise ValueError(f"The counts of trial {row.index} cannot be right. Was the file edited?")


def _check_counts(what: str, record: object, *names: str) -> None:
    for name in names:
        if not 0 <= (count := getattr(record, name) or 0) <= _MOST_COUNTED:
            raise ValueError(
                f"The counts of {what} cannot be right: {name} is {count}, and must be from 0 to "
                f"{_MOST_COUNTED:,}. Was the file edited?"
            )


def read_report(path: str | os.PathLike[str]) -> Report:
    """Read a report.json, given its path or its folder."""
    file = Path(path, NAME) if os.path.isdir(path) else Path(path)
    report, number = read_stored(file, lambda data: (from_data(data), data["format"]))
    if not report.finished and file.name == NAME:
        report = replace(join([report, *_journal(file.with_name(JOURNAL))]), seed=report.seed)
    return report if number >= 3 else replace(report, spending=_spending_in_rows(report))


def _spending_in_rows(report: Report) -> tuple[SpendRecord, ...]:
    """Formats 1 and 2 hold only what the trials that were kept had spent."""
    totals = SpendTotals()
    for run in report.runs:
        for usage in (row.usage for row in (*run.trials, *run.twins)):
            if usage and usage.spent_tokens:
                charge = SpendRecord(
                    tokens=usage.spent_tokens,
                    dollars=usage.spent_dollars,
                    unpriced=int(usage.unpriced),
                    estimated=int(usage.estimated),
                )
                totals.add(replace(charge, test=run.test, agent=run.agent, seed=run.seed))
    return totals.all()


def _journal(file: Path) -> Iterator[Report]:
    with suppress(DocumentError):
        for line in read_text(str(file)).split("\n"):
            with suppress(ValueError):  # It was cut off by a kill, or by a full disk.
                yield from_data(parse_json(line))


def to_pieces(report: Report) -> Iterator[str]:
    """Yield report.json with one line for each trial and metric, so that it diffs well in git.

    A run's doubt and metrics are for readers too. Rows are converted only as they are written.
    """
    bare = tuple(replace(run, trials=(), twins=()) for run in report.runs)
    data = to_data(replace(report, runs=bare))
    for run, written in zip(report.runs, data["runs"], strict=True):
        del written["trials"], written["twins"]
        written |= {"doubt": run.doubt or None, "metrics": _metrics(run)}
        written |= {"trials": [*run.trials], "twins": [*run.twins]}
    yield from _format_lines(data, "")
    yield "\n"


def _metrics(run: RunRecord) -> dict[str, Any]:
    return {
        name: plain({"value": float(metric), "n": metric.n, "interval": metric.interval})
        for name, metric in run.metrics.items()
    }


def _format_lines(data: Any, indent: str) -> Iterator[str]:
    items: Iterator[tuple[str, Any]]
    if isinstance(data, dict) and data and len(indent) < 4:
        opening, closing = "{}"
        items = ((f"{json.dumps(key)}: ", value) for key, value in data.items())
    elif isinstance(data, list) and data and isinstance(data[0], dict | list | TrialSummary):
        opening, closing = "[]"
        items = (("", item) for item in data)
    else:
        yield json.dumps(data, allow_nan=False, default=to_json)
        return
    for place, (label, value) in enumerate(items):
        yield f"{',' if place else opening}\n{indent} {label}"
        yield from _format_lines(value, indent + " ")
    yield f"\n{indent}{closing}"
