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
from collections.abc import ItemsView, Iterator, KeysView, Mapping, Sequence, Set, ValuesView
from pathlib import PurePath
from types import GeneratorType, ModuleType
from typing import Any

from chaos.core import secrets

_ATOMS = frozenset({str, int, bool, type(None)})
SCALARS = _ATOMS | {float}
# These would go on reading what they were made from.
_LAZY = (KeysView, ValuesView, ItemsView, GeneratorType, map, filter)
_COOKIE_JARS = ("Cookies", "CookieJar", "Cookie")  # Mappings in httpx, requests and http.cookies.
_DEEPEST = 80  # So that a stored trial, which adds a few levels, can be read again.
_USUAL_DEPTH = 12
_LONGEST_INT = 14_000  # In bits. Python refuses to write out an integer of over 4,300 digits.
# What `json.dumps(sort_keys=True)` would make anew for each call, at twice the cost of using it.
_sorted_json = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    None, None, json.encoder.encode_basestring_ascii, None, ": ", ", ", True, False, True
)


class _Unusual(Exception):
    """The value is not JSON data already."""


class Opaque(str):
    """Stands for an object whose contents cannot be seen, such as a connection."""


class ObjectFields(dict[str, Any]):
    """An object's insides, which can be compared but must not be stored or shown.

    Attributes:
        source: The object.
        hidden: The fields that its class keeps out of its `repr`. None if it declares no fields,
            so that all are hidden.
    """

    __slots__ = ("hidden", "source")

    source: Any
    hidden: Sequence[str] | None

    @classmethod
    def of(
        cls, source: Any, items: Mapping[str, Any], hidden: Sequence[str] | None = None
    ) -> "ObjectFields":
        made = cls(items)
        made.source, made.hidden = source, hidden
        return made

    def with_items(self, items: Mapping[str, Any]) -> "ObjectFields":
        return self.of(self.source, items, self.hidden)

    @property
    def is_secret(self) -> bool:
        return _is_secret(self.source)

    def __deepcopy__(self, memo: dict[int, Any]) -> "ObjectFields":
        return self.with_items(copy.deepcopy(dict(self), memo))


def clone(value: Any) -> Any:
    """A deep copy. A part that cannot be copied, such as an open file, stays itself."""
    try:
        return value if type(value) in SCALARS else _clone(value)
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
        return copy.deepcopy(value)
    except Exception:
        return value


def plain(value: Any) -> Any:
    """The value as strict JSON data. Equal contents give equal data, whatever `==` says."""
    if type(value) is dict or type(value) is list:
        try:
            return _copy_of_json(value, _USUAL_DEPTH)
        except _Unusual:
            pass
    return _plain(value, {}, 0)


def canonical(value: Any) -> str:
    """Text that is equal for equal contents, and keeps 1, 1.0, "1" and True apart."""
    return "".join(_sorted_json(plain(value), 0))


def same(one: Any, other: Any) -> bool:
    """Whether two values have the same `canonical` text."""
    try:
        return one is other or _same_json(one, other, _USUAL_DEPTH)
    except _Unusual:
        return canonical(one) == canonical(other)


def _same_json(one: Any, other: Any, depth: int) -> bool:
    kind = type(one)
    if kind is not type(other) or not depth:
        raise _Unusual
    if kind in _ATOMS:
        return bool(one == other)
    if kind is not list and (kind is not dict or one.keys() != other.keys()):
        raise _Unusual
    if kind is dict and not all(type(key) is str for key in one):  # To a dict, 1 is True.
        raise _Unusual
    if len(one) != len(other):
        return False
    for key, item in one.items() if kind is dict else enumerate(one):
        if item is not other[key] and not _same_json(item, other[key], depth - 1):
            return False
    return True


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


def holds_opaque(data: Any) -> bool:
    return any(type(value) is Opaque for _, value in leaves(data))


def _copy_of_json(value: Any, depth: int) -> Any:
    """Most values need no more than this, which keeps no watch for cycles."""
    made = value.copy()
    is_dict = type(value) is dict
    for key, item in value.items() if is_dict else enumerate(value):
        kind = type(item)
        if is_dict and type(key) is not str:
            raise _Unusual
        if kind is str or item is None or kind is bool:
            continue
        if (kind is dict or kind is list) and depth:
            made[key] = _copy_of_json(item, depth - 1)
        elif not (
            item.bit_length() <= _LONGEST_INT
            if kind is int
            else kind is float and math.isfinite(item)
        ):
            raise _Unusual
    return made


def _plain(value: Any, seen: dict[int, tuple[Any, Any]], depth: int) -> Any:
    kind = type(value)
    if kind in _ATOMS:
        return hex(value) if kind is int and value.bit_length() > _LONGEST_INT else value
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
        if len(data) < len(value):  # Keys such as 1 and "1" have fallen together.
            data = {_typed_key(key): _plain(item, seen, depth + 1) for key, item in value.items()}
        if kind is ObjectFields:
            data = value.with_items(data)
        elif kind is not dict and kind.__name__.endswith(_COOKIE_JARS):
            data = ObjectFields.of(value, data, hidden=[*data])
    elif isinstance(value, list | tuple | deque | ValuesView):
        data = [_plain(item, seen, depth + 1) for item in value]
    elif isinstance(value, Set):
        data = sorted((_plain(item, seen, depth + 1) for item in value), key=json.dumps)
    else:
        try:
            inner = _unwrap(value)
        except Exception:  # Such as a row that is detached from its database.
            inner = Opaque(f"<{kind.__name__}>")
        data = inner if isinstance(inner, Opaque) else _plain(inner, seen, depth + 1)
    seen[id(value)] = (value, data)
    return data


def _key(key: object) -> str:
    data = plain(key)
    return data if isinstance(data, str) else json.dumps(data)


def _typed_key(key: object) -> str:
    return key if type(key) is str else f"{type(key).__name__} {_key(key)}"


def _unwrap(value: Any) -> Any:
    """One step from an object toward built-in types."""
    if _is_secret(value) and isinstance(secret := plain(value.get_secret_value()), str):
        secrets.remember([secret])  # Whoever has the object can print its value.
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
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value).decode("utf-8", "backslashreplace")
    if isinstance(value, type | ModuleType) or hasattr(value, "__code__"):
        return f"<{value.__name__}>"
    if dataclasses.is_dataclass(value):
        fields = {field.name: field for field in dataclasses.fields(value)}
        return _declared(value, {name: getattr(value, name, None) for name in fields}, fields)
    if hasattr(type(value), "model_fields"):
        return _declared(value, dict(value), type(value).model_fields)
    if isinstance(value, Sequence) and not isinstance(value, range):  # A database's row, say.
        return (
            dict(zip(value.keys(), value, strict=False)) if hasattr(value, "keys") else list(value)
        )
    return _contents(value)


def _is_secret(value: Any) -> bool:
    """Whether a value is of a secret type, such as pydantic's `SecretStr`."""
    return hasattr(type(value), "get_secret_value")


def _declared(value: Any, items: dict[str, Any], fields: Mapping[str, Any]) -> dict[str, Any]:
    if _is_secret(value):
        return ObjectFields.of(value, items)
    hidden = [name for name in items if not getattr(fields.get(name), "repr", True)]
    return ObjectFields.of(value, items, hidden) if hidden else items


def _contents(value: Any) -> Any:
    """What the copy protocol would carry over: all there is to see of an unknown object."""
    try:
        _, arguments, *rest = value.__reduce_ex__(4)
    except Exception:
        return Opaque(f"<{type(value).__name__}>")
    arguments = [argument for argument in arguments if argument is not type(value)]
    state = rest[0] if rest else None
    if not isinstance(state, dict) or arguments:
        state = {type(value).__name__: arguments if state is None else [*arguments, state]}
    return ObjectFields.of(value, state)
