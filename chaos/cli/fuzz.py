"""Check a function, a world or an MCP server against its contract. Tools are called for real."""

import argparse
import json
import sys
from contextlib import redirect_stdout
from dataclasses import asdict

from chaos._fuzz.options import EXAMPLES, MAX_REPLY, SECONDS, make_options
from chaos._fuzz.result import CHECKS
from chaos.cli.options import at_least
from chaos.core.extras import require_hypothesis
from chaos.core.redaction import redact

_FORMAT = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "target",
        nargs="+",
        metavar="TARGET",
        help="module:name, an MCP server's URL, or its command (after -- if that has options)",
    )
    add("--examples", type=at_least(1), default=EXAMPLES, help="inputs for each tool (%(default)s)")
    add("--seed", type=at_least(0), help="makes the search repeat")
    for option, about in (
        ("--tool", "fuzz only this tool"),
        ("--read", "this tool changes nothing, though it does not say so"),
        ("--write", "this write of a live server may be called"),
    ):
        add(option, action="append", default=[], metavar="NAME", help=f"{about}; may be repeated")
    add(
        "--skip",
        action="append",
        default=[],
        metavar="CHECK",
        help=f"switch off one of {', '.join(CHECKS)}",
    )
    add("--invariants", default=(), metavar="MODULE:NAME", help="a function, list or dict of them")
    add("--seconds", type=float, default=SECONDS, help="a longer call hangs (%(default)s)")
    add("--max-reply", type=at_least(1), default=MAX_REPLY, help="in characters (%(default)s)")
    add("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    require_hypothesis()
    from chaos._fuzz.reproducer import TargetSource
    from chaos._fuzz.run import search
    from chaos._fuzz.target import FuzzTarget

    target = arguments.target if arguments.target[1:] else arguments.target[0]
    try:
        with redirect_stdout(sys.stderr):  # A tool may print.
            chosen = make_options(
                examples=arguments.examples,
                seed=arguments.seed,
                tools=arguments.tool or None,
                reads=arguments.read,
                writes=arguments.write,
                skip=arguments.skip,
                invariants=arguments.invariants,
                seconds=arguments.seconds,
                max_reply=arguments.max_reply,
            )
            source = TargetSource.of(target, arguments.invariants, None)
            report = search(FuzzTarget(target, chosen), chosen, source)
    except (TypeError, ConnectionError) as error:
        bad = ValueError(str(error))
        for note in getattr(error, "__notes__", ()):
            bad.add_note(note)
        raise bad from None
    data = {"format": _FORMAT, **redact(asdict(report))}
    print(json.dumps(data, indent=2) if arguments.json else report)
    return 1 if report.findings else 0
