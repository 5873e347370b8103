"""The two ways in which a faulted write could have gone, as two snapshots.

Later writes cannot be repeated on them. Nor are they merged in, as `restore=` may refuse a state
that `snapshot=` never gave. So a read is repeated on both, and the views say if that still matters.
"""

from dataclasses import dataclass
from typing import Any

from chaos.backends.likeness import masked
from chaos.backends.twin_writes import KeptState


@dataclass(slots=True)
class Fork:
    """Both outcomes of one write.

    Attributes:
        actual: The state that the write left.
        other: The state had it gone the other way.
        live: The trial's own view just after the write. `actual` may be the twin's likeness of it.
        mixed: Whether one state is the trial's and one the twin's, with other ids and times.
    """

    actual: KeptState
    other: KeptState
    live: Any
    mixed: bool = False

    def still_differs(self, view: Any) -> bool | None:
        """Whether the difference has outlasted the writes since. None if that cannot be told."""
        if view == self.live:
            return True
        views = self.actual.view, self.other.view, view
        exact = not self.mixed and self.actual.view == self.live
        return _outlasts(*(views if exact else map(masked, views)))


def _outlasts(actual: Any, other: Any, now: Any) -> bool | None:
    if actual == other:
        return False
    if now == actual:
        return True
    kinds = {type(actual), type(other), type(now)}
    if kinds == {dict}:
        parts = [_outlasts(actual.get(k), other.get(k), now.get(k)) for k in {**actual, **other}]
    elif kinds == {list} and len(actual) == len(other) <= len(now):
        parts = list(map(_outlasts, actual, other, now))
    elif now == other:
        return False
    elif kinds == {list} and now[: len(actual)] == actual:
        return True
    else:  # A later write replaces a text, but may only have added to a number or a collection.
        return False if isinstance(now, str | bool) else None
    return True if True in parts else None if None in parts else False
