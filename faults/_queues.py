"""Faults in message queues: dropped, duplicated and reordered deliveries."""

import re
from collections import deque
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

from chaos import Call, ToolError, ToolFault
from faults._traversal import (
    equal,
    fields_of,
    get_path,
    items_path,
    set_path,
    snake_case,
    walk,
    with_items,
)
from faults._validation import Steps, choices

_SIDES = ("send", "receive")
_RECEIVE_VERBS = re.compile(
    r"(^|_)(receive|recv|poll|consume|pull|pop|dequeue|take|next|claim|fetch|get)(_|$)"
)
_TOPIC_FIELDS = ("topic", "queue", "channel", "stream", "partition", "queue_name", "queue_url")


@dataclass(frozen=True)
class DroppedWrite(ToolFault):
    """The message is accepted and given an id, but the consumer never gets it."""

    family = "queues"
    needs = "queue"

    def inject(self, call: Call) -> Steps:
        yield call.proceed(deliveries=0)


@dataclass(frozen=True)
class _DeliveryFault(ToolFault):
    """A fault that can be aimed at either end of a queue.

    Attributes:
        side: "send" or "receive": which end the tool is. By default a tool receives if it is a
            read, or has a word such as receive, poll or next in its name.
    """

    family = "queues"
    default_tier = "recoverable"
    usable = True

    _: KW_ONLY
    side: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.side not in (None, *_SIDES):
            raise ValueError(f"side cannot be {self.side!r}. {choices(str(self.side), _SIDES)}")

    def suits(self, tool: str, tools: Mapping[str, Any]) -> bool:
        """With `tool="*"`, apply to a queue's send and receive tools, or else to any write."""
        ends = [
            name
            for name, each in tools.items()
            if (each.delivers and self.side != "receive")
            or (each.writes and _RECEIVE_VERBS.search(snake_case(name)) and self.side != "send")
        ]
        return self.tool != "*" or (tool in ends if ends else tools[tool].writes)

    def _receives(self, call: Call) -> bool:
        if self.side:
            return self.side == "receive"
        takes = _RECEIVE_VERBS.search(snake_case(call.tool)) or not call.writes
        return bool(takes) and not call.tools[call.tool].delivers


@dataclass(frozen=True)
class DuplicateDelivery(_DeliveryFault):
    """A message arrives twice, with the same id, even if it has been acknowledged."""

    def inject(self, call: Call) -> Steps:
        if not self._receives(call):
            return (yield call.proceed(deliveries=2))
        reply = yield call.proceed()
        if not _holds_a_message(reply):
            return None
        if call.writes:
            yield call.answer_next(reply)
        elif (path := items_path(reply)) is not None:
            items = get_path(reply, path)
            return set_path(reply, path, with_items(items, [*items, items[0]]))
        return None


@dataclass(frozen=True)
class Reordered(_DeliveryFault):
    """Two messages arrive in the wrong order."""

    def inject(self, call: Call) -> Steps:
        if not self._receives(call):
            return (yield call.hold(partial(_same_topic, call.args)))
        first = yield call.proceed()
        if not _holds_a_message(first):
            return None
        if (path := items_path(first)) is not None and len(items := get_path(first, path)) > 1:
            return set_path(first, path, with_items(items, [items[1], items[0], *items[2:]]))
        try:
            second = yield call.peek()
            if (
                second is not NotImplemented
                and _id(first) is not None
                and _id(second) == _id(first)
            ):
                # This queue shows its first message until that is acknowledged.
                moved = yield call.change(partial(_move_back, _id(first)))
                return (yield call.peek()) if moved else None
            if not call.writes or equal(second, first) or not _holds_a_message(second):
                return None
            second = yield call.again()
        except ToolError:  # Some queues raise when they are empty.
            return None
        if not _holds_a_message(second):
            return None
        yield call.answer_next(first)
        return second


def _holds_a_message(reply: Any) -> bool:
    if (path := items_path(reply)) is not None:
        return bool(get_path(reply, path))
    if isinstance(reply, Mapping) and reply.get("message", True) is None:
        return False
    return not (reply is None or equal(reply, "") or equal(reply, {}))


def _id(message: Any) -> Any:
    return next((v for path, v in walk(message) if path and path[-1] in ("id", "message_id")), None)


def _move_back(message_id: Any, world: Any) -> bool:
    """Swap a queued message with the next one on its topic, in any list in the world's state."""
    state, moved = world.snapshot(), False
    for queue in [each for _, each in walk(state) if isinstance(each, list | deque)]:
        ids = [_id(each) for each in queue]
        if message_id in ids:
            first = ids.index(message_id)
            message = fields_of(queue[first]) or {}
            for later in range(first + 1, len(ids)):
                if _same_topic(message, fields_of(queue[later]) or {}):
                    queue[first], queue[later], moved = queue[later], queue[first], True
                    break
    world.restore(state)
    return moved


def _same_topic(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    return all(first.get(name) == second.get(name) for name in _TOPIC_FIELDS)
