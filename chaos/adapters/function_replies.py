"""What the record and the caller each get of an intercepted function's reply."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from types import GeneratorType
from typing import Any, NoReturn, Self

from chaos.core import library_records
from chaos.core.calls import ToolResponse
from chaos.core.copying import clone
from chaos.core.equality import same
from chaos.transports.python import unwrap


class UnreadReply:
    """Stands in the record for a cursor, a file or a task, which is for the caller to read."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError("It has no contents to compare.")


def reply_for_record(reply: Any) -> Any:
    """Keep a task from being awaited, and an iterator from being read if it has methods too."""
    if inspect.isawaitable(reply) and not inspect.iscoroutine(reply):
        return UnreadReply()
    if not isinstance(reply, Iterator) or isinstance(reply, GeneratorType):
        return reply
    has_methods = any(not name.startswith("_") for name in dir(reply))
    return UnreadReply() if has_methods else reply


def reply_for_caller(
    response: ToolResponse, replies: Sequence[Any], objects: Mapping[str, Any]
) -> Any:
    """Return the very object that the function returned, unless the agent is told another.

    Args:
        replies: What the function returned, each time that it was run for this call.
        objects: What the call passed through.
    """
    value = unwrap(response)
    replies = [reply for reply in replies if not inspect.iscoroutine(reply)]
    if isinstance(value, UnreadReply):
        return replies[0] if replies else iter(())
    if replies and isinstance(replies[0], Iterator) and isinstance(value, list):
        return (item for item in value)  # Recording the reply has used the iterator up.
    if replies and response.untouched:
        return replies[0]
    for reply in reversed(replies):
        alike = type(reply) is type(value) and same(clone(reply), value)
        if alike and not library_records.holds_lost_row(reply):
            return reply
    library_records.allow_lazy_loads(value, objects.values())
    return value
