"""Join the reports of several shards into one, and fail if any failed or is missing."""

import argparse
import sys
from pathlib import Path

from chaos.cli.compare import add_tolerance

_MOST_LISTED = 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("shards", nargs="+", type=Path, metavar="shard", help="a report's folder or report.json")
    add("--report", required=True, type=Path, metavar="DIR", help="the folder to write it in")
    add("--baseline", type=Path, metavar="FILE", help="compare the whole with this earlier report")
    add_tolerance(parser)
    add("--partial", action="store_true", help="what no shard ran is left out on purpose")


def run(arguments: argparse.Namespace) -> int:
    from chaos.report.comparison_text import comparison_lines
    from chaos.report.merge import merge
    from chaos.report.overview import overview
    from chaos.report.text_layout import printable
    from chaos.scoring.compared_metrics import parse_tolerances

    if arguments.tolerance and not arguments.baseline:
        raise ValueError("--tolerance needs --baseline, the report to compare with.")
    tolerances = parse_tolerances(*arguments.tolerance)
    merged = merge(
        arguments.shards, arguments.report, arguments.baseline, tolerances, arguments.partial
    )
    report = merged.report
    lines = [f"Failed: {test}" for test in report.failed[:_MOST_LISTED]]
    lines += comparison_lines(merged.comparison) if merged.comparison else []
    print(*overview(report, _MOST_LISTED), *map(printable, [*lines, *merged.notes]), sep="\n")
    if report.seed is None:
        print(
            "The shards had different seeds, so as a baseline this report will not pair its "
            "trials. Give every shard the same --chaos-seed.",
            file=sys.stderr,
        )
    if bare := sum(row.file is None for row in report.rows()):
        print(f"{bare} trials had no file beside their report.json.", file=sys.stderr)
    failed = report.failed or (merged.comparison and merged.comparison.failed)
    return int(bool(failed) or not report.complete)
