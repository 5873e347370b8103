"""The command line.

A command is a module with `add_arguments(parser)` and `run(arguments)`, which gives the exit code.
Its docstring is its help. All are imported at every start, so each imports what is slow in `run`.
"""

import argparse
import io
import os
import sys
import traceback
from collections.abc import Sequence
from importlib.metadata import version
from typing import Protocol

from chaos.cli import (
    accept,
    audit,
    compare,
    diff,
    doctor,
    explore,
    faults,
    fuzz,
    image,
    init,
    mcp_bridge,
    merge,
    rescue,
    run,
    show,
)
from chaos.core.errors import SandboxError
from chaos.core.redaction import redact
from chaos.core.signals import TERMINATED, Terminated, sigterm_raises
from chaos.scoring.metric import Inconclusive


class Subcommand(Protocol):
    def add_arguments(self, parser: argparse.ArgumentParser) -> None: ...
    def run(self, arguments: argparse.Namespace) -> int: ...


COMMANDS: dict[str, Subcommand] = {
    "run": run,
    "init": init,
    "explore": explore,
    "fuzz": fuzz,
    "rescue": rescue,
    "show": show,
    "compare": compare,
    "merge": merge,
    "accept": accept,
    "audit": audit,
    "faults": faults,
    "diff": diff,
    "doctor": doctor,
    "image": image,
    "mcp-bridge": mcp_bridge,
}


BAD_INPUT = 2
# The codes that a shell reports for SIGINT and SIGPIPE.
INTERRUPTED, BROKEN_PIPE = 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Exit code 1 always means a failed check, so errors use other codes."""
    try:
        with sigterm_raises(Terminated):
            code = _run(argv)
        if not sys.stdout.closed:
            sys.stdout.flush()
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would flush again at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except Inconclusive as inconclusive:
        print(redact(f"Inconclusive: {inconclusive}"))
        return 1
    except (ValueError, OSError, SandboxError, ImportError) as error:  # Each says how to fix it.
        lines = [f"pytest-chaos: {error}", *getattr(error, "__notes__", ())]
        print(redact("\n".join(lines)), file=sys.stderr)
        return BAD_INPUT
    except Terminated:
        return TERMINATED
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception:  # A bug, in the user's scenario or in this package.
        print(redact(traceback.format_exc()), end="", file=sys.stderr)
        return BAD_INPUT
    return code


def _run(argv: Sequence[str] | None) -> int:
    parser = argparse.ArgumentParser(prog="pytest-chaos", description="Fault injection for agents.")
    parser.add_argument("--version", action="version", version=version("pytest-chaos"))
    commands = parser.add_subparsers(required=True, metavar="command", dest="chosen")
    for name, command in COMMANDS.items():
        about = command.__doc__
        command.add_arguments(commands.add_parser(name, help=about, description=about))
    arguments = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A timeline's marks are not in every encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    return COMMANDS[arguments.chosen].run(arguments)
