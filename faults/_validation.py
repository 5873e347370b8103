"""Validation of a fault's settings."""

import difflib
import math
from collections.abc import Collection, Generator
from typing import Any

Steps = Generator[Any, Any, Any]


def check_seconds(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be a number of seconds, not {value!r}.")
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be 0 or more seconds, not {value}.")


def check_text(name: str, value: object) -> None:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, not {value!r}.")


def choices(name: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(name, known, n=1, cutoff=0.5)
    return (f"Did you mean {close[0]!r}? " if close else "") + f"Choose from: {', '.join(known)}."


def check_kind(kind: object, kinds: Collection[str]) -> None:
    if kind not in kinds:
        raise ValueError(f"kind cannot be {kind!r}. {choices(str(kind), kinds)}")


def check_optional_name(name: str, value: object) -> None:
    """Require a non-empty string or None."""
    if value is not None:
        check_text(name, value)
        if not value:
            raise ValueError(f"{name} cannot be empty. Leave it out to have one chosen.")


def reject_tool(fault: Any, tool: str, problem: str) -> bool:
    """Reject a tool in `suits`: raise if the fault names it exactly, or else return False."""
    if "*" not in fault.tool:
        raise ValueError(f"{fault!r} cannot work, as {tool} {problem}")
    return False
