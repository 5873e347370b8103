"""Refusing state that trials would share. A twin's work would meet the next trial's goal for it."""

import threading
from functools import cache
from typing import Any

from chaos.core.data import plain
from chaos.core.state import check_attributes, is_data, mutables, parts
from chaos.core.world import World


class Sharing:
    """Over one run. What `setup()` takes from a module shows as objects that two worlds hold."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seen = 0
        self._objects: dict[int, tuple[str, Any, list[Any]]] = {}

    def meet(self, world: World) -> None:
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


def _contents(item: Any) -> list[Any]:
    return [*item, *item.values()] if isinstance(item, dict) else parts(item)


@cache
def _class_data(kind: type) -> tuple[str, ...]:
    names = (name for name in dir(kind) if not name.startswith(("__", "_chaos_", "_abc_")))
    return tuple(name for name in names if is_data(getattr(kind, name, None)))


def class_state(kind: type) -> dict[str, Any]:
    return {name: plain(getattr(kind, name)) for name in _class_data(kind)}


def check_class_state(kind: type, before: dict[str, Any]) -> None:
    for name, value in class_state(kind).items():
        if value != before[name]:
            raise TypeError(
                f"A tool changed {kind.__name__}.{name}, which belongs to the class, so every "
                f"trial would share it. Make it in setup(), as self.{name} = ..."
            )
