"""Delivers one trial's nudges to its agent or its model, and tracks which arrived."""

from collections import UserList
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from chaos.fixes import Nudge

if TYPE_CHECKING:
    from chaos.llm.nudge_insertion import InsertionPoint
    from chaos.llm.request import ModelRequest


@dataclass
class _PendingNudge:
    name: str
    text: str
    place: "InsertionPoint | None" = None
    read: bool = False
    heard: bool = False


class NudgeDelivery:
    def __init__(self, nudges: Sequence[Nudge], task: str, due: Callable[[], bool]) -> None:
        self._notes = [
            _PendingNudge(repr(each), each.text.replace("{task}", task)) for each in nudges
        ]
        self._due = due

    @property
    def undelivered(self) -> tuple[str, ...]:
        return tuple(note.name for note in self._notes if not (note.read or note.heard))

    def read(self) -> list[str]:
        """Return the texts that are due and have not been read yet."""
        unread = [note for note in self._notes if not note.read] if self._due() else []
        for note in unread:
            note.read = True
        return [note.text for note in unread]

    def add_to(self, request: "ModelRequest") -> "ModelRequest":
        from chaos.llm.nudge_insertion import InsertionPoint, insert

        if not self._due():
            return request
        stored = request.continues_stored
        texts = []
        for note in self._notes:
            if (note.read and _holds(request, note)) or (stored and note.heard):
                continue  # The agent has passed it on itself, or the provider has kept it.
            if note.place is None or not note.heard:
                note.place = InsertionPoint(request)
            texts.append((note.place.find(request), note.text))
        return insert(request, texts) if texts else request

    def answered(self, request: "ModelRequest") -> None:
        """Note that the model has replied to this request."""
        for note in self._notes:
            note.heard = note.heard or (note.place is not None and _holds(request, note))


class NudgeInbox(UserList[str]):
    """`env.nudges`. Every way of reading a `UserList` goes through `data`."""

    delivery: NudgeDelivery | None = None

    @property
    def data(self) -> list[str]:
        if self.delivery is not None:
            self._texts += self.delivery.read()
        return self._texts

    @data.setter
    def data(self, texts: list[str]) -> None:
        self._texts = texts

    def __copy__(self) -> Any:
        return list(self)


def _holds(request: "ModelRequest", note: _PendingNudge) -> bool:
    return any(note.text in message.text for message in request.conversation.messages)
