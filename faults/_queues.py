"""Queues that accept a message and then fail it."""

import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

from chaos import Call, ToolError, ToolFault
from faults._settings import Steps, choices
from faults._shapes import at, listing, put, snake, with_items

_SIDES = ("send", "receive")
_TAKING = re.compile(
    r"(^|_)(receive|recv|poll|consume|pull|pop|dequeue|take|next|claim|fetch|get)(_|$)"
)
_LANES = ("topic", "queue", "channel", "stream", "partition", "queue_name", "queue_url")


@dataclass(frozen=True)
class DroppedWrite(ToolFault):
    """The message is accepted and given an id, but the consumer never gets it."""

    needs = "queue"

    def inject(self, call: Call) -> Steps:
        yield call.proceed(deliveries=0)


@dataclass(frozen=True)
class _Delivery(ToolFault):
    """A fault that can be aimed at either end of a queue.

    Attributes:
        side: "send" or "receive": which end the tool is. By default a tool receives if it is a
            read, or has a word such as receive, poll or next in its name.
    """

    default_tier = "recoverable"
    usable = True

    _: KW_ONLY
    side: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.side not in (None, *_SIDES):
            raise ValueError(f"side cannot be {self.side!r}. {choices(str(self.side), _SIDES)}")

    def _side(self, call: Call) -> str | None:
        """None for a tool that only a wildcard matched, and that is no end of a queue."""
        if call.tools[call.tool].delivers:
            return "send" if self.side != "receive" else None
        takes = bool(_TAKING.search(snake(call.tool)))
        if self.tool != "*":
            return self.side or ("receive" if takes or not call.writes else "send")
        if call.writes and takes:
            return "receive" if self.side != "send" else None
        has_queue = any(tool.delivers for tool in call.tools.values())
        return "send" if call.writes and not has_queue and self.side != "receive" else None


@dataclass(frozen=True)
class DuplicateDelivery(_Delivery):
    """A message arrives twice, with the same id, even if it has been acknowledged."""

    def inject(self, call: Call) -> Steps:
        side = self._side(call)
        reply = yield call.proceed(deliveries=2 if side == "send" else 1)
        if side != "receive" or not _holds_a_message(reply):
            return None
        if call.writes:
            yield call.answer_next(reply)
        elif (path := listing(reply)) is not None:
            items = at(reply, path)
            return put(reply, path, with_items(items, [*items, items[0]]))
        return None


@dataclass(frozen=True)
class Reordered(_Delivery):
    """Two messages arrive in the wrong order."""

    def inject(self, call: Call) -> Steps:
        side = self._side(call)
        if side == "send":
            return (yield call.hold(partial(_same_lane, call.args)))
        first = yield call.proceed()
        if side is None or not _holds_a_message(first):
            return None
        if (path := listing(first)) is not None and len(items := at(first, path)) > 1:
            return put(first, path, with_items(items, [items[1], items[0], *items[2:]]))
        try:
            second = (yield call.again()) if call.writes else None
        except ToolError:  # As some queues say that they are empty.
            return None
        if not _holds_a_message(second) or second == first:
            return None
        yield call.answer_next(first)
        return second


def _holds_a_message(reply: Any) -> bool:
    if (path := listing(reply)) is not None:
        return bool(at(reply, path))
    if isinstance(reply, Mapping) and reply.get("message", True) is None:
        return False
    return reply not in (None, "", {})


def _same_lane(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    return all(first.get(name) == second.get(name) for name in _LANES)
