"""Copying any value, and reducing it to JSON data that can be compared and shown."""

import copy
import dataclasses
import datetime
import decimal
import enum
import json
import math
import uuid
from collections import deque
from collections.abc import Iterator, Mapping, Sequence, Set, ValuesView
from pathlib import PurePath
from types import ModuleType
from typing import Any

_ATOMS = frozenset({str, int, bool, type(None)})
_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_DEEPEST = 80  # So that a stored trial, which adds a few levels, can be read again.
_SORTED = json.JSONEncoder(sort_keys=True, check_circular=False)


class Opaque(str):
    """Stands for an object whose contents cannot be seen, such as a connection."""


def clone(value: Any) -> Any:
    """A deep copy, made quickly where the value is made of dicts and lists."""
    try:
        return value if type(value) in _ATOMS else _clone(value)
    except RecursionError:
        return copy.deepcopy(value)


def keep(value: Any) -> Any:
    """A copy if one can be made. An agent's odd argument must not end the run."""
    try:
        return value if type(value) in _ATOMS else clone(value)
    except Exception:
        return value


def _clone(value: Any) -> Any:
    kind = type(value)
    if kind in _ATOMS or kind is float:
        return value
    if kind is dict:
        return {k: v if type(v) in _ATOMS else _clone(v) for k, v in value.items()}
    if kind is list or isinstance(value, _VIEWS):
        return [item if type(item) in _ATOMS else _clone(item) for item in value]
    return copy.deepcopy(value)


def plain(value: Any) -> Any:
    """The value as strict JSON data. Equal contents give equal data, whatever `==` says."""
    return _plain(value, {}, 0)


def canonical(value: Any) -> str:
    """Text that is equal for equal contents, and keeps 1, 1.0, "1" and True apart."""
    return _SORTED.encode(plain(value))


def quoted(value: Any, width: int) -> str:
    """The start of a value's `repr`, for an error about it, which must not fail in its turn."""
    try:
        return repr(value)[:width]
    except Exception:  # A huge integer, deep nesting, or a broken `__repr__`.
        return f"<{type(value).__name__} that cannot be shown>"


def leaves(data: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each scalar and empty container in JSON data, with the path to it."""
    if data and isinstance(data, dict | list):
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            yield from leaves(item, (*path, key))
    else:
        yield path, data


def _plain(value: Any, seen: dict[int, tuple[Any, Any]], depth: int) -> Any:
    kind = type(value)
    if kind in _ATOMS:
        # Python refuses to write out an integer of over 4,300 digits.
        return hex(value) if kind is int and value.bit_length() > 14_000 else value
    if kind is float:
        return value if math.isfinite(value) else repr(value)
    if id(value) in seen:
        return seen[id(value)][1]
    if depth > _DEEPEST:
        return Opaque("<nested too deeply>")
    # The value is kept beside its data, so that its id cannot be reused meanwhile.
    seen[id(value)] = (value, "<cycle>")
    data: Any
    if kind is dict or isinstance(value, Mapping):
        data = {
            key if type(key) is str else _key(key): (
                item if type(item) is str else _plain(item, seen, depth + 1)
            )
            for key, item in value.items()
        }
    elif isinstance(value, list | tuple | deque | ValuesView):
        data = [_plain(item, seen, depth + 1) for item in value]
    elif isinstance(value, Set):
        data = sorted((_plain(item, seen, depth + 1) for item in value), key=json.dumps)
    else:
        inner = _unwrap(value)
        data = inner if isinstance(inner, Opaque) else _plain(inner, seen, depth + 1)
    seen[id(value)] = (value, data)
    return data


def _key(key: object) -> str:
    data = plain(key)
    return data if isinstance(data, str) else json.dumps(data)


def _unwrap(value: Any) -> Any:
    """One step from an object toward built-in types."""
    if isinstance(value, enum.Enum):
        return value.value
    for scalar in (int, float):
        if isinstance(value, scalar):
            return scalar(value)
    if isinstance(value, str):
        return "".join(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, decimal.Decimal | uuid.UUID | PurePath | complex):
        return str(value)
    if isinstance(value, bytes | bytearray):
        return value.decode("utf-8", "backslashreplace")
    if isinstance(value, type | ModuleType) or hasattr(value, "__code__"):
        return f"<{value.__name__}>"
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if hasattr(type(value), "model_fields"):
        return dict(value)
    if isinstance(value, Sequence) and not isinstance(value, range):  # A database's row, say.
        return (
            dict(zip(value.keys(), value, strict=False)) if hasattr(value, "keys") else list(value)
        )
    return _contents(value)


def _contents(value: Any) -> Any:
    """What the copy protocol would carry over: all there is to see of an unknown object."""
    try:
        _, arguments, *rest = value.__reduce_ex__(4)
    except Exception:
        return Opaque(f"<{type(value).__name__}>")
    arguments = [argument for argument in arguments if argument is not type(value)]
    state = rest[0] if rest else None
    if isinstance(state, dict) and not arguments:
        return state
    return {type(value).__name__: arguments if state is None else [*arguments, state]}
