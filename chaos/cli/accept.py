"""Make a report the baseline."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("report", help="a report's folder, or its report.json")
    about = "the file to write (default: chaos-baseline.json)"
    parser.add_argument("baseline", nargs="?", type=Path, help=about)


def run(arguments: argparse.Namespace) -> int:
    from chaos.report.baseline import DEFAULT_PATH, accept, read_candidate
    from chaos.report.folder import check_outside
    from chaos.report.text_layout import printable

    path = arguments.baseline or Path(DEFAULT_PATH)
    check_outside(arguments.report, path)
    print(printable(accept(read_candidate(arguments.report), path)))
    return 0
