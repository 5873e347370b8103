"""Compare a report with an earlier one, and fail on a regression."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", help="the baseline: a report.json, or its folder")
    parser.add_argument("new", type=Path, help="the report to judge")
    parser.add_argument("--markdown", action="store_true", help="print it as a summary.md")
    add_tolerance(parser)


def add_tolerance(parser: argparse.ArgumentParser) -> None:
    about = "how far a metric may worsen, as cost=50%%"
    parser.add_argument("--tolerance", action="append", default=[], help=about)


def run(arguments: argparse.Namespace) -> int:
    from chaos.report.baseline import against, read_baseline, read_candidate, with_accept_command
    from chaos.report.comparison_text import comparison_lines
    from chaos.report.markdown import summary
    from chaos.report.text_layout import printable
    from chaos.scoring.compared_metrics import parse_tolerances

    tolerances = parse_tolerances(*arguments.tolerance)
    old, new = read_baseline(arguments.old), read_candidate(arguments.new)
    comparison = against(old, new, tolerances)
    comparison = with_accept_command(comparison, new, arguments.old, arguments.new)
    if arguments.markdown:
        print(summary(new.report, comparison), end="")
    else:
        print(*map(printable, comparison_lines(comparison)), sep="\n")
    return int(comparison.failed)
