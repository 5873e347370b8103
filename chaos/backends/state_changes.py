"""What a write did to each attribute of the world, from the state before and after it."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from chaos.core.timestamps import is_stamp
from chaos.core.trajectory import Change, Nature

_ABSENT = object()
# A service's own notes on the calls that it has served.
_BOOKKEEPING = re.compile(r"idempotency|(^|[_.])leases?$")
_BY_WEIGHT = (Nature.ADDED, Nature.MOVED, Nature.OTHER, Nature.INCIDENTAL)


def changes_between(before: Any, after: Any) -> list[Change]:
    """Both states are JSON data. One that is not a dict is a single attribute, named "state"."""
    if not (isinstance(before, dict) and isinstance(after, dict)):
        before, after = {"state": before}, {"state": after}
    return [_change(name, old, new) for name, old, new in _differing(before, after)]


def _change(name: str, old: Any, new: Any) -> Change:
    if _BOOKKEEPING.search(name):
        return _whole_change(name, Nature.INCIDENTAL)
    nature = min(_natures(name, old, new), key=_BY_WEIGHT.index, default=Nature.OTHER)
    if not (tables := _changed_tables(old, new)):
        return _whole_change(name, nature)
    changes = [_change(f"{name}.{key}", was, now) for key, was, now in tables]
    parts = tuple(part for change in changes for part in change.parts or (change,))
    return Change("state", name, nature=nature, parts=parts)


@lru_cache(maxsize=1024)
def _whole_change(name: str, nature: Nature) -> Change:
    return Change("state", name, nature=nature)


def _changed_tables(old: Any, new: Any) -> list[tuple[str, Any, Any]]:
    """The changed members of a fixed group of tables, such as a tuple of lists. Else none.

    Tables are told from the rows of one table by their growing or shrinking.
    """
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = ({str(at): item for at, item in enumerate(side)} for side in (old, new))
    if not (isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys()):
        return []
    changed = list(_differing(old, new))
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
        cells = [(was, now) for was, now in zip(old, new, strict=True) if was != now]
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
    """Whether a text gained the very words that it already ended with."""
    if not (isinstance(old, str) and isinstance(new, str) and new.startswith(old)):
        return False
    added = new[len(old) :].strip()
    return bool(added) and old.rstrip().endswith(added)


def _differing(old: dict[str, Any], new: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    for key in {**old, **new}:
        was, now = old.get(key, _ABSENT), new.get(key, _ABSENT)
        if was != now:
            yield key, was, now
