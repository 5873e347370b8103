"""Copying a world's attributes, and refusing those that a copy would not keep apart."""

import copy
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from types import BuiltinMethodType, FunctionType, SimpleNamespace
from typing import TYPE_CHECKING, Any

from chaos.core.values import SCALARS

if TYPE_CHECKING:
    from chaos.core.world import World

MUTABLE = (list, dict, set, deque, bytearray)


def copy_attributes(world: "World", attributes: Mapping[str, Any]) -> dict[str, Any]:
    """A deep copy in which attributes that shared an object still do."""
    memo = _not_state(world)
    copies = {}
    for name, value in attributes.items():
        try:
            copies[name] = value if type(value) in SCALARS else _deep_copy(value, memo)
        except Exception as error:
            raise refusal(world, name, str(error)) from None
    return copies


def _deep_copy(value: Any, memo: dict[int, Any]) -> Any:
    """`copy.deepcopy`, with a short way for dicts and lists."""
    kind = type(value)
    if kind is not dict and kind is not list:
        return copy.deepcopy(value, memo)
    if id(value) in memo:
        return memo[id(value)]
    made: Any = kind()
    memo[id(value)] = made
    if kind is list:
        for item in value:
            made.append(item if type(item) in SCALARS else _deep_copy(item, memo))
        return made
    for key, item in value.items():
        own_key = key if type(key) in SCALARS else _deep_copy(key, memo)
        made[own_key] = item if type(item) in SCALARS else _deep_copy(item, memo)
    return made


def detached(snapshot: Any) -> Any:
    """A user's snapshot, copied if it could be the live container itself."""
    if isinstance(snapshot, Iterator):  # Such as a cursor, which can be read only once.
        return list(snapshot)
    with suppress(Exception):
        return copy.deepcopy(snapshot) if isinstance(snapshot, MUTABLE) else snapshot
    return snapshot


def check_attributes(world: "World") -> None:
    """Refuse state that cannot be copied, or whose copy would still write to the original."""
    copy_attributes(world, vars(world))
    for name, item in _reachable(world):
        if _captures_state(item):
            raise refusal(world, name, f"{item.__name__} keeps hold of the original data")


def mutables(world: "World") -> Iterator[tuple[str, Any]]:
    """Each object in the state that can change, with the attribute that leads to it."""
    return ((name, item) for name, item in _reachable(world) if is_data(item))


def is_data(item: Any) -> bool:
    """A container, or an object of the user's own. Not a logger, say, whose insides churn."""
    package = type(item).__module__.partition(".")[0]
    theirs = package not in sys.stdlib_module_names and package != "faker"
    is_object = hasattr(item, "__dict__") and not callable(item) and not isinstance(item, Enum)
    return isinstance(item, (*MUTABLE, SimpleNamespace)) or (theirs and is_object)


def _reachable(world: "World") -> Iterator[tuple[str, Any]]:
    seen = set(_not_state(world))
    for name, value in vars(world).items():
        waiting = [value]
        while waiting:
            item = waiting.pop()
            if id(item) not in seen:
                seen.add(id(item))
                yield name, item
                waiting += parts(item)


def _not_state(world: "World") -> dict[int, Any]:
    faker = world._chaos_sources.faker
    return {id(world): world, id(faker): faker}


def parts(item: Any) -> list[Any]:
    if isinstance(item, dict):
        return list(item.values())
    if isinstance(item, list | tuple | set | deque):
        return list(item)
    return list(getattr(item, "__dict__", {}).values()) if is_data(item) else []


def _captures_state(item: Any) -> bool:
    if isinstance(item, BuiltinMethodType):
        return isinstance(item.__self__, MUTABLE)
    if isinstance(item, FunctionType):
        return any(isinstance(cell.cell_contents, MUTABLE) for cell in item.__closure__ or ())
    return False


def refusal(world: "World", name: str, reason: str) -> TypeError:
    return TypeError(
        f"{type(world).__name__}.{name} cannot be copied safely: {reason}. A fault must be able "
        "to undo a write. Keep plain data there, or override snapshot() and restore(state)."
    )
