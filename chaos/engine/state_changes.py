"""What a write did to each attribute of the world, from the state before and after it."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from chaos.core.stamps import is_stamp
from chaos.core.trajectory import Change, Nature

_ABSENT = object()
_BY_WEIGHT = (Nature.ADDED, Nature.MOVED, Nature.OTHER, Nature.INCIDENTAL)


def changes_between(before: Any, after: Any) -> list[Change]:
    """Both states are JSON data. One that is not a dict is a single attribute, named "state"."""
    if not (isinstance(before, dict) and isinstance(after, dict)):
        before, after = {"state": before}, {"state": after}
    return [_change(name, _nature(name, old, new)) for name, old, new in _differing(before, after)]


@lru_cache(maxsize=1024)
def _change(name: str, nature: Nature) -> Change:
    return Change("state", name, nature=nature)


def _nature(name: str, old: Any, new: Any) -> Nature:
    if "idempotency" in name:  # A service's own note of the keys that it has seen.
        return Nature.INCIDENTAL
    return min(_natures(name, old, new), key=_BY_WEIGHT.index, default=Nature.OTHER)


def _natures(name: str, old: Any, new: Any) -> Iterator[Nature]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key, was, now in _differing(old, new):
            yield from _natures(key, was, now)
    elif isinstance(old, list) and isinstance(new, list):
        if len(new) != len(old):
            yield Nature.ADDED if len(new) > len(old) else Nature.OTHER
            return
        for was, now in zip(old, new, strict=True):
            if was != now:
                yield from _natures(name, was, now)
    elif is_stamp(name, new):
        # A new entry that holds only a time, such as a lease, is neither a record nor a mere stamp.
        yield Nature.OTHER if old is _ABSENT else Nature.INCIDENTAL
    elif old is _ABSENT or _appended_again(old, new):
        yield Nature.ADDED
    else:
        yield Nature.MOVED if {type(old), type(new)} <= {int, float} else Nature.OTHER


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
