"""Classifying what a write did to each attribute, from the state before and after it."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import compress, count
from operator import is_not
from typing import Any

from chaos.core.timestamp_detection import is_stamp
from chaos.core.trajectory import Change, Nature

_ABSENT = object()
# Attributes in which a service only keeps track of the calls that it has served.
_BOOKKEEPING = re.compile(r"idempotency|(^|[_.])leases?$")
_FEW = 16
_BY_WEIGHT = (Nature.ADDED, Nature.MOVED, Nature.OTHER, Nature.INCIDENTAL)


def changes_between(before: Any, after: Any) -> list[Change]:
    """Compare two views. One that is not a dict counts as a single attribute, named "state"."""
    if not (isinstance(before, dict) and isinstance(after, dict)):
        before, after = {"state": before}, {"state": after}
    if before is after:
        return []
    return [_change(name, old, new) for name, old, new in _differing(before, after)]


def _change(name: str, old: Any, new: Any) -> Change:
    if _is_bookkeeping(name):
        return _whole_change(name, Nature.INCIDENTAL)
    if type(old) is list and type(new) is list and len(new) > len(old):
        return _whole_change(name, Nature.ADDED)
    nature = min(_natures(name, old, new), key=_BY_WEIGHT.index, default=Nature.OTHER)
    if not (tables := _changed_tables(old, new)):
        return _whole_change(name, nature)
    changes = [_change(f"{name}.{key}", was, now) for key, was, now in tables]
    parts = tuple(part for change in changes for part in change.parts or (change,))
    return Change("state", name, nature=nature, parts=parts)


@lru_cache(maxsize=1024)
def _is_bookkeeping(name: str) -> bool:
    return _BOOKKEEPING.search(name) is not None


@lru_cache(maxsize=1024)
def _whole_change(name: str, nature: Nature) -> Change:
    return Change("state", name, nature=nature)


def _changed_tables(old: Any, new: Any) -> list[tuple[str, Any, Any]]:
    """Return the changed members of a fixed group of tables, such as a tuple of lists.

    The members count as tables, and not as the rows of one, if any has grown or shrunk.
    """
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        changed = [(str(at), old[at], new[at]) for at in _differing_positions(old, new)]
    elif isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        changed = _differing(old, new)
    else:
        return []
    if not all(isinstance(side, dict | list) for _, *sides in changed for side in sides):
        return []
    grew = any(len(was) != len(now) or _changed_tables(was, now) for _, was, now in changed)
    return changed if grew else []


def _natures(name: str, old: Any, new: Any) -> Iterator[Nature]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key, was, now in _differing(old, new):
            yield from _natures(key, was, now)
    elif isinstance(old, list) and isinstance(new, list):
        if len(new) != len(old):
            yield Nature.ADDED if len(new) > len(old) else Nature.OTHER
            return
        cells = [(old[at], new[at]) for at in _differing_positions(old, new)]
        # A row's cells have no names. One that counts up beside a new text may be its version.
        if any(isinstance(now, str) and not is_stamp("", now) for _, now in cells):
            cells = [(was, now) for was, now in cells if not (type(was) is int and now == was + 1)]
        for was, now in cells:
            yield from _natures(name, was, now)
    elif old is _ABSENT or _appended_again(old, new):
        yield Nature.ADDED
    elif is_stamp(name, new):
        yield Nature.INCIDENTAL
    else:
        is_number = type(new) in (int, float) and (old is None or type(old) in (int, float))
        yield Nature.MOVED if is_number else Nature.OTHER


def _appended_again(old: Any, new: Any) -> bool:
    """Whether a text was extended by the same words that it already ended with."""
    if not (isinstance(old, str) and isinstance(new, str) and new.startswith(old)):
        return False
    added = new[len(old) :].strip()
    return bool(added) and old.rstrip().endswith(added)


def _differing(old: dict[str, Any], new: dict[str, Any]) -> list[tuple[str, Any, Any]]:
    # Views share their unchanged rows, so in a table most can be passed over by identity.
    keys: Iterable[str]
    if len(old) > _FEW and [*old] == [*new]:
        keys = compress(old, map(is_not, old.values(), new.values()))
    else:
        keys = {**old, **new}
    return [
        (key, was, now)
        for key in keys
        if (was := old.get(key, _ABSENT)) is not (now := new.get(key, _ABSENT)) and was != now
    ]


def _differing_positions(old: list[Any], new: list[Any]) -> list[int]:
    return [at for at in compress(count(), map(is_not, old, new)) if old[at] != new[at]]
