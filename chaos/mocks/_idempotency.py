"""Writes that take effect once for each idempotency key."""

import json
from collections.abc import Callable
from typing import TypeVar

from chaos.core.equality import canonical
from chaos.core.errors import ToolError
from chaos.core.world import World
from chaos.mocks._inputs import check_text, shown

Reply = TypeVar("Reply")

_LONGEST_KEY = 255


def check_key(key: str) -> None:
    check_text("idempotency_key", key, _LONGEST_KEY, blank=True)


def key_conflict(key: str | None) -> ToolError:
    return ToolError(
        f"The idempotency_key {shown(key)} was used with other arguments. Send the same "
        "arguments to repeat that request, or a new key to make another.",
        409,
    )


class Idempotent(World):
    def setup(self) -> None:
        # Kept as text: a fault that looks for a record in the state must not find this copy.
        self._idempotency_keys: dict[str, tuple[str, str]] = {}

    def _once_for_key(
        self, tool: str, key: str | None, arguments: object, act: Callable[[], Reply]
    ) -> Reply:
        """Return the first reply to this key, or else `act()`. A refusal leaves the key unused."""
        if not key:
            return act()
        check_key(key)
        entry, asked = f"{tool} {key}", canonical(arguments)
        if entry not in self._idempotency_keys:
            first = act()
            self._idempotency_keys[entry] = asked, json.dumps(first)
            return first
        first_arguments, first_reply = self._idempotency_keys[entry]
        if asked != first_arguments:
            raise key_conflict(key)
        reply: Reply = json.loads(first_reply)
        return reply
