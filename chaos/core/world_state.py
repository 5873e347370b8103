"""Copying a world's attributes, and refusing those that a copy would still share."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from itertools import chain
from types import BuiltinMethodType, FunctionType, SimpleNamespace
from typing import Any

from chaos.core.values import SCALARS, deep_copy, group_by_type

MUTABLE = (list, dict, set, deque, bytearray)


def copy_attributes(world: Any, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return a deep copy in which attributes that shared an object still do."""
    memo = _not_state(world)
    copies = {}
    for name, value in attributes.items():
        try:
            copies[name] = value if type(value) in SCALARS else deep_copy(value, memo)
        except Exception as error:
            raise refusal(world, name, str(error)) from None
    return copies


def detached(snapshot: Any) -> Any:
    """Return a user's snapshot, copied if it could be the live container itself."""
    if isinstance(snapshot, Iterator):  # Such as a cursor, which can be read only once.
        return list(snapshot)
    with suppress(Exception):
        return deep_copy(snapshot, {}) if isinstance(snapshot, MUTABLE) else snapshot
    return snapshot


def reachable_objects(world: Any) -> Iterator[tuple[str, list[Any]]]:
    """Yield the state's objects, but for scalars, in lists of one type with an attribute's name."""
    seen = set(_not_state(world))
    for name, value in vars(world).items():
        level = [value]
        while level:
            groups, level = group_by_type(level), []
            for items in groups.values():
                by_id = dict(zip(map(id, items), items, strict=True))
                for repeated in seen.intersection(by_id):
                    del by_id[repeated]
                if by_id:
                    seen.update(by_id)
                    yield name, (new := [*by_id.values()])
                    level += _held_by(new)


def check_copyable(world: Any, objects: list[tuple[str, list[Any]]]) -> None:
    """Refuse state that cannot be copied, or whose copy would still write to the original.

    `objects` is what `reachable_objects` gave.
    """
    objects = [(name, items) for name, items in objects if type(items[0]) not in (dict, list)]
    if objects:
        copy_attributes(world, vars(world))
    for name, items in objects:
        for item in filter(_captures_state, items if callable(items[0]) else ()):
            raise refusal(world, name, f"{item.__name__} keeps hold of the original data")


def is_mutable_data(item: Any) -> bool:
    """Whether a value is a container or the user's own object, and not a logger, say."""
    package = type(item).__module__.partition(".")[0]
    is_users = package not in sys.stdlib_module_names and package != "faker"
    is_object = hasattr(item, "__dict__") and not callable(item) and not isinstance(item, Enum)
    return isinstance(item, (*MUTABLE, SimpleNamespace)) or (is_users and is_object)


def refusal(world: Any, name: str, reason: str) -> TypeError:
    return TypeError(
        f"{type(world).__name__}.{name} cannot be copied safely: {reason}. A fault must be able "
        "to undo a write. Keep plain data there, or override snapshot() and restore(state)."
    )


def _not_state(world: Any) -> dict[int, Any]:
    """Return a `deepcopy` memo of the objects that a copy of the state shares with the world."""
    faker = world._chaos_sources.faker
    return {id(world): world, id(faker): faker}


def _held_by(items: list[Any]) -> Iterable[Any]:
    first = items[0]
    if isinstance(first, dict):
        return chain.from_iterable(map(dict.values, items))
    if isinstance(first, list | tuple | set | deque):
        return chain.from_iterable(items)
    if is_mutable_data(first) and hasattr(first, "__dict__"):
        return chain.from_iterable(map(dict.values, map(vars, items)))
    return ()


def _captures_state(item: Any) -> bool:
    if isinstance(item, BuiltinMethodType):
        return isinstance(item.__self__, MUTABLE)
    if isinstance(item, FunctionType):
        return any(isinstance(cell.cell_contents, MUTABLE) for cell in item.__closure__ or ())
    return False
