"""Type annotations that carry a JSON Schema to a framework, and leave values as they were sent."""

import operator
from functools import reduce
from typing import Annotated, Any, Literal

from pydantic import GetJsonSchemaHandler
from pydantic_core import CoreSchema, PydanticOmit, core_schema

from chaos.adapters.schema_offer import OfferedSchema
from chaos.schemas.keywords import DEFS, Schema

_PYTHON_TYPES: dict[str, Any] = {
    "null": type(None),
    "boolean": bool,
    "integer": int,
    "number": float,
    "string": str,
    "array": list,
    "object": dict,
}


def annotation(offered: OfferedSchema) -> Any:
    """Return an annotation that pydantic reads as the whole schema, and others as a plain type.

    It is a union of the plain type with itself, as Strands drops an outermost `Annotated`.
    """
    plain = _plain_type(offered.schema)
    return Annotated[plain, _AsSent(offered)] | Annotated[plain, _AsSent(None)]


def is_plain(schema: Schema) -> bool:
    """Whether the plain type says all that the schema does, its own description aside."""
    known = {"anyOf", "items", "type"} | ({"enum"} if _literal(schema) is not None else set())
    options = [{k: v for k, v in schema.items() if k != "description"}, *schema.get("anyOf", ())]
    items = [each["items"] for each in options if "items" in each]
    return (
        all(each.keys() <= known for each in options)
        and len(items) < 2
        and all("description" not in each and is_plain(each) for each in items)
    )


def _plain_type(schema: Schema) -> Any:
    options = schema.get("anyOf", [schema])
    if not all("type" in each or "$ref" in each for each in options):
        return Any
    found = {kind: _PYTHON_TYPES[kind] for each in options for kind in _types(each)}
    arrays = [each for each in options if "array" in _types(each)]
    if len(arrays) == 1 and "prefixItems" not in arrays[0]:
        item = _plain_type(arrays[0].get("items", {}))
        found["array"] = list if item is Any else list[item]  # type: ignore[valid-type]
    if (literal := _literal(schema)) is not None:
        return literal | None if "null" in found else literal
    if "number" in found and found.keys() - {"number", "null"}:
        found["integer"] = int  # In a union, smolagents takes no integer for a number.
    return reduce(operator.or_, found.values())


def _types(option: Schema) -> list[str]:
    given = option.get("type", "object")
    return [given] if isinstance(given, str) else given


def _literal(schema: Schema) -> Any:
    """Return the `Literal` of a schema that lists its values, if they are scalars of one type."""
    values = []
    for option in schema.get("anyOf", [schema]):
        if "const" in option or "enum" in option:
            values += option.get("enum", [option.get("const")])
        elif option.get("type") != "null":
            return None
    values = [each for each in values if each is not None]
    if {*map(type, values)} not in ({str}, {int}, {float}, {bool}):
        return None
    return Literal[tuple(values)]


class _AsSent:
    """Has pydantic pass any value through, and offer a schema for it, or with None, nothing."""

    def __init__(self, offered: OfferedSchema | None) -> None:
        self._offered = offered

    def __repr__(self) -> str:
        return "..."

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> CoreSchema:
        return core_schema.any_schema()

    def __get_pydantic_json_schema__(self, _: CoreSchema, handler: GetJsonSchemaHandler) -> Schema:
        if self._offered is None:
            raise PydanticOmit
        # Pydantic owns `$defs`, so each definition is declared empty to it and then filled in.
        # What follows the colon keeps two parameters' definitions apart, and is not shown.
        refs = {name: f"{name}:{id(self)}" for name in self._offered.definitions}
        empty = [core_schema.any_schema(ref=ref) for ref in refs.values()]
        handler(core_schema.definitions_schema(core_schema.any_schema(), [*empty]))
        pointers = {
            DEFS + name: handler(core_schema.definition_reference_schema(ref))["$ref"]
            for name, ref in refs.items()
        }
        for name, definition in self._offered.definitions.items():
            declared = handler.resolve_ref_schema({"$ref": pointers[DEFS + name]})
            declared.update(_repointed(definition, pointers))
        schema: Schema = _repointed(self._offered.schema, pointers)
        return schema


def _repointed(value: Any, pointers: dict[str, str]) -> Any:
    """Return a deep copy of a schema with its `$ref`s replaced. Frameworks edit what they get."""
    if isinstance(value, list):
        return [_repointed(each, pointers) for each in value]
    if not isinstance(value, dict):
        return value
    return {
        key: pointers[each]
        if key == "$ref" and isinstance(each, str)
        else _repointed(each, pointers)
        for key, each in value.items()
    }
