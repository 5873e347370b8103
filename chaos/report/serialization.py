"""Frozen dataclasses as strict JSON data and back, checked against their annotations."""

import dataclasses
import enum
import types
import typing
from functools import cache
from typing import Any

from chaos.core.conversation import Reply
from chaos.core.redaction import redact
from chaos.core.trajectory import Failure, Setup
from chaos.core.values import plain

# Where any value may stand, it is stored under one of these names, or else as "value".
_RECORDS: dict[str, type] = {"failure": Failure, "reply": Reply}
_LARGEST = 10**100  # So that sums and squares of stored numbers still fit in a float.


@cache
def _fields(kind: type) -> dict[str, Any]:
    hints = typing.get_type_hints(kind)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind) if field.init}


def to_json(value: Any, kind: Any = None) -> Any:
    if kind is Any:
        for name, record in _RECORDS.items():
            if type(value) is record:
                return {name: to_json(value, record)}
        return {"value": plain(value)}
    if value is None or type(value) in (str, bool):
        return value
    if isinstance(value, Setup):
        faults = [*map(_fault_text, value.faults)]
        return {"faults": faults, "exchanges": [*value.exchanges], "redacted": value.redacted}
    if dataclasses.is_dataclass(value):
        record_type: Any = type(value)
        fields = _fields(record_type).items()
        return {name: to_json(getattr(value, name), hint) for name, hint in fields}
    if isinstance(value, tuple):
        return [to_json(item, None) for item in value]
    return value.value if isinstance(value, enum.Enum) else plain(value)


def _fault_text(fault: Any) -> str | None:
    """Return None for a fault that holds a secret, as with a marker it would be another fault."""
    try:
        text = fault if fault is None or isinstance(fault, str) else fault.to_json()
    except (TypeError, ValueError):
        return None
    return text if text == redact(text) else None


def from_json(data: Any, kind: Any, place: str) -> Any:
    if type(data) is int and abs(data) > _LARGEST and not place.endswith(".seed"):
        raise ValueError(f"{place} cannot have {len(str(abs(data)))} digits. Was the file edited?")
    if type(data) is kind:
        return data
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if data is None else from_json(data, arguments[0], place)
    if kind is Any:
        ((name, value),) = _expect(data, dict, place, size=1).items()
        return from_json(value, _RECORDS[name], place) if name in _RECORDS else value
    if kind is Setup:
        faults = from_json(_expect(data, dict, place).get("faults"), tuple[str | None, ...], place)
        exchanges = from_json(data.get("exchanges"), tuple[dict[str, Any], ...], place)
        redacted = from_json(data.get("redacted", False), bool, place)
        return Setup(faults, exchanges, redacted=redacted)
    if origin is tuple:
        items = enumerate(_expect(data, list, place))
        return tuple(from_json(item, arguments[0], f"{place}[{at}]") for at, item in items)
    if dataclasses.is_dataclass(kind):
        return _read_record(_expect(data, dict, place), kind, place)
    if isinstance(kind, enum.EnumMeta):
        if data not in [each.value for each in kind.__members__.values()]:  # type: ignore[var-annotated]
            raise ValueError(f"{place} cannot be {data!r:.60}.")
        return kind(data)
    if kind is float and data == "inf":
        return float(data)
    return _expect(data, int | float if kind is float else origin or kind, place)


def _read_record(data: dict[str, Any], kind: Any, place: str) -> Any:
    """A field that a later release added has a default, so an older file still opens."""
    known = {name: hint for name, hint in _fields(kind).items() if name in data}
    values = {name: from_json(data[name], hint, f"{place}.{name}") for name, hint in known.items()}
    try:
        return kind(**values)
    except TypeError as error:
        raise ValueError(f"{place} is {str(error).partition('() ')[2]}.") from None


def _expect(data: Any, kind: Any, place: str, size: int | None = None) -> Any:
    if not isinstance(data, kind) or size not in (None, size and len(data)):
        raise ValueError(f"{place} cannot be {data!r:.60}.")
    return data


def check_format(found: Any, newest: int, kind: str) -> None:
    """An older format lacks only fields that have defaults, so it is read as it is."""
    if type(found) is int and 1 <= found <= newest:
        return
    if isinstance(found, int) and found > newest:
        raise ValueError(
            f"This {kind} is in format {found}, and this release reads up to {newest}. "
            "Upgrade pytest-chaos."
        )
    raise ValueError(f"A {kind}'s format cannot be {found!r:.20}. Was the file edited?")
