"""Restores the application's lists, dicts and sets in place."""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass
from typing import Any

from chaos.core.library_records import is_record

CONTAINERS = (list, deque, dict, set)


class LiveContainer:
    """A container in `state=`.

    The application keeps references to it, and often to the containers and dataclasses inside it.
    So those that were there when the run began are refilled, and not replaced. One that a trial
    adds is never written to, as it may belong to something outside the state.
    """

    def __init__(self, container: Any) -> None:
        self._container = container
        self._first: dict[int, tuple[Any, Any]] = {}

    def snapshot(self) -> Any:
        return self._container

    @contextmanager
    def opened(self) -> Iterator[None]:
        waiting = [self._container]
        while waiting:
            if id(each := waiting.pop()) not in self._first and (
                each is self._container or _can_refill(each)
            ):
                members = _members(each)
                self._first[id(each)] = each, members
                waiting += members.values() if isinstance(members, dict) else members
        try:
            yield
        finally:
            self._first.clear()

    def reset(self) -> None:
        """Put each of the first objects back in its place. `restore` then sees to the rest."""
        for each, members in self._first.values():
            _set_members(each, members)

    def restore(self, saved: Any) -> None:
        """Take the contents of `saved`, which is used up."""
        if saved is self._container:
            raise TypeError(f"A {type(saved).__name__} in state= holds what cannot be copied.")
        free = self._first.keys() - {id(self._container)}
        homes: dict[int, tuple[Any, Any]] = {}  # Holding an object keeps its id from being reused.

        def moved(old: Any, present: Any) -> Any:
            if old is present or not _can_refill(old):
                return old
            if id(old) not in homes:
                home = present if id(present) in free and type(present) is type(old) else old
                free.discard(id(home))
                fill(home, old)
            return homes[id(old)][0]

        def fill(home: Any, old: Any) -> None:
            homes[id(old)] = home, old
            present, members = _members(home), _members(old)
            if isinstance(members, dict):
                members = {key: moved(value, present.get(key)) for key, value in members.items()}
            else:
                in_turn = iter(present)
                members = [moved(value, next(in_turn, None)) for value in members]
            _set_members(home, members)

        fill(self._container, saved)


def is_dict_of_containers(value: Any) -> bool:
    """Whether a `LiveContainer` of this dict would restore each of its values in place."""
    return isinstance(value, dict) and _can_refill(value) and all(map(_can_refill, value.values()))


def _can_refill(value: Any) -> bool:
    """A container of another class may be frozen, or do more than hold its members."""
    if (kind := type(value)) in (*CONTAINERS, defaultdict, OrderedDict, Counter):
        return True
    if not (is_dataclass(kind) and hasattr(value, "__dict__")) or is_record(kind):
        return False
    return not value.__dataclass_params__.frozen


def _members(holder: Any) -> Any:
    holder = holder if isinstance(holder, CONTAINERS) else vars(holder)
    return dict(holder) if isinstance(holder, dict) else list(holder)


def _set_members(holder: Any, members: Any) -> None:
    holder = holder if isinstance(holder, CONTAINERS) else vars(holder)
    holder.clear()
    holder.update(members) if isinstance(holder, dict | set) else holder.extend(members)
