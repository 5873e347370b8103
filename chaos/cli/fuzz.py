"""Check a function, a world or an MCP server against its contract. Tools are called for real."""

import argparse
import json
import os
import sys
from contextlib import redirect_stdout
from dataclasses import asdict

from chaos._fuzz.given_values import CommandLineValue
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
    for option, form, about in (
        ("--value", "[TOOL.]ARGUMENT=VALUE", "a value that works, as JSON or text"),
        ("--env", "NAME[=VALUE]", "a variable for the server, by default with its value here"),
        ("--header", "'NAME: VALUE'", "an HTTP header for the server"),
    ):
        add(option, action="append", default=[], metavar=form, help=f"{about}; may be repeated")
    add("--reset", metavar="MODULE:NAME", help="a function that puts the state back")
    add("--snapshot", metavar="MODULE:NAME", help="a function that gives the state")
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
                values=_values(arguments.value),
                reset=arguments.reset,
                snapshot=arguments.snapshot,
                env=dict(map(_variable, arguments.env)),
                headers=dict(map(_header, arguments.header)),
            )
            source = TargetSource.of(target, vars(arguments), None)
            report = search(FuzzTarget(target, chosen), chosen, source)
    except (TypeError, ConnectionError) as error:
        bad = ValueError(str(error))
        for note in getattr(error, "__notes__", ()):
            bad.add_note(note)
        raise bad from None
    if arguments.json:
        data = {"format": _FORMAT, **redact(asdict(report))}
        for shown, finding in zip(data["findings"], report.findings, strict=True):
            shown.update(line=finding.line, test=finding.test)
        print(json.dumps(data, indent=2))
    else:
        print(report)
        if report.findings:
            tests = "\n\n".join(each.test for each in report.findings)
            print(
                f"\n# These tests fail until the tools are fixed.\nimport chaos\n\n\n{tests}",
                end="",
            )
    return 1 if report.findings else 0


def _values(given: list[str]) -> dict[str, list[CommandLineValue]]:
    values: dict[str, list[CommandLineValue]] = {}
    for each in given:
        name, equals, text = each.partition("=")
        if not equals:
            raise ValueError(f"--value must be ARGUMENT=VALUE, such as path=a.txt, not {each!r}.")
        values.setdefault(name, []).append(CommandLineValue(text))
    return values


def _variable(given: str) -> tuple[str, str]:
    name, equals, value = given.partition("=")
    if not equals and name not in os.environ:
        raise ValueError(f"--env {name} is not set here. Set it, or write --env {name}=VALUE.")
    return name, value if equals else os.environ[name]


def _header(given: str) -> tuple[str, str]:
    name, colon, value = given.partition(":")
    if not (colon and name.strip()):
        raise ValueError("--header must be 'NAME: VALUE', such as 'Authorization: Bearer ...'.")
    return name.strip(), value.strip()
