"""The names of a real server's steps, such as "POST /orders" or "POST /#SendMessage".

An API with one route for everything tells its operations after a "#", with commas between them.
"""

import fnmatch
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from chaos.core.http_route import METHODS

RECEIVES = "* /*#ReceiveMessage"
"""SQS's receive hides what it returns, so it is a write. Polling again does no harm."""

_ROUTE = re.compile(rf"(?:({'|'.join(METHODS)}|\*) +)?([/*]\S*)")
_OPERATION = re.compile(r"[\w$*?\[][^\s#,]*")
_STEP = re.compile(r"([A-Z]+ /[^#]*)#(.+)", re.DOTALL)


def step_name(method: str, path: str, operations: Sequence[str]) -> str:
    route = f"{method} {path.replace('#', '%23') or '/'}"
    return f"{route}#{','.join(dict.fromkeys(operations))}" if operations else route


def split_name(name: str) -> tuple[str, list[str]]:
    """Return a step's route and its operations. Any other tool's name has none."""
    found = _STEP.fullmatch(name) if "#" in name else None
    return (found[1], found[2].split(",")) if found else (name, [])


def names_of(name: str) -> list[str]:
    """Return all that a user may call a step's tool."""
    route, operations = split_name(name)
    return [name, route, *operations, *(f"{route}#{each}" for each in operations)]


@dataclass(frozen=True)
class RequestPattern:
    """A route, an operation, or both. Each may be a glob, and `{id}` is one part of a path."""

    method: str | None
    _route: re.Pattern[str] | None
    _operation: re.Pattern[str] | None

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Return None if the text is neither."""
        route = _ROUTE.fullmatch(text)
        operation = re.compile(fnmatch.translate(text)) if _OPERATION.fullmatch(text) else None
        if route is None:
            return operation and cls(None, None, operation)
        glob = fnmatch.translate(re.sub(r"\{\w*\}", "\0", f"{route[1] or '*'} {route[2]}"))
        method = None if route[1] == "*" else route[1]
        return cls(method, re.compile(glob.replace("\0", "[^/#]+")), operation)

    def matches(self, name: str) -> bool:
        route, operations = split_name(name)
        if self._operation and any(map(self._operation.match, operations)):
            return True
        forms = (name, route, route.replace("%23", "#"), *(f"{route}#{o}" for o in operations))
        return self._route is not None and any(map(self._route.match, forms))
