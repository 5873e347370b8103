"""Describes how a fault changed a reply, and applies that to a response's blocks and events."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from chaos.core.model_messages import Reply, ToolUse

Json = dict[str, Any]


@dataclass(frozen=True)
class CallEdit:
    """A tool call of the edited reply.

    Attributes:
        source: Which of the original's calls it is, or None if it is new.
        like: The original call whose other fields it takes: `source`, or one that it repeats.
        changed: Whether it is new, or differs from its source.
    """

    call: ToolUse
    source: int | None
    like: int | None
    changed: bool


@dataclass(frozen=True)
class ReplyEdit:
    """The difference between the model's reply and the one that the agent is to get.

    Attributes:
        text: The new text, or None if it stays.
        calls: All the calls of the new reply.
        calls_before: How many calls the original has.
        length: Whether the stop reason is to say that the output limit cut the last call.
    """

    text: str | None
    calls: tuple[CallEdit, ...]
    calls_before: int
    length: bool

    @classmethod
    def between(cls, true: Reply, told: Reply, name: str) -> Self:
        """Compare two replies. The ids of new calls derive from `name`."""
        unused = dict(enumerate(true.calls))
        calls = []
        for position, call in enumerate(told.calls):
            # Some providers give every call the same id, or none.
            same_id = [i for i, each in unused.items() if each.id == call.id]
            source = next(
                (i for i in same_id if unused[i] == call), same_id[0] if same_id else None
            )
            if source is not None:
                calls.append(CallEdit(call, source, source, unused.pop(source) != call))
                continue
            like = next((i for i, each in enumerate(true.calls) if each.name == call.name), None)
            named = replace(call, id=call.id or f"call_{name}{position}")
            calls.append(CallEdit(named, None, like, True))
        text = None if told.text == true.text else told.text
        return cls(text, tuple(calls), len(true.calls), told.defect == "length")

    @property
    def calls_kept(self) -> int:
        """How many calls, from the first on, are as they were."""
        changed = (i for i, each in enumerate(self.calls) if each.changed or each.source != i)
        return next(changed, len(self.calls))

    @property
    def changes_calls(self) -> bool:
        return not self.calls_kept == len(self.calls) == self.calls_before

    @property
    def changes_anything(self) -> bool:
        return self.text is not None or self.changes_calls or self.length

    def stop_reason(self, reason: Any, *, done: str, calls: str, length: str) -> Any:
        """Return the stop reason, changed only if it is now untrue. Pass the format's words."""
        if self.length:
            return length
        if self.calls_before and not self.calls and reason in (calls, length):
            return done
        return calls if self.calls and not self.calls_before and reason == done else reason


@dataclass(frozen=True)
class Block:
    """A content block of an edited response, with its position in the original if it had one."""

    value: Json
    origin: int | None
    changed: bool


def edit_blocks(
    blocks: Sequence[Json],
    edit: ReplyEdit,
    *,
    is_text: Callable[[Json], bool],
    is_call: Callable[[Json], bool],
    write_text: Callable[[Json | None, str], Json],
    write_call: Callable[[Json | None, CallEdit], Json],
) -> list[Block]:
    """Edit a list of blocks, items or parts. Those that are neither text nor a call stay.

    The writers are given the original block to take other fields from, if there is one.
    """
    places = [i for i, block in enumerate(blocks) if is_call(block)]
    texts = [i for i, block in enumerate(blocks) if is_text(block)]
    at = {i: [Block(block, i, False)] for i, block in enumerate(blocks)}
    for place in (*places, len(blocks)):
        at[place] = []
    for position, each in enumerate(edit.calls):
        like = None if each.like is None else blocks[places[each.like]]
        value = like if like is not None and not each.changed else write_call(like, each)
        place = places[min(position, len(places) - 1)] if places else len(blocks)
        stays = each.source == position
        at[place].append(Block(value, place if stays else None, each.changed or not stays))
    if edit.text is not None:
        for place in texts:
            at[place] = []
        if edit.text and texts:
            at[texts[0]] = [Block(write_text(blocks[texts[0]], edit.text), texts[0], True)]
        elif edit.text:
            place = places[0] if places else len(blocks)
            at[place].insert(0, Block(write_text(None, edit.text), None, True))
    return [block for each in at.values() for block in each]


def splice_events(
    events: Sequence[Json],
    owners: Sequence[int | None],
    blocks: Sequence[Block],
    *,
    renumber: Callable[[Json, int], Json],
    block_events: Callable[[Json, int], Iterable[Json]],
    is_closing: Callable[[Json], bool],
) -> Iterator[Json]:
    """Edit a stream that sends numbered blocks. Only a changed block's events are written anew.

    Args:
        events: The original stream.
        owners: For each event, the position of the original block that it is about, or None.
        blocks: What `edit_blocks` gave.
        renumber: Returns an event with its block's number set to the given one.
        block_events: Returns the events that send a block under the given number.
        is_closing: Whether an event must come after every block.
    """
    positions = {block.origin: i for i, block in enumerate(blocks) if block.origin is not None}
    unsent = [i for i, block in enumerate(blocks) if block.changed]

    def send_up_to(last: int) -> Iterator[Json]:
        while unsent and unsent[0] <= last:
            position = unsent.pop(0)
            yield from block_events(blocks[position].value, position)

    for event, owner in zip(events, owners, strict=True):
        if owner is None:
            yield from send_up_to(len(blocks) if is_closing(event) else -1)
            yield event
        elif (position := positions.get(owner)) is not None:
            yield from send_up_to(position)
            if not blocks[position].changed:
                yield event if position == owner else renumber(event, position)
    yield from send_up_to(len(blocks))
