"""Converting a large state to JSON data again and again, at the cost of only what has changed.

A *view* is `plain(state)`. Large containers are split into chunks of rows, and each chunk keeps its
rows' views beside evidence of what they were made from:

- For built-in data, the evidence is its pickle. That is equal for equal data in another world too,
  so the trials of a run share the views of whatever they leave unchanged.
- For models, dataclasses and ordinary objects, it is every reference that the chunk holds.
- Any other chunk has none, and is converted every time.

`==` is never asked, as it takes 1 for True and calls the user's own `__eq__`.
"""

import gc
import marshal
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from itertools import chain
from operator import attrgetter, is_
from typing import Any

from chaos.backends.small_state_cache import SmallStates
from chaos.core.equality import pickle_built_in
from chaos.core.object_layout import layout_of
from chaos.core.values import (
    IMMUTABLE,
    SCALARS,
    Converted,
    ObjectFields,
    group_by_type,
    plain,
    plain_keys,
    plain_part,
    unwrap,
)

_DICTS = frozenset({dict, defaultdict, OrderedDict, Counter})
_LISTS = frozenset({list, tuple, deque})
LARGE = 300
"""A container is split if it holds more values than this, at any depth."""
_CHUNKS = 64
_MOST_DUMPS = 4
_MOST_ROWS_TO_WEIGH = 200
_DEEPEST_SPLIT = 8
_DEEPEST_WATCH = 30


@contextmanager
def gc_paused() -> Iterator[None]:
    """Hold off the cycle collector while a large structure is built: it would find no garbage."""
    if not gc.isenabled():  # Whoever disabled it, perhaps another thread, will enable it again.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


class _Unwatchable(Exception):
    """Some object could change with no change to any reference that can be read."""


class _Cyclic(_Unwatchable):
    pass


class _References:
    """Every reference that some rows hold. If each is the same object as before, none changed."""

    def __init__(self, rows: list[Any]) -> None:
        self._rows = rows
        self._dicts: list[Any] = []
        self._lists: list[Any] = []
        self._objects: defaultdict[type, list[Any]] = defaultdict(list)
        level = rows
        for _ in range(_DEEPEST_WATCH):
            groups, level = group_by_type(level), []
            for kind, items in groups.items():
                level += self._add(kind, [*dict(zip(map(id, items), items, strict=True)).values()])
            if not level:
                break
        else:
            raise _Cyclic
        self._keys = [*chain.from_iterable(self._dicts)]
        if not all(map(_is_immutable, {*map(type, self._keys)})):
            raise _Unwatchable
        self._lengths = [*map(len, self._dicts), *map(len, self._lists)]
        self._held = [*self._values()]

    def are_unchanged(self, rows: list[Any]) -> bool:
        try:
            return (
                all(map(is_, rows, self._rows))
                and self._lengths == [*map(len, self._dicts), *map(len, self._lists)]
                and all(map(is_, self._values(), self._held))
                and all(map(is_, chain.from_iterable(self._dicts), self._keys))
            )
        except AttributeError:
            return False

    def _add(self, kind: Any, items: list[Any]) -> Iterator[Any]:
        """Start watching objects of one type, and return the values that they hold."""
        if kind in _DICTS:
            self._dicts += items
            return chain.from_iterable(map(dict.values, items))
        if kind in (list, set, deque):
            self._lists += items
            return chain.from_iterable(items)
        if kind is frozenset or (issubclass(kind, tuple) and kind.__iter__ is tuple.__iter__):
            return chain.from_iterable(items)
        if _is_immutable(kind):
            return iter(())
        if (layout := layout_of(kind)) is None:
            raise _Unwatchable
        self._objects[kind] += items
        return chain.from_iterable(map(attrgetter(name), items) for name in layout.attributes)

    def _values(self) -> Iterator[Any]:
        values: list[Iterator[Any]] = [
            chain.from_iterable(map(dict.values, self._dicts)),
            chain.from_iterable(self._lists),
        ]
        for kind, items in self._objects.items():
            layout = layout_of(kind)
            assert layout is not None
            values += [map(attrgetter(name), items) for name in ("__class__", *layout.attributes)]
        return chain.from_iterable(values)


def _is_immutable(kind: type) -> bool:
    if issubclass(kind, Enum):
        return all(type(member.value) in IMMUTABLE for member in kind.__members__.values())
    return kind in IMMUTABLE


@dataclass(frozen=True, slots=True)
class _Chunk:
    """Neighbouring rows of a container: their views, and the evidence that those still hold."""

    views: list[Any]
    pickled: bytes | None = None
    references: _References | None = None
    # Dumps of rows that gave `pickled`. Marshal is twice as quick, but equal data has many dumps,
    # as they depend on reference counts. So a match proves equality and a mismatch proves nothing.
    marshalled: deque[bytes] = field(default_factory=partial(deque, maxlen=_MOST_DUMPS))

    @property
    def is_built_in(self) -> bool:
        return self.pickled is not None


@dataclass(frozen=True, slots=True)
class Scan:
    """A large container as it was last seen. It never changes, so threads can share it.

    Attributes:
        views: The container's view, as the one row that it is in its parent.
        keys: The view's keys, or None for a list.
        parts: Its rows, in order.
        is_built_in: Whether it holds only what `pickle_built_in` accepts.
    """

    views: list[Any]
    keys: list[str] | None
    parts: "list[Scan | _Chunk]"
    is_built_in: bool


@dataclass(slots=True)
class _Scanner:
    """One pass over a state. It visits rows in the order that `plain` does."""

    converted: Converted = field(default_factory=dict)
    met_a_cycle: bool = False

    def scan(self, value: Any, members: Any, last: Scan | None, depth: int) -> Scan:
        self.converted[id(value)] = (value, "<cycle>")
        is_dict = isinstance(members, dict)
        key_types = {*map(type, members)} if is_dict else set()
        keys = ([*members] if key_types <= {str} else plain_keys(members)) if is_dict else None
        rows = [*members.values()] if is_dict else [*members]
        parts = self._parts(rows, keys, last, depth + 1)
        is_built_in = (
            type(value) in (dict, list, tuple)
            and key_types <= SCALARS
            and all(part.is_built_in for part in parts)
        )
        is_object = isinstance(members, ObjectFields) or bool(
            last and isinstance(last.views[0], ObjectFields)
        )
        if last and not is_object and keys == last.keys and _same_views(parts, last.parts):
            views = last.views
        else:
            view: Any = [*chain.from_iterable(part.views for part in parts)]
            if keys is not None:
                view = dict(zip(keys, view, strict=True))
            views = [members.with_items(view) if isinstance(members, ObjectFields) else view]
        self.converted[id(value)] = (value, views[0])
        return Scan(views, keys, parts, is_built_in)

    def _parts(
        self, rows: list[Any], keys: list[str] | None, last: Scan | None, depth: int
    ) -> list[Scan | _Chunk]:
        """Reuse each of the last scan's parts where it was, or where a change of length put it."""
        parts: list[Scan | _Chunk] = []
        old = last.parts if last else []
        growth = len(rows) - sum(len(part.views) for part in old)
        if growth > 0 and old and isinstance(old[-1], _Chunk):
            old = old[:-1]  # Appended rows join the last chunk, so that chunks do not multiply.
        shifts = [0, growth] if growth else [0]
        done = was_at = 0
        for part in old:
            size = len(part.views)
            for shift in shifts:
                at = was_at + shift
                if not done <= at <= len(rows) - size:
                    continue
                if isinstance(part, Scan):
                    assert last is not None
                    fits = not (keys and last.keys) or keys[at] == last.keys[was_at]
                else:
                    fits = _may_reuse(part, rows[at : at + size])
                if fits:
                    if done < at:
                        parts += self._split(rows[done:at], len(rows), depth)
                    parts.append(self._refresh(part, rows[at : at + size], depth))
                    done, shifts = at + size, shifts if shift == shifts[0] else shifts[::-1]
                    break
            was_at += size
        return [*parts, *self._split(rows[done:], len(rows), depth)]

    def _refresh(self, part: Scan | _Chunk, rows: list[Any], depth: int) -> Scan | _Chunk:
        if isinstance(part, Scan):
            return self._descend(rows[0], part, depth)
        if part.pickled or part.references:
            return part
        return _Chunk(plain_part(rows, self.converted, depth))

    def _descend(self, row: Any, last: Scan | None, depth: int) -> Scan | _Chunk:
        members = None if id(row) in self.converted else _members(row)
        if members is None:
            return self._chunk([row], depth)
        return self.scan(row, members, last, depth)

    def _split(self, rows: list[Any], total: int, depth: int) -> Iterator[Scan | _Chunk]:
        size = max(total // _CHUNKS, _CHUNKS // 8)
        weighs = total <= _MOST_ROWS_TO_WEIGH and depth < _DEEPEST_SPLIT
        large = [at for at, row in enumerate(rows) if _is_large(row)] if weighs else []
        start = 0
        for end in (*large, len(rows)):
            for at in range(start, end, size):
                yield self._chunk(rows[at : min(at + size, end)], depth)
            if end < len(rows):
                yield self._descend(rows[end], None, depth)
            start = end + 1

    def _chunk(self, rows: list[Any], depth: int) -> _Chunk:
        if not self.met_a_cycle:
            if pickled := pickle_built_in(rows):
                # Converting a copy leaves the reference counts, and so the dump, as they are.
                dump = marshal.dumps(rows)
                chunk = _Chunk(plain_part(marshal.loads(dump), {}, depth), pickled)
                chunk.marshalled.append(dump)
                return chunk
            try:
                references = _References(rows)
            except (_Unwatchable, AttributeError) as reason:
                # Each further attempt might go round the whole state many times.
                self.met_a_cycle = isinstance(reason, _Cyclic)
            else:
                return _Chunk(plain_part(rows, {}, depth), None, references)
        return _Chunk(plain_part(rows, self.converted, depth))


def _may_reuse(chunk: _Chunk, rows: list[Any]) -> bool:
    if chunk.pickled:
        return _equals_pickled(chunk, rows)
    return chunk.references is None or chunk.references.are_unchanged(rows)


def _equals_pickled(chunk: _Chunk, rows: list[Any]) -> bool:
    try:
        dump = marshal.dumps(rows)
    except ValueError:  # The rows now hold an object.
        return False
    if dump in chunk.marshalled.copy():  # Another thread may be adding one.
        return True
    if pickle_built_in(rows) != chunk.pickled:
        return False
    chunk.marshalled.appendleft(dump)
    return True


def _same_views(parts: list[Scan | _Chunk], others: list[Scan | _Chunk]) -> bool:
    return len(parts) == len(others) and all(
        one.views is other.views for one, other in zip(parts, others, strict=True)
    )


def _members(value: Any) -> Any:
    """Return the dict or sequence of a value's rows, or None if it cannot be split."""
    kind: Any = type(value)
    if kind in _DICTS or kind in _LISTS:
        return value
    fields = unwrap(value) if layout_of(kind) else None
    return fields if isinstance(fields, dict) else None


def _is_large(value: Any) -> bool:
    found = [value]
    for item in found:
        if type(item) not in SCALARS and (members := _members(item)) is not None:
            if len(found) + len(members) > LARGE:
                return True
            found += members.values() if isinstance(members, dict) else members
    return False


@dataclass(slots=True)
class ViewCache:
    """What the worlds of one run share. The first of them decides whether they count as large."""

    is_large: bool | None = None
    initial: Scan | None = None
    small: SmallStates = field(default_factory=SmallStates)
    # The latest large states of built-in data that were copied: each one's marshal dump and scan.
    copied: deque[tuple[bytes, Scan]] = field(default_factory=partial(deque, maxlen=_MOST_DUMPS))


class StateViewer:
    """Makes the views of one world. Views share their unchanged parts, and must not be changed."""

    __slots__ = ("_cache", "last")

    def __init__(self, cache: ViewCache) -> None:
        self._cache = cache
        self.last: Scan | None = None

    def view(self, state: Any) -> Any:
        cache = self._cache
        if cache.is_large is None:
            cache.is_large = _is_large(state)
        if not cache.is_large:
            return cache.small.view(state)
        if (members := _members(state)) is None:
            return plain(state)
        with gc_paused():
            scan = _Scanner().scan(state, members, self.last or cache.initial, 0)
        if self.last is None:
            cache.initial = scan
        self.last = scan
        return scan.views[0]

    def dump_and_view(self, state: Any) -> tuple[bytes | None, Any]:
        """Return a marshal dump that loads as a true copy, and the view.

        Both are None unless the state is known to hold only built-in data.
        """
        cache = self._cache
        if not cache.is_large:
            return cache.small.dump_and_view(state)
        if not (self.last and self.last.is_built_in):
            return None, None
        try:
            dump = marshal.dumps(state)
        except ValueError:  # A tool has stored an object since the last view.
            return None, None
        for known, scan in cache.copied.copy():  # Another thread may be adding one.
            if dump == known:
                self.last = scan
                return known, scan.views[0]
        view = self.view(state)
        if not self.last.is_built_in:  # Marshal also takes an array, and gives it back as bytes.
            return None, None
        cache.copied.appendleft((dump, self.last))
        return dump, view
