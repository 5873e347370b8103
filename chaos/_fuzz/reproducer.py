"""Generates the line of Python that reproduces a finding."""

import ast
import inspect
import linecache
import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from types import FrameType
from typing import Any

from chaos._fuzz.fuzz_state import FuzzCall
from chaos._fuzz.options import EXAMPLES, MAX_REPLY, SECONDS, FuzzOptions
from chaos.core.redaction import redact

_SHORTEST_SECRET = 4


@dataclass(frozen=True)
class TargetSource:
    """Python expressions for the target, and for the options that are functions."""

    target: str
    functions: Mapping[str, str]

    @classmethod
    def of(cls, target: Any, given: Mapping[str, Any], caller: FrameType | None) -> "TargetSource":
        written = _arguments_written(caller)

        def source(name: str, value: Any) -> str:
            spread = f"{written['**']}[{name!r}]" if "**" in written else name
            return _expression(value, caller) or written.get(name, spread)

        names = [name for name in ("invariants", "reset", "snapshot") if given.get(name)]
        return cls(source("target", target), {name: source(name, given[name]) for name in names})

    def line(
        self,
        options: FuzzOptions,
        seed: int,
        check: str,
        calls: Sequence[FuzzCall] | None,
        values: Mapping[str, Mapping[str, list[Any]]],
    ) -> str:
        """Return an assertion that replays `calls`, or the whole search if `calls` is None."""
        called = None if calls is None else {call.tool for call in calls}
        given = {
            "seed": seed,
            "examples": options.examples if calls is None else EXAMPLES,
            "tools": list(options.tools or ()) if calls is None else [],
            "reads": [name for name in options.reads if called is None or name in called],
            "writes": [name for name in options.writes if called is None or name in called],
            "skip": list(options.skip),
            "seconds": options.seconds,
            "max_reply": options.max_reply,
            "values": {
                f"{tool}.{name}": listed
                for tool, arguments in (values.items() if calls is None else ())
                for name, listed in arguments.items()
            },
            "calls": [
                (call.tool, call.sent, *([] if call.meant is None else [call.meant]))
                for call in calls or ()
            ],
        }
        defaults = {"examples": EXAMPLES, "seconds": SECONDS, "max_reply": MAX_REPLY}
        parts = [
            f"{name}={v!r}" for name, v in given.items() if v not in (defaults.get(name), [], {})
        ]
        parts += (
            f"{name}={source}"
            for name, source in self.functions.items()
            if name != "invariants" or check == "invariant"
        )
        secrets = [f"{name}={_without_secrets(each)}" for name, each in options.connection.items()]
        start = "import os; " if any("os.environ[" in each for each in secrets) else ""
        arguments = ", ".join([redact(", ".join([self.target, *parts])), *secrets])
        return f"{start}assert not chaos.fuzz({arguments}).findings"


def _without_secrets(given: Mapping[str, str]) -> str:
    """Return an expression for `env` or `headers` that reads each secret from the environment."""

    def source(name: str, value: str) -> str:
        if redact({name: value}) == {name: value}:
            return repr(value)
        scheme, _, credential = value.rpartition(" ")
        for variable, held in os.environ.items():
            if held == value:
                return f"os.environ[{variable!r}]"
            if held == credential and scheme.isalpha() and len(held) >= _SHORTEST_SECRET:
                return f"{scheme + ' '!r} + os.environ[{variable!r}]"
        return f"os.environ[{re.sub('[^A-Z0-9]', '_', name.upper())!r}]"

    return f"{{{', '.join(f'{name!r}: {source(name, value)}' for name, value in given.items())}}}"


def _expression(value: Any, caller: FrameType | None) -> str | None:
    """Return an expression for `value` that works in any module, or None."""
    if isinstance(value, str | Path):
        return repr(value if isinstance(value, str) else [str(value)])
    if isinstance(value, list | tuple) and all(isinstance(each, str | Path) for each in value):
        return repr(list(map(str, value)))
    scope = caller.f_globals if caller else {}
    places = [(getattr(value, "__module__", ""), getattr(value, "__qualname__", ""))]
    places += [(scope.get("__name__"), name) for name, each in scope.items() if each is value]
    for module, name in places:
        with suppress(LookupError, AttributeError):
            if reduce(getattr, name.split("."), sys.modules[module]) is value:
                return name if module == "__main__" else repr(f"{module}:{name}")
    return None


def _arguments_written(caller: FrameType | None) -> dict[str, str]:
    """Return the source text of each argument in the call that `caller` is making."""
    if caller is None:
        return {}
    at = inspect.getframeinfo(caller, context=0).positions
    end = at and (at.end_lineno, at.end_col_offset)
    with suppress(SyntaxError, ValueError):
        text = "".join(linecache.getlines(caller.f_code.co_filename, caller.f_globals))
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Call) and (node.end_lineno, node.end_col_offset) == end:
                named = {each.arg: each.value for each in node.keywords if each.arg}
                first = {"target": node.args[0]} if node.args else {}
                written = {name: ast.unparse(value) for name, value in (first | named).items()}
                for spread in (each.value for each in node.keywords if not each.arg):
                    written["**"] = ast.unparse(spread)
                return written
    return {}
