"""Converting any value to JSON data that can be compared and shown, and walking that data."""

import copy
import dataclasses
import datetime
import decimal
import enum
import json
import marshal
import math
import uuid
from collections import defaultdict, deque
from collections.abc import (
    Iterable,
    Iterator,
    Mapping,
    Sequence,
    Set,
    ValuesView,
)
from contextlib import suppress
from itertools import chain
from pathlib import PosixPath, PurePath, PurePosixPath
from types import ModuleType
from typing import Any

from chaos.core import library_records, secrets
from chaos.core.object_layout import layout_of

_ATOMS = frozenset({str, int, bool, type(None)})
SCALARS = _ATOMS | {float}
IMMUTABLE = SCALARS | {
    *(datetime.date, datetime.time, datetime.datetime, datetime.timedelta),
    *(bytes, decimal.Decimal, uuid.UUID, PosixPath, PurePosixPath),
}
Converted = dict[int, tuple[Any, Any]]
"""The objects that one conversion has met, by id, each with its JSON data."""

_COOKIE_JARS = ("Cookies", "CookieJar", "Cookie")  # Mappings in httpx, requests and http.cookies.
_DEEPEST = 80  # So that a stored trial, which adds a few levels, can be read again.
_USUAL_DEPTH = 12
_LONGEST_INT = 14_000  # In bits. Python refuses to write out an integer of over 4,300 digits.


class _Unusual(Exception):
    """Raised by a fast path for a value that needs the general one."""


class Opaque(str):
    """Stands for an object whose contents cannot be seen, such as a connection."""


class ObjectFields(dict[str, Any]):
    """An object's fields, some of which may be compared but must not be stored or shown.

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


def plain(value: Any) -> Any:
    """Return a value as strict JSON data. Equal contents give equal data, whatever `==` says."""
    kind = type(value)
    if kind is str:
        return value
    try:
        if kind is dict or kind is list:
            return _convert_members(value.copy(), _USUAL_DEPTH)
        return _convert_members([value], _USUAL_DEPTH)[0]
    except _Unusual:
        return _plain(value, {}, 0)


def plain_part(values: list[Any], converted: Converted, depth: int) -> list[Any]:
    """Convert values that lie `depth` levels down in a larger one, as `plain` of that would."""
    with suppress(_Unusual):
        return list(_convert_members(values.copy(), _USUAL_DEPTH))
    return [_plain(value, converted, depth) for value in values]


def plain_keys(mapping: Mapping[Any, Any]) -> list[str]:
    """Return a mapping's keys as `plain` writes them."""
    kinds = {*map(type, mapping)}
    if kinds <= {str}:
        return [*mapping]
    if kinds == {int} and max(map(int.bit_length, mapping)) <= _LONGEST_INT:
        return [*map(str, mapping)]
    keys = [key if type(key) is str else _key(key) for key in mapping]
    # Keys such as 1 and "1" would fall together.
    return keys if len(set(keys)) == len(keys) else [*map(_typed_key, mapping)]


def quoted(value: Any, width: int) -> str:
    """Return the start of a value's `repr` for an error message. It never raises."""
    try:
        return repr(value)[:width]
    except Exception:  # A huge integer, deep nesting, or a broken `__repr__`.
        return f"<{type(value).__name__} that cannot be shown>"


def leaves(data: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Yield each scalar and empty container in JSON data, with the path to it."""
    if data and isinstance(data, dict | list):
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            yield from leaves(item, (*path, key))
    else:
        yield path, data


def group_by_type(values: Iterable[Any]) -> dict[Any, list[Any]]:
    """Group the values that are not scalars."""
    groups = defaultdict(list)
    for value in values:
        if (kind := type(value)) not in SCALARS:
            groups[kind].append(value)
    return groups


def holds_opaque(data: Any) -> bool:
    """Whether JSON data stands anywhere for an object whose contents cannot be seen."""
    with suppress(ValueError):
        marshal.dumps(data)  # It refuses any subclass of str, and is much quicker than a search.
        return False
    level = [data]
    while level:
        groups, level = group_by_type(level), []
        if Opaque in groups:
            return True
        for kind, items in groups.items():
            level += chain.from_iterable(map(dict.values, items) if kind is not list else items)
    return False


def texts_in(data: Any) -> set[str]:
    """Return all the keys and strings in JSON data."""
    found = [data]
    texts: set[str] = set()
    for item in found:
        if isinstance(item, str):
            texts.add(item)
        elif isinstance(item, dict):
            texts.update(item)
            found += item.values()
        elif isinstance(item, list):
            found += item
    return texts


def _convert_members(made: Any, depth: int) -> Any:
    """Convert the members of a new dict or list in place. This fast path cannot handle cycles."""
    is_dict = type(made) is dict
    for key, item in made.items() if is_dict else enumerate(made):
        kind: Any = type(item)
        if is_dict and type(key) is not str:
            return _convert_with_keys(made, depth)
        if kind is str or item is None or kind is bool:
            continue
        if (kind is dict or kind is list) and depth:
            made[key] = _convert_members(item.copy(), depth - 1)
        elif not (
            item.bit_length() <= _LONGEST_INT
            if kind is int
            else kind is float and math.isfinite(item)
        ):
            made[key] = _convert_object(item, depth)
    return made


def _convert_with_keys(made: dict[Any, Any], depth: int) -> Any:
    if not SCALARS.issuperset(map(type, made)):
        raise _Unusual
    return _convert_members(dict(zip(plain_keys(made), made.values(), strict=True)), depth)


def _convert_object(value: Any, depth: int) -> Any:
    kind: Any = type(value)
    if not depth:
        raise _Unusual
    if (layout := layout_of(kind)) and layout.public_fields:
        try:
            fields = layout.public_fields(value)
        except Exception:
            raise _Unusual from None
        return _convert_members(fields, depth - 1)
    if kind is tuple:
        return _convert_members([*value], depth - 1)
    if kind in IMMUTABLE or (isinstance(value, enum.Enum) and type(value.value) in SCALARS):
        return _plain(value, {}, 0)
    raise _Unusual


def _plain(value: Any, seen: Converted, depth: int) -> Any:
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
        items = [_plain(item, seen, depth + 1) for item in value.values()]
        data = dict(zip(plain_keys(value), items, strict=True))
        if kind is ObjectFields:
            data = value.with_items(data)
        elif kind is not dict and kind.__name__.endswith(_COOKIE_JARS):
            data = ObjectFields.of(value, data, hidden=[*data])
    elif isinstance(value, list | tuple | deque | ValuesView):
        data = [_plain(item, seen, depth + 1) for item in value]
    elif isinstance(value, Set):
        data = sorted((_plain(item, seen, depth + 1) for item in value), key=json.dumps)
    else:
        inner = unwrap(value)
        data = inner if isinstance(inner, Opaque) else _plain(inner, seen, depth + 1)
    seen[id(value)] = (value, data)
    return data


def _key(key: object) -> str:
    data = plain(key)
    return data if isinstance(data, str) else json.dumps(data)


def _typed_key(key: object) -> str:
    return key if type(key) is str else f"{type(key).__name__} {_key(key)}"


def unwrap(value: Any) -> Any:
    """Convert an object one level toward built-in types, or to `Opaque` if it cannot be read."""
    try:
        return _unwrap(value)
    except Exception:  # Such as a row that is detached from its database.
        return Opaque(f"<{type(value).__name__}>")


def _unwrap(value: Any) -> Any:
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
    kind: Any = type(value)
    if library_records.is_record(kind):
        declared = getattr(kind, "__dataclass_fields__", None) or getattr(kind, "model_fields", {})
        return _declared_fields(value, library_records.fields_of(value), declared)
    if dataclasses.is_dataclass(value):
        fields = {field.name: field for field in dataclasses.fields(value)}
        return _declared_fields(
            value, {name: getattr(value, name, None) for name in fields}, fields
        )
    if hasattr(type(value), "model_fields"):
        return _declared_fields(value, dict(value), type(value).model_fields)
    if isinstance(value, Sequence) and not isinstance(value, range):  # A database's row, say.
        return (
            dict(zip(value.keys(), value, strict=False)) if hasattr(value, "keys") else list(value)
        )
    return _contents(value)


def _is_secret(value: Any) -> bool:
    """Whether a value is of a secret type, such as pydantic's `SecretStr`."""
    return hasattr(type(value), "get_secret_value")


def _declared_fields(
    value: Any, items: dict[str, Any], fields: Mapping[str, Any]
) -> dict[str, Any]:
    if _is_secret(value):
        return ObjectFields.of(value, items)
    hidden = [name for name in items if not getattr(fields.get(name), "repr", True)]
    return ObjectFields.of(value, items, hidden) if hidden else items


def _contents(value: Any) -> Any:
    """Return what the copy protocol carries over, which is all that an unknown object shows."""
    try:
        _, arguments, *rest = value.__reduce_ex__(4)
    except Exception:
        return Opaque(f"<{type(value).__name__}>")
    arguments = [argument for argument in arguments if argument is not type(value)]
    state = rest[0] if rest else None
    if not isinstance(state, dict) or arguments:
        state = {type(value).__name__: arguments if state is None else [*arguments, state]}
    return ObjectFields.of(value, state)
