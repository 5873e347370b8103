"""A report as report.json."""

import json
import os
from pathlib import Path
from typing import Any

from chaos.core.data import plain
from chaos.core.documents import read_documents
from chaos.report.model import Report, Run
from chaos.report.records import from_json, to_json

FORMAT = 1
NAME = "report.json"


def to_data(report: Report, *, figures: bool = True) -> dict[str, Any]:
    """Strict JSON. `complete`, and a run's doubt and metrics, are for readers, not read back."""
    data = {"format": FORMAT, "kind": "report", "complete": report.complete, **to_json(report)}
    for run, written in zip(report.runs, data["runs"], strict=True) if figures else ():
        rows = {name: written.pop(name) for name in ("trials", "twins")}
        written |= {"doubt": run.doubt or None, "metrics": _metrics(run), **rows}
    return data


def from_data(data: Any) -> Report:
    if not (isinstance(data, dict) and data.get("kind") == "report" and "runs" in data):
        raise ValueError(f"This is no report. Give the {NAME} that --chaos-report=DIR writes.")
    if data.get("format") != FORMAT:
        raise ValueError(
            f"This report is in format {data.get('format')!r:.20}, and this release reads up to "
            f"{FORMAT}. Upgrade pytest-chaos."
        )
    report: Report = from_json(data, Report, "report")
    return report


def read_report(path: str | os.PathLike[str]) -> Report:
    """From a report.json, or the folder that it is in."""
    document, *more = read_documents(Path(path, NAME) if os.path.isdir(path) else path)
    try:
        return from_data(None if more else document.value)
    except ValueError as error:
        raise document.error(str(error)) from None


def to_text(report: Report) -> str:
    """A line for each trial and each metric, so that a baseline in git gives a readable diff."""
    return _laid_out(to_data(report), "") + "\n"


def _metrics(run: Run) -> dict[str, Any]:
    return {
        name: plain({"value": float(metric), "n": metric.n, "interval": metric.interval})
        for name, metric in run.metrics.items()
    }


def _laid_out(data: Any, indent: str) -> str:
    inner = indent + " "
    if isinstance(data, dict) and data and len(indent) < 4:
        lines = [f"{json.dumps(key)}: {_laid_out(value, inner)}" for key, value in data.items()]
        return "{\n" + ",\n".join(inner + line for line in lines) + f"\n{indent}}}"
    if isinstance(data, list) and data and isinstance(data[0], dict | list):
        return "[\n" + ",\n".join(inner + _laid_out(item, inner) for item in data) + f"\n{indent}]"
    return json.dumps(data, allow_nan=False)
