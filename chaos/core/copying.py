"""Deep copies of any value."""

import copy
from collections.abc import ItemsView, KeysView, Mapping, ValuesView
from types import GeneratorType
from typing import Any

from chaos.core import library_records
from chaos.core.object_layout import ObjectLayout, layout_of
from chaos.core.values import IMMUTABLE, SCALARS

# Views and iterators, which would go on reading the live data that they were made from.
_LAZY = (KeysView, ValuesView, ItemsView, GeneratorType, map, filter)


def clone(value: Any) -> Any:
    """Return a deep copy. A part that cannot be copied, such as an open file, stays itself."""
    kind = type(value)
    if kind is dict or kind is list:
        for item in value.values() if kind is dict else value:
            if type(item) not in SCALARS:
                break
        else:
            return value.copy()
    try:
        return value if kind in SCALARS else _clone(value)
    except RecursionError:
        return _clone_object(value)


def clone_each(args: Mapping[str, Any]) -> dict[str, Any]:
    copies = {**args}
    for name, value in args.items():
        if type(value) not in SCALARS:
            copies[name] = clone(value)
    return copies


def _clone(value: Any) -> Any:
    kind = type(value)
    if kind is not dict and kind is not list:
        return _clone(list(value)) if issubclass(kind, _LAZY) else _clone_object(value)
    made = value.copy()
    for key, item in value.items() if kind is dict else enumerate(value):
        if type(item) not in SCALARS:
            made[key] = _clone(item)
    return made


def _clone_object(value: Any) -> Any:
    try:
        return deep_copy(value, {})
    except Exception:
        return value


def deep_copy(value: Any, memo: dict[int, Any]) -> Any:
    """Do what `copy.deepcopy` does, faster for dicts, lists, dataclasses and models."""
    if (key := id(value)) in memo:
        return memo[key]
    kind: Any = type(value)
    if kind is list:
        memo[key] = made = value.copy()
        for position, item in enumerate(value):
            if type(item) not in SCALARS:
                made[position] = deep_copy(item, memo)
        return made
    if kind is dict:
        memo[key] = made = value.copy()
        for name, item in value.items():
            if type(name) not in SCALARS:
                return _copy_with_keys(value, made, memo)
            if type(item) not in SCALARS:
                made[name] = deep_copy(item, memo)
        return made
    if kind in IMMUTABLE:
        return value
    layout = layout_of(kind)
    if layout is None and library_records.is_record(kind):
        return library_records.copy_record(value, memo, deep_copy)
    if layout is None or layout.slots is None:
        return copy.deepcopy(value, memo)
    return _copy_object(value, layout, memo)


def _copy_with_keys(value: dict[Any, Any], made: dict[Any, Any], memo: dict[int, Any]) -> Any:
    made.clear()
    for key, item in value.items():
        made[deep_copy(key, memo)] = deep_copy(item, memo)
    return made


def _copy_object(value: Any, layout: ObjectLayout, memo: dict[int, Any]) -> Any:
    memo[id(value)] = made = object.__new__(type(value))
    assign = object.__setattr__
    if hasattr(value, "__dict__"):
        assign(made, "__dict__", deep_copy(value.__dict__, memo))
    if layout.is_model:
        extra, private = value.__pydantic_extra__, getattr(value, "__pydantic_private__", None)
        assign(made, "__pydantic_fields_set__", value.__pydantic_fields_set__.copy())
        assign(made, "__pydantic_extra__", None if extra is None else deep_copy(extra, memo))
        assign(made, "__pydantic_private__", None if private is None else deep_copy(private, memo))
    for name in layout.slots or ():
        if hasattr(value, name):
            assign(made, name, deep_copy(getattr(value, name), memo))
    return made
