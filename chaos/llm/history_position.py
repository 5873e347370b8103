"""Finds the place of a model's reply in later requests, whose history the agent may have edited."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile

from chaos.core.model_messages import Conversation, Message, Reply, ToolUse
from chaos.llm.history_layout import Entry

_UNIQUE_ID_LENGTH = 9  # Some servers number the calls of every reply from "call_0".


@dataclass(frozen=True)
class Slot:
    """A turn of the model's in a history, or the end of the history, where the next will come.

    Attributes:
        start: The position of its first entry.
        earlier: All the calls before it.
        opening: The lines that the user wrote before the model's first turn.
        lead: The user's turn just before it.
        chat_turns: How many turns the model has had since its last call.
        answered: The ids in the results that follow it.
    """

    start: int
    entries: tuple[Entry, ...]
    earlier: tuple[ToolUse, ...]
    opening: tuple[str, ...]
    lead: tuple[Entry, ...]
    chat_turns: int
    answered: tuple[str, ...]

    @property
    def calls(self) -> list[ToolUse]:
        return [entry.call for entry in self.entries if entry.call]


def slots_in(entries: Sequence[Entry]) -> list[Slot]:
    turns = [tuple(turn) for _, turn in groupby(entries, key=lambda entry: entry.by_model)]
    if not (turns and turns[-1][0].by_model):
        turns.append(())
    slots: list[Slot] = []
    earlier: tuple[ToolUse, ...] = ()
    lead: tuple[Entry, ...] = ()
    opening = () if turns[0] and turns[0][0].by_model else _lines(turns[0])
    start = chat_turns = 0
    for turn, following in zip(turns, [*turns[1:], ()], strict=True):
        if turn and not turn[0].by_model:
            lead = turn
        else:
            answered = tuple(each.message.answers or "" for each in following if each.is_result)
            slots.append(slot := Slot(start, turn, earlier, opening, lead, chat_turns, answered))
            earlier, chat_turns = (*earlier, *slot.calls), 0 if slot.calls else chat_turns + 1
        start += len(turn)
    return slots


def has_unique_id(call: ToolUse) -> bool:
    return len(call.id) >= _UNIQUE_ID_LENGTH and call.id != call.name


def same_id(one: ToolUse, other: ToolUse) -> bool:
    return has_unique_id(one) and (one.id, one.name) == (other.id, other.name)


def same_content(one: ToolUse, other: ToolUse) -> bool:
    """Compare calls whatever their ids, and however their arguments are serialised."""
    if one.name != other.name:
        return False
    return one.arguments == other.arguments or (
        one.args == other.args and bool(one.args or {one.arguments, other.arguments} <= {"", "{}"})
    )


class Openings:
    """Remembers how conversations began, to tell a sub-agent's history from a trimmed one."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, ...]] = set()

    def note(self, conversation: Conversation) -> None:
        if all(message.role in ("system", "user") for message in conversation.messages):
            self._seen.add(_user_lines(conversation.messages))

    def __contains__(self, opening: tuple[str, ...]) -> bool:
        return opening in self._seen


class Position:
    """Marks the end of a request's history, by what came before it and by the reply after it.

    Ids decide where there are any. Otherwise the calls before it and the user's words must agree,
    so that a sub-agent which makes the same call is not taken for this conversation.
    """

    def __init__(self, conversation: Conversation, end: Slot) -> None:
        self.reply: Reply | None = None
        """What the agent got at this place, once it has got anything."""
        self._end = end
        self._tools = frozenset(conversation.tools)
        self._system = _system(conversation)
        self._ids_only = False

    def find(
        self, conversation: Conversation, slots: list[Slot], openings: Openings
    ) -> Slot | None:
        """Return the slot of the reply, or None if this history does not reach or hold it."""
        if by_id := [slot for slot in slots if self._has_reply_id(slot)]:
            self._ids_only = True
            return max(by_id, key=self._agreement)
        tools = conversation.tools.keys()
        if not (self._tools <= tools or (tools and tools <= self._tools)):
            return None
        same_system = _system(conversation) == self._system
        self._ids_only |= same_system and self._starts_over(slots)
        opening = slots[0].opening
        is_another = opening in openings and not _overlap(opening, self._end.opening)
        fitting = [slot for slot in slots if self._fits(slot, same_system, is_another)]
        return max(fitting, key=self._agreement, default=None)

    def item_after(self, slot: Slot) -> int | None:
        """Return the first item that came after the mark, or None if none has."""
        added = slot.lead[len(self._end.lead) :]
        # An agent may drop a reply, and say instead what was wrong with it.
        if added and not self._has_reply(slot) and not any(each.is_result for each in added):
            return added[0].item + bool(added[0].part)
        return slot.entries[0].item if slot.entries else None

    def _has_reply_id(self, slot: Slot) -> bool:
        # A client may send a reference in place of a call that the provider has stored.
        return any(
            any(same_id(call, each) for each in slot.calls)
            or (not slot.calls and has_unique_id(call) and call.id in slot.answered)
            for call in (self.reply.calls if self.reply else ())
        )

    def _has_reply(self, slot: Slot) -> bool:
        if self.reply is None:
            return False
        if self.reply.calls:
            same = (same_content(a, b) for a in self.reply.calls for b in slot.calls)
            return any(same) or self._has_reply_id(slot)
        said = "".join(entry.message.text for entry in slot.entries)
        return bool(said) and "".join(said.split()) == "".join(self.reply.text.split())

    def _starts_over(self, slots: list[Slot]) -> bool:
        """Return whether the agent has begun its task again, with an empty history."""
        is_first_request = len(slots) == 1 and not slots[0].entries
        return bool(self.reply) and is_first_request and slots[0].opening == self._end.opening

    def _fits(self, slot: Slot, same_system: bool, is_another: bool) -> bool:
        mine, has_reply = self._end, self._has_reply(slot)
        if slot.earlier and mine.earlier and same_id(slot.earlier[-1], mine.earlier[-1]):
            return has_reply or slot.chat_turns == mine.chat_turns
        if self._ids_only or is_another or len(slot.earlier) > len(mine.earlier):
            return False
        if not all(map(same_content, reversed(slot.earlier), reversed(mine.earlier))):
            return False
        said, then = _lines(slot.lead), _lines(mine.lead)
        if len(slot.earlier) < len(mine.earlier):  # The start has been trimmed.
            return has_reply and same_system and (bool(slot.earlier) or bool(said and said == then))
        if has_reply:
            return _overlap(slot.opening, mine.opening) if mine.earlier else _overlap(said, then)
        if not (same_system and slot.chat_turns == mine.chat_turns):
            return False
        if self.reply is None:  # A retry. The marked request may have had a nudge added.
            return _begins(mine.opening, slot.opening) and _begins(then, said)
        # The agent has dropped or reworded the reply.
        is_same = _begins(slot.opening, mine.opening) and _begins(said, then)
        return is_same and (not slot.calls or len(said) > len(then))

    def _agreement(self, slot: Slot) -> tuple[int, int]:
        calls, turns = len(self._end.earlier), self._end.chat_turns
        return -abs(len(slot.earlier) - calls), -abs(slot.chat_turns - turns)


def _lines(turn: Sequence[Entry]) -> tuple[str, ...]:
    return _user_lines([entry.message for entry in turn])


def _user_lines(messages: Sequence[Message]) -> tuple[str, ...]:
    said = (message.text for message in messages if message.role == "user")
    return tuple(filter(None, (line.strip() for text in said for line in text.splitlines())))


def _begins(lines: tuple[str, ...], start: tuple[str, ...]) -> bool:
    return lines[: len(start)] == start


def _overlap(now: tuple[str, ...], then: tuple[str, ...]) -> bool:
    """Agents add reminders to a message, and take them out again."""
    fewer, more = sorted((set(now), set(then)), key=len)
    return now == then or (bool(fewer) and fewer <= more)


def _system(conversation: Conversation) -> list[str]:
    """Return the words of the system prompt, without the times and ids that change in it."""
    opening = takewhile(lambda message: message.role == "system", conversation.messages)
    return [word for message in opening for word in message.text.split() if word.isalpha()]
