"""A user's message that the agent never sent, kept at one place in its conversation."""

from typing import Any

from chaos.core.conversation import Message
from chaos.llm.request import ModelRequest

_Item = list[Message]


class InsertionPoint:
    """The end of a request's history, to be found again in the requests that follow it.

    It is reckoned from the model's last turn, since agents trim their history and rewrite results.
    """

    def __init__(self, request: ModelRequest) -> None:
        items = _read(request)
        end = len(items)
        while end and _is_models(items[end - 1]):  # The start of a reply, for the model to finish.
            end -= 1
        self._turn = max((i for i in range(end) if _is_models(items[i])), default=-1)
        self._mark = _mark(items[self._turn]) if self._turn >= 0 else None
        self._gap = end - self._turn - 1

    def find(self, request: ModelRequest) -> int:
        """Where that turn is gone, the place is before the first turn that is left."""
        items = _read(request)
        turns = [i for i, item in enumerate(items) if _is_models(item)]
        same = [i for i in turns if _mark(items[i]) == self._mark]
        first = turns[0] if turns else len(items)
        if not same:
            return min(first, self._gap) if self._mark is None else first
        turn = min(same, key=lambda i: abs(i - self._turn))
        place = min([turn + 1 + self._gap, len(items), *(i for i in turns if i > turn)])
        return max(place, _after_results(items, place))


def insert(request: ModelRequest, texts: list[tuple[int, str]]) -> ModelRequest:
    """With each text as a user's message, at its place among the request's own items."""
    items: list[Any] = list(request.wire.items(request.body))
    for place, text in sorted(texts, key=lambda each: each[0])[::-1]:
        items.insert(place, {"role": "user", "content": text})
    return request.with_items(items)


def _read(request: ModelRequest) -> list[_Item]:
    return [list(request.wire.messages(item)) for item in request.wire.items(request.body)]


def _is_models(item: _Item) -> bool:
    return any(message.role == "assistant" for message in item)


def _mark(item: _Item) -> list[str]:
    return [call.id for each in item for call in each.calls] or [each.text for each in item]


def _after_results(items: list[_Item], place: int) -> int:
    """Providers refuse a message between a call and its result."""
    waiting: set[str | None] = set()
    answered = {message.answers for item in items for message in item}
    for index, item in enumerate(items):
        if index >= place and not waiting:
            return index
        for message in item:
            waiting |= {call.id for call in message.calls} & answered
            waiting.discard(message.answers)
    return len(items)
