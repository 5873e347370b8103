"""Converts stored records, which are frozen dataclasses, to JSON data and back with pydantic."""

from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from chaos.core.model_messages import Reply
from chaos.core.trajectory import Failure
from chaos.core.values import plain

if TYPE_CHECKING:
    from pydantic import TypeAdapter
    from pydantic_core import ErrorDetails

T = TypeVar("T")

# A field of type `Any` is stored as an object with one key: one of these tags, or else "value".
_TAGS: dict[str, type] = {"failure": Failure, "reply": Reply}
_LARGEST = 10**100  # So that sums and squares of stored numbers still fit in a float.


def to_json(record: Any) -> Any:
    """Return a record as strict JSON data."""
    kind: type = type(record)
    # pydantic's own JSON mode refuses lone surrogates, which agents and tools do produce.
    return _adapter(kind).dump_python(record, warnings=False)


def from_json(data: Any, kind: type[T], place: str) -> T:
    """Validate data as a record. Missing fields take their defaults, so older files still open.

    Raises:
        ValueError: The data does not fit. The message gives the path to the cause, from `place`.
    """
    from pydantic import ValidationError

    hashable: type = kind  # mypy does not see `type[T]` as hashable.
    try:
        record: T = _adapter(hashable).validate_python(data)
    except ValidationError as error:
        raise ValueError(_describe(error.errors()[0], place)) from None
    return record


def check_format(found: Any, newest: int, kind: str) -> None:
    """Refuse a format number that this release cannot read."""
    if type(found) is int and 1 <= found <= newest:
        return
    if isinstance(found, int) and found > newest:
        raise ValueError(
            f"This {kind} is in format {found}, and this release reads up to {newest}. "
            "Upgrade pytest-chaos."
        )
    raise ValueError(f"A {kind}'s format cannot be {found!r:.20}. Was the file edited?")


@cache
def _adapter(kind: type) -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter
    from pydantic_core import SchemaSerializer, SchemaValidator

    adapter: TypeAdapter[Any] = TypeAdapter(kind)
    schema = _for_storage(adapter.core_schema)
    adapter.validator, adapter.serializer = SchemaValidator(schema), SchemaSerializer(schema)
    return adapter


def _for_storage(schema: Any, field: str = "") -> Any:
    """Apply the file formats' rules to a schema, so that the records need not import pydantic."""
    from pydantic_core import core_schema as core

    write = core.plain_serializer_function_ser_schema
    match schema:
        case {"type": "dataclass-field", "serialization_exclude": True, "schema": inner}:
            ignored = core.no_info_plain_validator_function(lambda _: None)
            return {**schema, "schema": {**inner, "schema": ignored}}
        case {"type": "dataclass-field", "name": name, "schema": inner}:
            return {**schema, "schema": _for_storage(inner, name)}
        case {"type": "any"}:
            return core.no_info_plain_validator_function(_untag, serialization=write(_tag))
        case {"type": "dict"}:
            return core.dict_schema(serialization=write(plain))
        case {"type": "int"} if field != "seed":
            return core.int_schema(strict=True, ge=-_LARGEST, le=_LARGEST)
        case {"type": "int" | "str" | "bool"}:
            return {**schema, "strict": True}
        case {"type": "float"}:
            return core.no_info_before_validator_function(
                lambda number: float(number) if number == "inf" else number,
                core.float_schema(strict=True),
                serialization=write(lambda number: plain(float(number))),
            )
        case {"type": "enum"}:
            return {**schema, "serialization": write(str)}
        case {"type": "tuple", "items_schema": items}:
            as_list = core.wrap_serializer_function_ser_schema(lambda each, dump: [*dump(each)])
            return {**schema, "items_schema": _for_storage(items), "serialization": as_list}
        case dict():
            return {key: _for_storage(part, field) for key, part in schema.items()}
        case list():
            return [_for_storage(part, field) for part in schema]
    return schema


def _tag(value: Any) -> dict[str, Any]:
    for tag, kind in _TAGS.items():
        if type(value) is kind:
            return {tag: to_json(value)}
    return {"value": plain(value)}


def _untag(data: Any) -> Any:
    if not isinstance(data, dict) or len(data) != 1:
        raise ValueError("it must be an object with one key")
    ((tag, value),) = data.items()
    return _adapter(_TAGS[tag]).validate_python(value) if tag in _TAGS else value


def _describe(error: "ErrorDetails", place: str) -> str:
    path = [f"[{key}]" if isinstance(key, int) else f".{key}" for key in error["loc"]]
    found = error["input"]
    if error["type"] == "missing":
        return f"{place}{''.join(path[:-1])} is missing {error['loc'][-1]!r}."
    place += "".join(path)
    if type(found) is int and abs(found) > _LARGEST:
        return f"{place} cannot have {len(str(abs(found)))} digits. Was the file edited?"
    return f"{place} cannot be {found!r:.60}."
