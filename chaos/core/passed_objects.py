"""The objects, such as `self`, that intercepted calls passed through to the user's functions."""

from collections.abc import Mapping
from typing import Any

NEEDED_OBJECTS = "_chaos_needed_objects"
"""On a tool's function: the required parameters that take such objects."""


class MissingObject(TypeError):
    """A call that the agent's code did not make needs an object that only that code has."""


class PassedObjects:
    """Lends a trial's objects to the calls that have none: a guard's, or one through `env.tools`.

    Those of an earlier trial are never lent, as they may act on state that has been replaced.
    """

    def __init__(self) -> None:
        self._known: dict[tuple[str, str], Any] = {}

    def note(self, tool: str, objects: Mapping[str, Any]) -> None:
        for name, value in objects.items():
            self._known.pop((tool, name), None)  # The latest comes last.
            self._known[tool, name] = value

    def find(self, tool: str, name: str, kind: type | None) -> Any:
        """Return what this tool last got, or else another tool, or else `NotImplemented`."""
        known = self._known.copy()
        if (tool, name) in known:
            return known[tool, name]
        for (_, other), value in reversed(known.items()):
            if kind in type(value).__mro__ if kind else other == name:
                return value
        return NotImplemented

    def all(self) -> list[Any]:
        return [*self._known.copy().values()]

    def clear(self) -> None:
        self._known.clear()
