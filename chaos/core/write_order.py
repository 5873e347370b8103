"""Puts the records of independent writes in the twin's order, where a fault has shuffled them.

An agent that retries A after B has landed leaves [B, A]. That is right, unless the order matters.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import Any

from chaos.core.equality import canonical
from chaos.core.names import words
from chaos.core.tool import NOT_PART_OF_THE_OPERATION
from chaos.core.trajectory import Effect, Step, Trajectory, walk_steps
from chaos.core.values import leaves, plain

_ASKS_FOR_ORDER = re.compile(
    r"\b(in (\w+ ){0,3}order\b(?! to\b| #?[\w-]*\d)|order (of|by|matters|given|listed)\b"
    r"|(re)?ordered by|reorder|sort|sequen|alphabet|chronolog|priorit|rank|ascending|descending"
    r"|(en)?queue|(then|before|after|first|last|next|followed|finally|fifo)\b"
    r"|(old|new|earli|lat|high|low|larg|small|bigg)est\b)|->|^\s*1[.)] ",
    re.I | re.M,
)
_ORDERED = {
    *("queue", "queues", "enqueue", "fifo", "stack", "push", "prepend", "move", "sort", "sorted"),
    *("reorder", "rank", "ranking", "sequence", "step", "steps", "playlist", "waitlist", "agenda"),
    *("itinerary", "pipeline", "migration", "migrations"),
}
_MOST_WORDS_IN_A_NAME = 3


def in_twins_order(
    task: str, first: Any, state: Any, steps: Sequence[Step], twin: Trajectory
) -> Iterator[tuple[Any, list[Step]]]:
    """Yield a trial's state and steps as the twin's order of writes may have left them.

    `first` is the state that both began with.
    """
    asked = [task, *(str(each.text) for each in twin.messages if each.role == "user")]
    hits = [step for step in walk_steps(steps) if step.faults]
    # A write that arrived altered or swapped was not merely held up.
    altered = any(step.writes and step.effect is Effect.ALTERED for step in hits)
    if not hits or altered or any(map(_ASKS_FOR_ORDER.search, asked)):
        return
    landed = sorted(steps, key=lambda step: step.effect is Effect.DEFERRED)
    place = _places_in_twin(landed, twin.steps)
    orders: list[tuple[list[str], list[int]]] = []
    for path, writes in _writes_by_path(landed).items():
        if all(step.number in place for step in writes) and _ORDERED.isdisjoint(words(path)):
            usual = [twin.steps[place[step.number] - 1] for step in writes]
            swapped = [(a, b) for a, b in combinations(usual, 2) if a.number > b.number]
            if swapped and all(_independent(*pair) for pair in swapped):
                order = sorted(range(len(usual)), key=lambda at: usual[at].number)
                orders.append((_keys_of(path, state), order))
    moved = iter(sorted((s for s in steps if s.number in place), key=lambda s: place[s.number]))
    steps = [next(moved) if step.number in place else step for step in steps]
    # What equals the twin's already may be a set or a sorted list, or be equal only by its ids.
    for keep in (twin.judgement.state, None) if orders else ():
        ordered = state
        for keys, order in orders:
            ordered = _reordered(ordered, first, keep, keys, order)
        yield ordered, steps


def _places_in_twin(ours: Sequence[Step], theirs: Sequence[Step]) -> dict[int, int]:
    """Map the number of each write that took effect to that of the twin's like write."""
    unmatched: defaultdict[str, list[int]] = defaultdict(list)
    for step, call in _calls(theirs):
        unmatched[call].append(step.number)
    return {step.number: unmatched[call].pop(0) for step, call in _calls(ours) if unmatched[call]}


def _calls(steps: Sequence[Step]) -> Iterable[tuple[Step, str]]:
    """Yield each write that took effect, and its call. An id from a reply stands for that call."""
    made: dict[str, str] = {}
    for step in steps:
        if not step.changes:
            continue
        args = {
            name: made.get(str(value), value) if _names_an_id(name) else value
            for name, value in sorted(plain(step.args).items())
            if name not in NOT_PART_OF_THE_OPERATION
        }
        yield step, (call := canonical([step.tool, args]))
        sent = {str(value) for name, value in step.args.items() if _names_an_id(name)}
        for path, value in leaves(plain(step.true)):
            if (not path or _names_an_id(str(path[-1]))) and str(value) not in sent:
                made[str(value)] = call


def _writes_by_path(steps: Sequence[Step]) -> dict[str, list[Step]]:
    found: defaultdict[str, list[Step]] = defaultdict(list)
    for step in steps:
        for name in {part.name for change in step.changes for part in change.parts or (change,)}:
            found[name].append(step)
    return found


def _independent(one: Step, other: Step) -> bool:
    """Whether two writes are about different things: they differ in an id or the first argument."""
    if not _ORDERED.isdisjoint(w for step in walk_steps([one, other]) for w in words(step.tool)):
        return False
    sent = [name for name in other.args if name not in NOT_PART_OF_THE_OPERATION]
    return any(
        name in one.args
        and canonical(plain(one.args[name])) != canonical(plain(other.args[name]))
        and not any(_is_prose(step.args[name]) for step in (one, other))
        for name in (*sent[:1], *filter(_names_an_id, sent))
    )


def _is_prose(value: Any) -> bool:
    return isinstance(value, str) and len(value.split()) > _MOST_WORDS_IN_A_NAME


def _names_an_id(name: str) -> bool:
    return words(name)[-1:] == ["id"]


def _keys_of(path: str, state: Any) -> list[str]:
    """Return the keys that lead to what a change names. A state that is no dict is "state"."""
    if not isinstance(state, dict):
        return path.split(".")[1:]
    return [path] if path in state else path.split(".")


def _reordered(data: Any, first: Any, keep: Any, keys: Sequence[str], order: Sequence[int]) -> Any:
    """Return data with the new records under `keys` in this order. Lists as in `keep` stay."""
    if not isinstance(data, list | dict) or (isinstance(data, list) and data == keep):
        return data
    before, kept = (dict(_items(it)) if type(it) is type(data) else {} for it in (first, keep))
    old = [item for item in _items(data) if item[0] in before]
    new = [item for item in _items(data) if item[0] not in before]
    each, rest = divmod(len(new), len(order))
    if new and not (keys or rest):
        items = old + [item for at in order for item in new[at * each : (at + 1) * each]]
    else:
        items = [
            (key, _reordered(value, before.get(key), kept.get(key), keys[1:], order))
            if (key == keys[0] if keys else _ORDERED.isdisjoint(words(key)))
            else (key, value)
            for key, value in _items(data)
        ]
    return dict(items) if isinstance(data, dict) else [value for _, value in items]


def _items(data: Any) -> list[tuple[str, Any]]:
    return [*data.items()] if isinstance(data, dict) else [(str(i), v) for i, v in enumerate(data)]
