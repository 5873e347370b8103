"""Copying a world's attributes, and refusing those that a copy would still share."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from itertools import chain, compress
from types import BuiltinMethodType, FunctionType, SimpleNamespace
from typing import Any, NamedTuple

from chaos.core.copying import deep_copy
from chaos.core.object_layout import layout_of
from chaos.core.values import IMMUTABLE, SCALARS, group_by_type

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


class ObjectGroup(NamedTuple):
    """Objects of one type in a world's state.

    Attributes:
        attribute: The attribute that leads to them.
        items: The objects.
        private: Whether it is certain that only this world can reach them.
    """

    attribute: str
    items: list[Any]
    private: bool


def reachable_objects(world: Any) -> list[ObjectGroup]:
    """Return every object in the state, but for scalars.

    An object is private if the only reference to it is from its parent, and that is private too.
    Most are, and they need no check for having been seen before.
    """
    found, seen = [], set(_not_state(world))
    parent: list[Any] = [[]]
    only_its_parent = max(map(sys.getrefcount, parent.copy()))
    for name in vars(world):
        level = [vars(world)[name]]
        others: list[Any] = []
        while level:
            groups, level = group_by_type(level), []
            for items in groups.values():
                counts = [*map(sys.getrefcount, items)]
                if max(counts) > only_its_parent:
                    others += compress(items, map(only_its_parent.__lt__, counts))
                    items[:] = compress(items, map(only_its_parent.__ge__, counts))
                if items:
                    found.append(ObjectGroup(name, items, True))
                    level += _held_by(items)
        found += (ObjectGroup(name, items, False) for items in _walk(others, seen))
    return found


def _walk(level: list[Any], seen: set[int]) -> Iterator[list[Any]]:
    while level:
        groups, level = group_by_type(level), []
        for items in groups.values():
            if new := {id(item): item for item in items if id(item) not in seen}:
                seen.update(new)
                yield [*new.values()]
                level += _held_by([*new.values()])


def check_copyable(world: Any, groups: list[ObjectGroup]) -> None:
    """Refuse state that cannot be copied, or whose copy would still write to the original."""
    objects = [(name, items) for name, items, _ in groups if type(items[0]) not in (dict, list)]
    if not all(_copies_as_plain_data(items[0]) for _, items in objects):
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
        return map(vars, items)
    return ()


def _copies_as_plain_data(item: Any) -> bool:
    """Whether `_held_by` finds all that a copy of such an object would have to copy."""
    kind: Any = type(item)
    if kind in IMMUTABLE or kind in (tuple, set, deque):
        return True
    layout = layout_of(kind)
    if layout is None or layout.slots != () or not is_mutable_data(item):
        return False
    return not (layout.is_model and (kind.__private_attributes__ or item.model_extra is not None))


def _captures_state(item: Any) -> bool:
    if isinstance(item, BuiltinMethodType):
        return isinstance(item.__self__, MUTABLE)
    if isinstance(item, FunctionType):
        return any(isinstance(cell.cell_contents, MUTABLE) for cell in item.__closure__ or ())
    return False
