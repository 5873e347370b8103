"""Inserts nudges into model requests, at a stable position in the conversation."""

from typing import Any

from chaos.core.model_messages import Message
from chaos.llm.request import ModelRequest

_Item = list[Message]


class InsertionPoint:
    """Marks the end of a request's history, and finds that position in later requests.

    The position is relative to the model's last turn, as agents trim and rewrite their history.
    """

    def __init__(self, request: ModelRequest) -> None:
        items = _read(request)
        end = len(items)
        while end and _is_assistant(
            items[end - 1]
        ):  # The start of a reply, for the model to finish.
            end -= 1
        self._turn = max((i for i in range(end) if _is_assistant(items[i])), default=-1)
        self._fingerprint = _fingerprint(items[self._turn]) if self._turn >= 0 else None
        self._gap = end - self._turn - 1

    def find(self, request: ModelRequest) -> int:
        """Return the position in `request`, or that of its first turn if the marked one is gone."""
        items = _read(request)
        turns = [i for i, item in enumerate(items) if _is_assistant(item)]
        same = [i for i in turns if _fingerprint(items[i]) == self._fingerprint]
        first = turns[0] if turns else len(items)
        if not same:
            return min(first, self._gap) if self._fingerprint is None else first
        turn = min(same, key=lambda i: abs(i - self._turn))
        position = min([turn + 1 + self._gap, len(items), *(i for i in turns if i > turn)])
        return max(position, _after_results(items, position))


def insert(request: ModelRequest, texts: list[tuple[int, str]]) -> ModelRequest:
    """Return the request with each text inserted as a user message at its position."""
    items: list[Any] = list(request.items)
    model, added = request.conversation.model, 0
    for position, text in sorted(texts, key=lambda each: each[0]):
        at = position + added
        items[at:at] = new = request.wire.nudge_items(text, items[:at], model)
        added += len(new)
    return request.with_items(items)


def _read(request: ModelRequest) -> list[_Item]:
    return [request.read_item(item) for item in request.items]


def _is_assistant(item: _Item) -> bool:
    return any(message.role == "assistant" for message in item)


def _fingerprint(item: _Item) -> list[str]:
    return [call.id for each in item for call in each.calls] or [each.text for each in item]


def _after_results(items: list[_Item], position: int) -> int:
    """Move a position past any pending tool results. Providers refuse a message before them."""
    pending: set[str | None] = set()
    answered = {message.answers for item in items for message in item}
    for index, item in enumerate(items):
        if index >= position and not pending:
            return index
        for message in item:
            pending |= {call.id for call in message.calls} & answered
            pending.discard(message.answers)
    return len(items)
