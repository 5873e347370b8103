"""The `same_as_twin` goal: comparing two final states that each have their own ids and times."""

import fnmatch
import itertools
import json
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from chaos.core import validation
from chaos.core.calls import PendingStep
from chaos.core.equality import canonical, identical, same
from chaos.core.redaction import is_shown, redact
from chaos.core.timestamp_detection import TIME, epoch_seconds
from chaos.core.tool import NOT_PART_OF_THE_OPERATION
from chaos.core.trajectory import Step, Trajectory
from chaos.core.values import Opaque, holds_opaque, leaves, plain
from chaos.core.write_order import in_twins_order

ABSENT: Any = object()
Path = tuple[str | int, ...]

_TOKEN = re.compile(rf"({TIME}|[A-Za-z0-9]+(?:[_-][A-Za-z0-9]+)*)")
_GENERATED = re.compile(r"[A-Za-z]+[_-]([\w-]*\d[\w-]*|[a-f]{8,})|(?=.*\d)(?=.*[A-Za-z])[\w-]{6,}")
_OWN_ID = re.compile(r"(?i)_?(id|uuid|guid|pk)")
_ID_NAME = re.compile(r"(?i:(^|_)(ids?|uuid|guid|pk|ref|reference|token))$|[a-z]Ids?$")
_CLOCK_SLACK = 2.0
_MOST_FIELDS = 40
_CONTAINERS = (dict, list)


class RecordedCall(NamedTuple):
    args: Any
    reply: Any
    writes: bool
    changed_state: bool
    true_reply: Any = ABSENT
    """Given for a faulted read, whose `reply` may hold values that the world never made."""


class ValuePair(NamedTuple):
    """A value in the trial's state, and the one at the same place in the twin's."""

    path: Path
    ours: Any
    theirs: Any


class _ExistingTokens:
    """The tokens of JSON data, as `_tokens` gives them, found only when they are asked for."""

    def __init__(self, data: Any) -> None:
        self._data = data
        self._answers: dict[str, bool] = {}

    def __contains__(self, token: str) -> bool:
        if token not in self._answers:
            self._answers[token] = (
                token in self._by_key
                or token in self._texts
                or any(token in _TOKEN.findall(text) for text in self._texts if token in text)
                or self._has_number(token)
            )
        return self._answers[token]

    def mentions(self, key: str, token: str) -> bool:
        """Whether a token is in any value under a key."""
        values = (str(value) for value in self._by_key.get(key, ()))
        return any(token in _TOKEN.findall(value) for value in values if token in value)

    def _has_number(self, token: str) -> bool:
        try:
            number = json.loads(token)
        except (ValueError, RecursionError):
            return False
        return type(number) in (int, float) and any(
            _may_be_id_or_time(key, number) and token in map(str, values)
            for key, values in self._by_key.items()
            if number in values
        )

    @cached_property
    def _texts(self) -> set[str]:
        values = set(itertools.chain.from_iterable(self._by_key.values()))
        return {value for value in values if isinstance(value, str)}

    @cached_property
    def _by_key(self) -> dict[str, list[Any]]:
        """Every key, with the scalars that have it as their nearest key."""
        found: defaultdict[str, list[Any]] = defaultdict(list)
        containers = [("", self._data)]
        for outer, data in containers:
            found.setdefault(outer, [])
            pairs = zip(itertools.repeat(outer), data) if type(data) is list else data.items()
            for pair in pairs:
                if type(pair[1]) is str or not isinstance(pair[1], _CONTAINERS):
                    found[pair[0]].append(pair[1])
                else:
                    containers.append(pair)
        return dict(found)


class StateMatcher:
    """Finds where two states differ, letting a generated id or time stand for the twin's own.

    Args:
        task: What both agents were asked. No value in it counts as generated.
        first_state: The state that both began with. No value in it counts as generated.
        ours: The trial's calls. A value that the agent sent before any reply gave it counts as
            chosen by the agent, and must match exactly.
        theirs: The twin's calls.
        seconds: How long the two took together, which is how far apart their times may be.
        reordered: Whether the trial's records were put in the twin's order. Its ids may be lower.
    """

    def __init__(
        self,
        task: str,
        first_state: Any,
        ours: Sequence[RecordedCall],
        theirs: Sequence[RecordedCall],
        seconds: float,
        *,
        reordered: bool = False,
    ) -> None:
        self._reordered = reordered
        self._first_state = first_state
        looked_up = [
            plain(call.reply)
            for calls in (ours, theirs)
            for call in itertools.takewhile(lambda call: not call.writes, calls)
        ]
        self._existing = _ExistingTokens([task, first_state, looked_up])
        self._passed_on = _sent_unprompted(ours, only_writes_tell=True)
        self._calls = len(ours)
        self._chosen = _sent_unprompted(ours), _sent_unprompted(theirs)
        self._seconds = seconds + _CLOCK_SLACK
        self._roles: dict[str, dict[Path, str]] = {}
        """The trial's id for each of the twin's, by the scope in which that is unique."""
        made = ([_id_in(c.reply) for c in calls if c.changed_state] for calls in (ours, theirs))
        self._replied_ids = list(zip(*made, strict=False))

    def first_difference(self, ours: Any, theirs: Any) -> ValuePair | None:
        self._roles = {}
        pairs = list(self._pair_up(ours, theirs, self._first_state, ()))
        for pair in sorted(pairs, key=lambda pair: not _OWN_ID.fullmatch(_name(pair.path))):
            self._learn_roles(pair)
        return next((pair for pair in pairs if not self._matches(pair)), None)

    def renumbered(self) -> set[tuple[Path, str]]:
        """Return the twin's numeric ids that differ in the trial and that older data may hold."""
        return {
            (scope, theirs)
            for theirs, roles in self._roles.items()
            for scope, ours in roles.items()
            if scope and ours != theirs and self._existing.mentions(str(scope[-1]), theirs)
        }

    def _pair_up(self, ours: Any, theirs: Any, first: Any, path: Path) -> Iterator[ValuePair]:
        """Yield each value with the twin's at the same place. `first` is the initial value."""
        if isinstance(ours, dict) and isinstance(theirs, dict):
            first = first if isinstance(first, dict) else {}
            new = [
                [key for key in side if key not in first and self._is_generated_key(key, place)]
                for place, side in enumerate((ours, theirs))
            ]
            for our_key, their_key in zip(*new, strict=False):  # New records, in order of making.
                yield ValuePair((*path, "id"), our_key, their_key)
                yield from self._pair_up(ours[our_key], theirs[their_key], None, (*path, our_key))
            paired = [set(keys[: min(map(len, new))]) for keys in new]
            ours = {key: value for key, value in ours.items() if key not in paired[0]}
            theirs = {key: value for key, value in theirs.items() if key not in paired[1]}
            for key in {**theirs, **ours}:
                both = ours.get(key, ABSENT), theirs.get(key, ABSENT)
                yield from self._pair_up(*both, first.get(key), (*path, key))
        elif isinstance(ours, list) and isinstance(theirs, list):
            for at, both in enumerate(itertools.zip_longest(ours, theirs, fillvalue=ABSENT)):
                if both != (None, None):
                    yield from self._pair_up(*both, _item(first, at), (*path, at))
        elif ours is ABSENT or theirs is ABSENT:
            below, value = next(leaves(theirs if ours is ABSENT else ours, path))
            yield ValuePair(below, *((ours, value) if ours is ABSENT else (value, theirs)))
        else:
            yield ValuePair(path, ours, theirs)

    def _is_generated_key(self, key: str, side: int) -> bool:
        if key.isdecimal():
            return key not in self._chosen[side]
        return any(_GENERATED.fullmatch(t) and self._is_new(t, side) for t in _TOKEN.findall(key))

    def _is_new(self, token: str, side: int) -> bool:
        return token not in self._existing and token not in self._chosen[side]

    def _learn_roles(self, pair: ValuePair) -> None:
        """Record which of the trial's ids plays the role of which of the twin's."""
        name, ours, theirs = _name(pair.path), pair.ours, pair.theirs
        if type(ours) is not type(theirs) or type(ours) not in (str, int):
            return
        whole = str(ours), str(theirs)
        if whole[0].isdecimal() and whole[1].isdecimal():
            # A small number may be another table's id too, or a quantity.
            own = _OWN_ID.fullmatch(name) and whole[0] not in self._chosen[0]
            named = (ours, theirs) in self._replied_ids or (
                _ID_NAME.search(name) and not self._numbers_for(whole[1])
            )
            own = own or self._is_row_id(pair)
            found = [whole] if own or (named and self._are_new(*whole)) else []
        elif _ID_NAME.search(name) and len(_TOKEN.findall(whole[0])) == 1:
            found = [whole] if self._are_new(*whole) else []
        else:
            tokens = zip(*map(_TOKEN.findall, whole), strict=False)
            found = [
                each
                for each in tokens
                if all(map(_GENERATED.fullmatch, each))
                and self._are_new(*each)
                and not re.fullmatch(TIME, each[0])
            ]
        for our_id, their_id in found:
            # An id that the agent looked up, such as a product's, gets a role only in its record.
            if our_id in self._passed_on and not _OWN_ID.fullmatch(name):
                continue
            if _prefix(our_id) != _prefix(their_id):
                continue
            self._roles.setdefault(their_id, {}).setdefault(_scope(pair.path, their_id), our_id)

    def _is_row_id(self, pair: ValuePair) -> bool:
        """Whether the pair are rows' first cells, with the trial's a little above the twin's."""
        in_row = len(pair.path) > 1 and isinstance(pair.path[-2], int) and pair.path[-1] == 0
        gap = pair.ours - pair.theirs if in_row and type(pair.ours) is int else 0
        return 0 < (abs(gap) if self._reordered else gap) < self._calls

    def _are_new(self, ours: str, theirs: str) -> bool:
        return self._is_new(ours, 0) and self._is_new(theirs, 1)

    def _matches(self, pair: ValuePair) -> bool:
        name, ours, theirs = _name(pair.path), pair.ours, pair.theirs
        if type(ours) is not type(theirs):
            return False
        if isinstance(ours, str):
            parts = _TOKEN.split(ours), _TOKEN.split(theirs)
            return len(parts[0]) == len(parts[1]) and all(
                self._same_token(pair.path, *each) for each in zip(*parts, strict=True)
            )
        refers = _ID_NAME.search(name) or isinstance(pair.path[-1] if pair.path else "", int)
        if type(ours) is int and refers and self._same_token(pair.path, str(ours), str(theirs)):
            return True
        if type(ours) is int and _ID_NAME.search(name):
            return False
        return canonical(ours) == canonical(theirs) or self._same_time(name, ours, theirs)

    def _same_token(self, path: Path, ours: str, theirs: str) -> bool:
        if own := self._roles.get(theirs, {}).get(_scope(path, theirs)):
            return own == ours
        if not theirs.isdecimal():
            return ours == theirs or self._same_time("", ours, theirs)
        # It may refer to a record of any table, or be no id at all.
        roles = self._numbers_for(theirs)
        refers = _ID_NAME.search(_name(path)) and theirs not in self._existing
        return ours in roles or (ours == theirs and not (roles and refers))

    def _numbers_for(self, theirs: str) -> set[str]:
        """Return the trial's ids for one of the twin's numbers, in any table."""
        return set(self._roles.get(theirs, {}).values())

    def _same_time(self, name: str, ours: Any, theirs: Any) -> bool:
        """Whether both are readings of a world's clock, or the same distance from one."""
        one, other = epoch_seconds(name, ours), epoch_seconds(name, theirs)
        if one is None or other is None or not self._are_new(str(ours), str(theirs)):
            return False
        # A twin may have been run long ago, so the real clock's present matches any past.
        now = time.time()
        present = (now, now + time.localtime(now).tm_gmtoff)
        is_now = other <= one and any(abs(one - each) <= self._seconds for each in present)
        return is_now or abs(one - other) <= self._seconds


def _recorded(step: Step) -> RecordedCall:
    true_reply = step.true if step.faults and not step.writes else ABSENT
    return RecordedCall(step.args, step.told, step.writes, bool(step.changes), true_reply)


def _sent_unprompted(calls: Iterable[RecordedCall], *, only_writes_tell: bool = False) -> set[str]:
    """Return the values that an agent sent before any reply had given them to it."""
    chosen: set[str] = set()
    told: set[str] = set()
    for args, reply, writes, _, true_reply in calls:
        sent = {k: v for k, v in plain(args).items() if k not in NOT_PART_OF_THE_OPERATION}
        chosen.update(set(_tokens(sent, any_number=True)) - told)
        if writes or not only_writes_tell:
            heard = set(_tokens(plain(reply), any_number=True))
            if true_reply is not ABSENT:
                heard.intersection_update(_tokens(plain(true_reply), any_number=True))
            told |= heard
    return chosen


def _tokens(data: Any, *, any_number: bool = False) -> Iterator[str]:
    """Yield the words in JSON data, and the numbers that may be ids or times."""
    for path, value in leaves(data):
        yield from (key for key in path if isinstance(key, str))
        if isinstance(value, str):
            yield value
            yield from _TOKEN.findall(value)
        elif type(value) in (int, float) and (any_number or _may_be_id_or_time(_name(path), value)):
            yield str(value)


def _may_be_id_or_time(name: str, number: float) -> bool:
    return bool(_ID_NAME.search(name) or epoch_seconds(name, number))


def _prefix(token: str) -> str:
    """Return an id's prefix, such as "ch" in ch_9a16. Hexadecimal digits are not one."""
    found = re.match(r"(?![0-9a-fA-F]{8}-)([A-Za-z]+)[_-]", token)
    return found[1] if found else ""


def _id_in(reply: Any) -> Any:
    data = plain(reply)
    if not isinstance(data, dict):
        return data
    return next((value for key, value in data.items() if _ID_NAME.search(key)), None)


def _scope(path: Path, token: str) -> Path:
    """Numbers are ids only within their own attribute and field. Other ids are unique."""
    return (*path[:1], _name(path)) if token.isdecimal() else ()


def _name(path: Path) -> str:
    return next((key for key in reversed(path) if isinstance(key, str)), "")


def _item(items: Any, at: int) -> Any:
    return items[at] if isinstance(items, list) and at < len(items) else ABSENT


class TrialHistory(NamedTuple):
    """How a trial came to its final state."""

    task: str
    first_state: Any
    steps: Sequence[PendingStep]
    seconds: float


_Matters = Callable[[Path, Any], bool]


def _nothing_matters(path: Path, data: Any) -> bool:
    return False


def _mentions(ids: set[tuple[Path, str]]) -> _Matters:
    """Return a test of whether data may hold one of these numbers within its scope."""
    attributes = {scope[:-1] for scope, _ in ids}
    names = {str(scope[-1]) for scope, _ in ids}
    numbers = "|".join(re.escape(json.dumps(number)[1:-1]) for _, number in ids)
    mention = re.compile(rf"(?:{numbers})(?![0-9])")

    def matters(path: Path, data: Any) -> bool:
        if path[:1] not in attributes:
            return False
        if isinstance(data, dict | list) and len(data) > _MOST_FIELDS:
            return True  # A table, whose rows will be tested one by one.
        text = json.dumps(data)
        named = _name(path) in names or any(json.dumps(name) in text for name in names)
        return named and mention.search(text) is not None

    return matters


@dataclass(frozen=True)
class SameAsTwin:
    """The goal that `same_as_twin` returns."""

    ignore: tuple[str, ...]

    def __call__(self, world: Any, answer: Any) -> bool:
        raise TypeError("same_as_twin(...) must be the goal itself, and not be called by one.")

    def _difference(self, state: Any, twin: Trajectory, history: TrialHistory) -> str:
        """Describe the first place at which the states differ, or return "" if there is none."""
        for path, value in leaves(self._kept(state, ())) if holds_opaque(state) else ():
            if isinstance(value, Opaque):
                raise TypeError(
                    f"same_as_twin cannot see into the {value} at {'.'.join(map(str, path))!r}. "
                    "Make the snapshot plain data, or name it in ignore=."
                )
        steps = [step.freeze() for step in history.steps]
        found = self._first_difference(state, steps, twin, history)
        if found is None or any(
            self._first_difference(*ordered, twin, history, reordered=True) is None
            for ordered in in_twins_order(history.task, history.first_state, state, steps, twin)
        ):
            return ""
        place = ".".join(map(str, found.path)) or "the state"
        if not (is_shown(state, found.path) and is_shown(twin.judgement.state, found.path)):
            return f"At the end, {place} differs from the twin's."
        one, other = (
            "absent" if value is ABSENT else redact(canonical(value))
            for value in (found.ours, found.theirs)
        )
        return f"At the end, {place} is {one:.80} and the twin's is {other:.80}."

    def _first_difference(
        self,
        state: Any,
        steps: Sequence[Step],
        twin: Trajectory,
        history: TrialHistory,
        *,
        reordered: bool = False,
    ) -> ValuePair | None:
        matcher = StateMatcher(
            history.task,
            history.first_state,
            [_recorded(step) for step in steps],
            [_recorded(step) for step in twin.steps],
            history.seconds + twin.ending.moment.clock + twin.ending.moment.wall,
            reordered=reordered,
        )
        states = state, twin.judgement.state, history.first_state
        found = matcher.first_difference(*self._compared(*states, (), _nothing_matters))
        if renumbered := matcher.renumbered():
            # A record that neither changed may hold such a number as its own id.
            found = matcher.first_difference(*self._compared(*states, (), _mentions(renumbered)))
        return found

    def _idle(self, twin: Trajectory, history: TrialHistory) -> bool:
        """Whether the twin changed nothing that this goal compares."""
        first = history.first_state
        return same(*self._compared(twin.judgement.state, first, first, (), _nothing_matters))

    def _compared(
        self, ours: Any, theirs: Any, first: Any, path: Path, matters: _Matters
    ) -> tuple[Any, Any]:
        """Return both states without the ignored keys, and without the parts that neither changed.

        Such a part is kept only if it `matters`. In a list, None takes its place.
        """
        if isinstance(ours, dict) and isinstance(theirs, dict) and isinstance(first, dict):
            shared: Iterable[Any] = ours.keys() & theirs.keys() & first.keys()
        elif isinstance(ours, list) and isinstance(theirs, list) and isinstance(first, list):
            shared = range(min(len(ours), len(theirs), len(first)))
        else:
            return self._kept(ours, path), self._kept(theirs, path)
        unchanged, pairs = set(), {}
        for key in shared:
            one, other, before = ours[key], theirs[key], first[key]
            if identical(one, other) and identical(one, before) and not matters((*path, key), one):
                unchanged.add(key)
            else:
                pairs[key] = self._compared(one, other, before, (*path, key), matters)

        def trim(data: Any, side: int) -> Any:
            def value(key: Any) -> Any:
                return pairs[key][side] if key in pairs else self._kept(data[key], (*path, key))

            if isinstance(data, list):
                return [None if at in unchanged else value(at) for at in range(len(data))]
            keys = (key for key in data if key not in unchanged)
            return {key: value(key) for key in keys if not self._ignores((*path, key))}

        return trim(ours, 0), trim(theirs, 1)

    def _kept(self, data: Any, path: Path) -> Any:
        """Return data without the ignored keys."""
        if not self.ignore:
            return data
        if isinstance(data, list):
            return [self._kept(item, path) for item in data]
        if not isinstance(data, dict):
            return data
        kept = (key for key in data if not self._ignores((*path, key)))
        return {key: self._kept(data[key], (*path, key)) for key in kept}

    def _ignores(self, path: Path) -> bool:
        keys = [key for key in path if isinstance(key, str)]
        endings = (name.split(".") for name in self.ignore)
        return any(
            len(each) <= len(keys) and all(map(fnmatch.fnmatchcase, keys[-len(each) :], each))
            for each in endings
        )


def same_as_twin(*, ignore: str | Sequence[str] = ()) -> SameAsTwin:
    """A goal that holds if the final state equals the clean twin's.

    Ids and times that the world made are matched by their role, also inside text.

    Args:
        ignore: Keys at any depth, dotted paths or globs to leave out, such as a request log.
    """
    return SameAsTwin(validation.texts("ignore", ignore))
