"""Converting and comparing a small state once a run, as its trials mostly meet the same few."""

import marshal
from typing import Any

from chaos.backends.state_changes import changes_between
from chaos.core.equality import pickle_built_in
from chaos.core.trajectory import Change
from chaos.core.values import plain

_MOST_STATES = 256
_LONGEST_DUMP = 16_384


class SmallStates:
    """The views of a run's latest states, and the changes between those views.

    Equal dumps prove equal data of equal types. Marshal is the quicker, but equal data has many
    marshal dumps, so a pickle is tried next. The cache turns itself off at the first state that
    holds an object or has a long dump, since dumping would then not pay.
    """

    def __init__(self, *, is_on: bool = True) -> None:
        self._is_on = is_on
        self._by_marshal: dict[bytes, Any] = {}
        self._by_pickle: dict[bytes, Any] = {}
        # Each entry holds its two views, so that their ids are not reused.
        self._changes: dict[tuple[int, int], tuple[Any, Any, tuple[Change, ...]]] = {}

    def view(self, state: Any) -> Any:
        """Return `plain(state)`, which must not be changed."""
        dump, view = self.dump_and_view(state)
        return view if dump else plain(state)

    def changes(self, before: Any, after: Any) -> tuple[Change, ...]:
        """Return the changes between any two views. Keep them only if the views are small."""
        pair = id(before), id(after)
        if known := self._changes.get(pair):
            return known[2]
        changes = tuple(changes_between(before, after))
        if self._is_on and self._by_marshal:
            _keep(self._changes, pair, (before, after, changes))
        return changes

    def dump_and_view(self, state: Any) -> tuple[bytes | None, Any]:
        """Return a marshal dump that loads as a true copy, and the view. Nones if it is off."""
        if not self._is_on:
            return None, None
        try:
            dump = marshal.dumps(state)
        except ValueError:  # It holds an object.
            self._is_on = False
            return None, None
        if (view := self._by_marshal.get(dump)) is None:
            # Marshal writes every kind of buffer as bytes, so it alone cannot vouch for the types.
            if len(dump) > _LONGEST_DUMP or not (pickled := pickle_built_in(state)):
                self._is_on = False
                return None, None
            if (view := self._by_pickle.get(pickled)) is None:
                _keep(self._by_pickle, pickled, view := plain(state))
            _keep(self._by_marshal, dump, view)
        return dump, view


def _keep(cache: dict[Any, Any], key: object, value: object) -> None:
    if len(cache) >= _MOST_STATES:
        cache.clear()
    cache[key] = value
