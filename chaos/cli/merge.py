"""Join the reports of several shards into one."""

import argparse
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("shards", nargs="+", metavar="shard", help="a report's folder, or its report.json")
    add("--report", required=True, type=Path, metavar="DIR", help="the folder to write it in")


def run(arguments: argparse.Namespace) -> int:
    from chaos.report.merge import merge
    from chaos.report.overview import overview

    report, note = merge([Path(shard) for shard in arguments.shards], arguments.report)
    print(*overview(report, most=40), note, sep="\n")
    if report.seed is None:
        print(
            "The shards had different seeds, so as a baseline this report will not pair its "
            "trials. Give every shard the same --chaos-seed.",
            file=sys.stderr,
        )
    if bare := sum(row.file is None for row in report.rows()):
        print(f"{bare} trials had no file beside their report.json.", file=sys.stderr)
    return 0 if report.complete else 1
