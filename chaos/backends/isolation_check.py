"""Refusing state that trials would share. A twin's work would meet the next trial's goal for it."""

import threading
from typing import Any

from chaos.core.values import plain
from chaos.core.world import World
from chaos.core.world_state import check_attributes, is_data, mutables, parts


class IsolationCheck:
    """Over one run. What `setup()` takes from a module shows as objects that two worlds hold."""

    def __init__(self, kind: type[World]) -> None:
        self._kind = kind
        names = (name for name in dir(kind) if not name.startswith(("__", "_chaos_", "_abc_")))
        self.class_data = tuple(name for name in names if is_data(getattr(kind, name, None)))
        self._lock = threading.Lock()
        self._seen = 0
        self._objects: dict[int, tuple[str, Any, list[Any]]] = {}

    def meet(self, world: World) -> None:
        if self._seen > 2:
            return
        with self._lock:
            self._seen += 1
            if self._seen == 1:
                check_attributes(world)
                self._objects = {
                    id(item): (name, item, _contents(item)) for name, item in mutables(world)
                }
            elif self._seen == 2:
                shared = {id(item) for _, item in mutables(world)}
                self._objects = {key: each for key, each in self._objects.items() if key in shared}

    def check(self, world: World) -> None:
        if not self._objects:
            return
        with self._lock:
            for name, item, before in self._objects.values() if self._seen > 1 else ():
                now = _contents(item)
                if len(now) != len(before) or any(
                    a is not b for a, b in zip(now, before, strict=True)
                ):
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


def _contents(item: Any) -> list[Any]:
    return [*item, *item.values()] if isinstance(item, dict) else parts(item)
