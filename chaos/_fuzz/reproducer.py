"""Generates the line of Python that reproduces a finding."""

import ast
import inspect
import linecache
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from types import FrameType
from typing import Any

from chaos._fuzz.fuzz_state import FuzzCall
from chaos._fuzz.options import EXAMPLES, MAX_REPLY, SECONDS, FuzzOptions


@dataclass(frozen=True)
class TargetSource:
    """Python expressions for the target and the invariants."""

    target: str
    invariants: str

    @classmethod
    def of(cls, target: Any, invariants: Any, caller: FrameType | None) -> "TargetSource":
        written = _arguments_written(caller)
        return cls(
            _expression(target, caller) or written.get("target", "target"),
            _expression(invariants, caller) or written.get("invariants", "invariants"),
        )

    def line(
        self, options: FuzzOptions, seed: int, check: str, calls: Sequence[FuzzCall] | None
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
            "calls": [
                (call.tool, call.sent, *([] if call.meant is None else [call.meant]))
                for call in calls or ()
            ],
        }
        defaults = {"examples": EXAMPLES, "seconds": SECONDS, "max_reply": MAX_REPLY}
        parts = [f"{name}={v!r}" for name, v in given.items() if v != defaults.get(name, [])]
        if check == "invariant":
            parts.append(f"invariants={self.invariants}")
        return f"assert not chaos.fuzz({self.target}, {', '.join(parts)}).findings"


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
    with suppress(SyntaxError, ValueError):
        text = "".join(linecache.getlines(caller.f_code.co_filename, caller.f_globals))
        for node in ast.walk(ast.parse(text)) if at else ():
            if (
                isinstance(node, ast.Call)
                and at
                and (node.end_lineno, node.end_col_offset)
                == (
                    at.end_lineno,
                    at.end_col_offset,
                )
            ):
                named = {each.arg: each.value for each in node.keywords if each.arg}
                first = {"target": node.args[0]} if node.args else {}
                written = {name: ast.unparse(value) for name, value in (first | named).items()}
                for spread in (each.value for each in node.keywords if not each.arg):
                    written.setdefault("invariants", f"{ast.unparse(spread)}['invariants']")
                return written
    return {}
