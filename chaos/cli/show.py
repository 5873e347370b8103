"""Print a stored trial, or a report's summary."""

import argparse
import os
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="a report's folder, its report.json, or a file in its trials/")


def run(arguments: argparse.Namespace) -> int:
    from chaos.core.documents import read_documents
    from chaos.report.overview import overview
    from chaos.report.report_json import read_report
    from chaos.report.text_layout import printable

    data = None if os.path.isdir(arguments.file) else read_documents(arguments.file)[0].value
    if isinstance(data, dict) and data.get("kind") == "trial":
        lines = _trial(arguments.file, data.get("verdict"))
    else:
        report = read_report(arguments.file)
        lines = [*overview(report), *(f"Failed: {printable(test)}" for test in report.failed)]
    print(*lines or ["Nothing was run."], sep="\n")
    return 0


def _trial(file: str, stored: Any) -> list[str]:
    from chaos.report.text_layout import printable
    from chaos.report.timeline import timeline
    from chaos.report.trial_json import load_trial, verdict_of
    from chaos.scoring.trial import score

    trial = load_trial(file)
    lines = [f"Task: {printable(trial._trajectory.task)}", "", *timeline(trial)]
    if trial._twin is not None:
        lines += ["", *timeline(score(trial._twin), "Twin")]
    lines += [
        "",
        f"{'ok' if trial.ok else 'Not ok'}: {trial.outcome}, escalation {trial.escalation}",
    ]
    if stored != verdict_of(trial):
        lines.append(f"It was stored with another verdict: {printable(str(stored))}")
    return lines
