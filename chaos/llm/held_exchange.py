"""One reply from which calls were held, and how it is put back into a later request."""

from collections.abc import Mapping
from itertools import takewhile
from typing import Any

from chaos.core.model_messages import Reply
from chaos.llm.history_layout import Entry, layout_of
from chaos.llm.history_position import Openings, Position, Slot, same_content, same_id, slots_in
from chaos.llm.request import ModelRequest, ModelResponse
from chaos.llm.wire_format import Json, StatefulFormat, without


class HeldExchange:
    """Holds the model's own items, and the result that each held call was given."""

    def __init__(
        self, request: ModelRequest, answer: ModelResponse, told: Mapping[int, tuple[str, bool]]
    ) -> None:
        layout = self._layout = layout_of(request.wire)
        self.items = layout.reply_items(answer.response, request.body)
        self._original = layout.entries(self.items)
        self._calls = [entry for entry in self._original if entry.call]
        self._results = {i: layout.result(self._calls[i].value, *told[i]) for i in sorted(told)}
        self._is_whole = len(told) == len(self._calls)
        self._base = _base(request)
        self._calls_so_far = [*request.conversation.calls, *(answer.reply or Reply()).calls]
        self._position = Position(request.conversation, slots_in(layout.entries(request.items))[-1])

    @property
    def result_items(self) -> list[Json]:
        return self._layout.result_items(list(self._results.values()))

    def mark_answered(self, reply: Reply) -> None:
        """Note what the agent got at this place."""
        self._position.reply = reply

    def awaits(self, request: ModelRequest) -> bool:
        """Return whether the reply to `request` is the first that the agent gets after this one."""
        if self._position.reply is not None or request.wire is not self._layout.wire:
            return False
        calls, so_far = request.conversation.calls, self._calls_so_far
        return len(calls) >= len(so_far) and all(map(same_content, calls, so_far))

    def put_back(self, request: ModelRequest, items: list[Any], openings: Openings) -> None:
        """Edit `items`, the history of `request`, if this exchange has a place in it."""
        if request.wire.name != self._layout.wire.name:
            return
        entries = self._layout.entries(items)
        slots = slots_in(entries)
        if request.continues_stored and (_base(request) != self._base or is_linear(request)):
            # The provider has the calls, and has the results too once it has answered them.
            if not self._is_whole:
                self._add_results(items, entries)
            elif self._position.reply is None and _base(request) == self._base:
                items[:0] = self.result_items
        elif (slot := self._position.find(request.conversation, slots, openings)) is None:
            return
        elif self._is_whole:
            at = self._position.item_after(slot)
            at = len(items) if at is None else at
            items[at:at] = [*self.items, *self.result_items]
        elif slot.calls:
            self._add_among(items, slot, entries)
        elif self._add_results(items, entries):  # The agent refers to its calls by their ids.
            at = slot.entries[-1].item + 1
            items[at:at] = [self._calls[index].value for index in self._results]

    def _add_results(self, items: list[Any], entries: list[Entry]) -> bool:
        """Add the held results after those of the calls that the agent got, if those are there."""
        ids = {entry.call.id for entry in self._calls if entry.call}
        found = [entry for entry in entries if entry.is_result and entry.message.answers in ids]
        if found:
            self._layout.splice(items, found[-1], [found[-1].value, *self._results.values()])
        return bool(found)

    def _add_among(self, items: list[Any], slot: Slot, entries: list[Entry]) -> None:
        """Put held calls among those that the agent got, and their results in the same order."""
        kept = self._kept_calls(slot)
        following = takewhile(lambda e: not e.by_model, entries[slot.start + len(slot.entries) :])
        results = [entry for entry in following if entry.is_result]
        if not (kept and results):
            return
        edits = _Edits()
        for index, result in self._results.items():
            if earlier := sum(other < index for other in kept):
                edits.at(results[:earlier][-1]).append(result)
            else:
                edits.at(results[0]).insert(-1, result)
        if ordered := self._in_first_order(slot, kept):
            for number, entry in enumerate(slot.entries, 1):
                edits.at(entry)[:] = ordered[number - 1 : number]
            edits.at(slot.entries[-1]).extend(ordered[len(slot.entries) :])
        else:
            for index in self._results:
                self._add_call(edits, index, slot, kept)
        for entry, values in edits.last_first():
            self._layout.splice(items, entry, values)

    def _in_first_order(self, slot: Slot, kept: dict[int, Entry]) -> list[Json] | None:
        """Return the whole turn in the model's own order, if the agent has kept all its parts.

        Providers refuse reasoning that has moved, and taking out a call moves the later ones.
        """
        others = [entry.value for entry in slot.entries if not entry.call]
        has_all = len(kept) + len(self._results) == len(self._calls) and len(kept) == len(
            slot.calls
        )
        if not has_all or len(others) != len(self._original) - len(self._calls):
            return None
        if len({entry.part is None for entry in slot.entries}) > 1:
            return None
        calls = [
            kept[index].value if index in kept else self._held_call(index, slot)
            for index in range(len(self._calls))
        ]
        if first := min(kept):
            calls[first] = self._layout.beside(calls[first], calls[0])
        return [(calls if entry.call else others).pop(0) for entry in self._original]

    def _add_call(self, edits: "_Edits", index: int, slot: Slot, kept: dict[int, Entry]) -> None:
        call = self._held_call(index, slot)
        earlier = [entry for other, entry in kept.items() if other < index]
        if after := self._reasoning_before(index, slot) or (earlier[-1] if earlier else None):
            edits.at(after).append(call)
        else:
            first = edits.at(kept[min(kept)])
            first[-1:] = [call, self._layout.beside(first[-1], call)]

    def _held_call(self, index: int, slot: Slot) -> Json:
        """By a call's id, OpenAI asks for its reasoning, which the agent may have dropped."""
        thoughts = (e.value for e in self._original if e.value.get("type") == "reasoning")
        found = (_same_reasoning(each, slot) for each in thoughts)
        call = self._calls[index].value
        return call if all(each and each.value.get("id") for each in found) else without(call, "id")

    def _kept_calls(self, slot: Slot) -> dict[int, Entry]:
        """Find the calls that the agent got, by their positions in the model's reply."""
        free, kept = [entry for entry in slot.entries if entry.call], {}
        for index, made in enumerate(self._calls):
            matches = (
                entry
                for same in (same_id, same_content)
                for entry in free
                if made.call and entry.call and same(made.call, entry.call)
            )
            if index not in self._results and (found := next(matches, None)):
                kept[index] = found
                free.remove(found)
        return kept

    def _reasoning_before(self, index: int, slot: Slot) -> Entry | None:
        """OpenAI takes reasoning back only with the item that followed it."""
        at = self._original.index(self._calls[index])
        return _same_reasoning(self._original[at - 1].value, slot) if at else None


class _Edits:
    """Collects the values that take the place of some entries of a history."""

    def __init__(self) -> None:
        self._edits: dict[tuple[int, int], tuple[Entry, list[Json]]] = {}

    def at(self, entry: Entry) -> list[Json]:
        return self._edits.setdefault((entry.item, entry.part or 0), (entry, [entry.value]))[1]

    def last_first(self) -> list[tuple[Entry, list[Json]]]:
        return [self._edits[place] for place in sorted(self._edits, reverse=True)]


def is_linear(request: ModelRequest) -> bool:
    """Return whether the provider adds a request and its reply to a history that cannot branch."""
    wire = request.wire
    is_thread = isinstance(wire, StatefulFormat) and wire.keeps_tools and request.continues_stored
    return is_thread or bool(request.conversation_id)


def _base(request: ModelRequest) -> str | None:
    wire = request.wire
    previous = wire.continues(request.body) if isinstance(wire, StatefulFormat) else None
    return request.conversation_id or previous


def _same_reasoning(item: Json, slot: Slot) -> Entry | None:
    if item.get("type") != "reasoning":
        return None
    keys = [key for key in ("id", "encrypted_content") if item.get(key)]
    return next((e for e in slot.entries if any(e.value.get(k) == item[k] for k in keys)), None)
