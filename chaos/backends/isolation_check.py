"""Refusing state that is shared between trials: one's writes could satisfy the next one's goal."""

import threading
from collections import deque
from collections.abc import Iterable
from operator import is_
from typing import Any

from chaos.backends.state_json_cache import gc_paused
from chaos.core.values import plain
from chaos.core.world import World
from chaos.core.world_copy import check_copyable, is_mutable_data, reachable_objects


class IsolationCheck:
    """Finds the data that a run's worlds share, through their class or through a module.

    Data that `setup()` takes from a module shows as objects that the first two worlds both hold.
    """

    def __init__(self, kind: type[World]) -> None:
        self._kind = kind
        names = (name for name in dir(kind) if not name.startswith(("__", "_chaos_", "_abc_")))
        self.class_data = tuple(n for n in names if is_mutable_data(getattr(kind, n, None)))
        self._lock = threading.Lock()
        self._worlds = 0
        # An attribute's name, objects below it that may be shared, and a shallow copy of each.
        self._first_world: list[tuple[str, list[Any], list[Any]]] = []
        self._shared: list[tuple[str, Any, Any]] = []

    def add(self, world: World) -> None:
        """Take note of a world that has just been set up."""
        if self._worlds > 2:
            return
        with self._lock, gc_paused():
            self._worlds += 1
            if self._worlds > 2 or (self._worlds == 2 and not self._first_world):
                return
            groups = reachable_objects(world)
            mutable = [
                (name, items)
                for name, items, private in groups
                if not private and is_mutable_data(items[0])
            ]
            if self._worlds == 1:
                check_copyable(world, groups)
                self._first_world = [(n, items, _shallow_copies(items)) for n, items in mutable]
                return
            held: set[int] = set()
            for _, items in mutable:
                held.update(map(id, items))
            self._shared = [
                (name, item, before)
                for name, items, copies in self._first_world
                if not held.isdisjoint(map(id, items))
                for item, before in zip(items, copies, strict=True)
                if id(item) in held
            ]
            self._first_world = []

    def check(self, world: World) -> None:
        """Raise TypeError if any trial so far has changed shared data."""
        for name, item, before in self._shared:
            old, new = _references(before), _references(_shallow_copies([item])[0])
            if len(old) != len(new) or not all(map(is_, old, new)):
                raise TypeError(
                    f"{type(world).__name__}.{name} holds data that every trial shares, and a "
                    "trial has changed it. Give each its own in setup(), with copy.deepcopy."
                )

    def class_state(self) -> dict[str, Any]:
        return {name: plain(getattr(self._kind, name)) for name in self.class_data}

    def check_class_state(self, before: dict[str, Any]) -> None:
        for name, value in self.class_state().items():
            if value != before[name]:
                raise TypeError(
                    f"A tool changed {self._kind.__name__}.{name}, which belongs to the class, so "
                    f"every trial would share it. Make it in setup(), as self.{name} = ..."
                )


def _shallow_copies(items: list[Any]) -> list[Any]:
    """Return a dict or a list of what each object holds. All the objects are of one type."""
    if isinstance(items[0], dict):
        return [*map(dict, items)]
    if isinstance(items[0], list | tuple | set | deque | bytearray):
        return [*map(list, items)]
    return [*map(dict, map(vars, items))]


def _references(copy: Iterable[Any]) -> list[Any]:
    return [*copy, *copy.values()] if isinstance(copy, dict) else [*copy]
