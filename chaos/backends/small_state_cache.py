"""Converting and comparing a small state once a run, as its trials mostly meet the same few."""

import marshal
from typing import Any

from chaos.backends.state_changes import changes_between
from chaos.core.trajectory import Change
from chaos.core.values import pickle_built_in, plain

_MOST_STATES = 256
_LONGEST_DUMP = 16_384


class SmallStates:
    """The views of a run's states by their marshal dumps, and the changes between those views.

    Equal dumps prove equal data of equal types. The cache turns itself off at the first state
    that holds an object, has a long dump or is one too many, since dumping would then not pay.
    """

    def __init__(self, *, is_on: bool = True) -> None:
        self._is_on = is_on
        # Nothing is ever removed, so the id of a view is never reused.
        self._views: dict[bytes, Any] = {}
        self._view_ids: set[int] = set()
        self._changes: dict[tuple[int, int], tuple[Change, ...]] = {}

    def view(self, state: Any) -> Any:
        """Return `plain(state)`, which must not be changed."""
        if not self._is_on:
            return plain(state)
        try:
            dump = marshal.dumps(state)
        except ValueError:  # It holds an object.
            self._is_on = False
            return plain(state)
        if dump in self._views:
            return self._views[dump]
        view = plain(state)
        has_room = len(dump) <= _LONGEST_DUMP and len(self._views) < _MOST_STATES
        # Marshal writes every kind of buffer as bytes, so it alone cannot vouch for the types.
        if has_room and pickle_built_in(state):
            view = self._views.setdefault(dump, view)  # Another thread may have been first.
            self._view_ids.add(id(view))
        else:
            self._is_on = False
        return view

    def changes(self, before: Any, after: Any) -> tuple[Change, ...]:
        """Return the changes between any two views."""
        pair = id(before), id(after)
        if (changes := self._changes.get(pair)) is None:
            changes = tuple(changes_between(before, after))
            if self._view_ids.issuperset(pair):
                self._changes[pair] = changes
        return changes
