"""Compare a report with an earlier one, and fail on a regression."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", help="the baseline: a report.json, or its folder")
    parser.add_argument("new", help="the report to judge")
    parser.add_argument("--markdown", action="store_true", help="print it as a summary.md")


def run(arguments: argparse.Namespace) -> int:
    from chaos.report.baseline import against, read_baseline
    from chaos.report.markdown import summary
    from chaos.report.report_json import read_report
    from chaos.report.text_layout import printable

    old, new = read_baseline(arguments.old), read_report(arguments.new)
    comparison = against(old, new)
    if arguments.markdown:
        print(summary(new, comparison), end="")
    else:
        print(*map(printable, comparison.lines), sep="\n")
    return int(comparison.failed)
