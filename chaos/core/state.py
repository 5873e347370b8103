"""Copying a world's attributes, and refusing those that a copy would not keep apart."""

import copy
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from types import BuiltinMethodType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from chaos.core.world import World

MUTABLE = (list, dict, set, deque, bytearray)


def copy_attributes(world: "World", attributes: Mapping[str, Any]) -> dict[str, Any]:
    """A deep copy in which attributes that shared an object still do."""
    memo = _not_state(world)
    copies = {}
    for name, value in attributes.items():
        try:
            copies[name] = copy.deepcopy(value, memo)
        except Exception as error:
            raise _refusal(world, name, str(error)) from None
    return copies


def detached(snapshot: Any) -> Any:
    """A user's snapshot, copied if it could be the live container itself."""
    with suppress(Exception):
        return copy.deepcopy(snapshot) if isinstance(snapshot, MUTABLE) else snapshot
    return snapshot


def check_attributes(world: "World") -> None:
    """Refuse state that cannot be copied, or whose copy would still write to the original."""
    copy_attributes(world, vars(world))
    seen = set(_not_state(world))
    for name, value in vars(world).items():
        waiting = [value]
        while waiting:
            item = waiting.pop()
            if id(item) in seen:
                continue
            seen.add(id(item))
            if _captures_state(item):
                raise _refusal(world, name, f"{item.__name__} keeps hold of the original data")
            waiting += _parts(item)


def _not_state(world: "World") -> dict[int, Any]:
    return {id(each): each for each in (world, world._chaos_draws.faker)}


def _parts(item: Any) -> list[Any]:
    if isinstance(item, dict):
        return list(item.values())
    if isinstance(item, list | tuple | set | deque):
        return list(item)
    if isinstance(item, type | ModuleType | FunctionType):
        return []
    return list(getattr(item, "__dict__", {}).values())


def _captures_state(item: Any) -> bool:
    if isinstance(item, BuiltinMethodType):
        return isinstance(item.__self__, MUTABLE)
    if isinstance(item, FunctionType):
        return any(isinstance(cell.cell_contents, MUTABLE) for cell in item.__closure__ or ())
    return False


def _refusal(world: "World", name: str, reason: str) -> TypeError:
    return TypeError(
        f"{type(world).__name__}.{name} cannot be copied safely: {reason}. A fault must be able "
        "to undo a write. Keep plain data there, or override snapshot() and restore(state)."
    )
