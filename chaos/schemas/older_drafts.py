"""Converts the keywords of older drafts, OpenAPI and BFCL to JSON Schema 2020-12."""

import re
from collections.abc import Mapping
from typing import Any

from chaos.schemas.keywords import (
    TYPES,
    Schema,
    SchemaError,
)
from chaos.schemas.regex_translation import for_python

# BFCL names the types of Python, Java and JavaScript.
_SPELLINGS = {
    "null": "none nonetype",
    "boolean": "bool",
    "integer": "int long short byte bigint",
    "number": "float double",
    "string": "str char file",
    "array": "list tuple set arraylist queue stack",
    "object": "dict map hashmap hashtable",
}
_TYPE_OF = {word: kind for kind, words in _SPELLINGS.items() for word in (kind, *words.split())}


def upgrade_keywords(given: Mapping[str, Any]) -> Schema:
    """Return the schema with its own outdated keywords replaced. Subschemas are unchanged."""
    schema = {k: v for k, v in given.items() if v is not None or k in ("const", "default")}
    if "type" in schema and (kind := _type(schema.pop("type"))):
        schema = {"type": kind, **schema}
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")
    if schema.get("prefixItems") == []:
        del schema["prefixItems"]
    if isinstance(schema.get("dependencies"), Mapping):
        for name, needs in schema.pop("dependencies").items():
            key = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
            schema[key] = {**schema.get(key, {}), name: needs}
    if not isinstance(schema.get("examples", []), list):
        del schema["examples"]
    required = schema.pop("required") if isinstance(schema.get("required"), list | bool) else None
    names = list(required) if isinstance(required, list) else []
    if isinstance(parts := schema.get("properties"), Mapping):
        names += [n for n, p in parts.items() if isinstance(p, dict) and p.get("required") is True]
    if names or required == []:
        schema["required"] = [name for i, name in enumerate(names) if name not in names[:i]]
    return schema


def _type(given: Any) -> str | list[str] | None:
    kinds = []
    for each in given if isinstance(given, list) else [given]:
        word = str(each).strip().lower()
        if word in ("any", ""):
            return None
        if word not in _TYPE_OF:
            raise SchemaError(f"{each!r:.60} is not a type. Use one of {', '.join(TYPES)}.")
        kinds.append(_TYPE_OF[word])
    return list(dict.fromkeys(kinds)) if isinstance(given, list) else kinds[0]


def python_pattern(given: Any) -> Any:
    try:
        return for_python(given) if isinstance(given, str) else given
    except re.error as error:
        raise SchemaError(f"The pattern {given!r:.80} cannot be read: {error.msg}.") from None


def move_enum_to_items(schema: Schema) -> None:
    """Move an array's `enum` to its items, which is what BFCL and many APIs mean by it."""
    choices, items = schema.get("enum"), schema.get("items", {})
    of_an_array = schema.get("type") == "array" and isinstance(items, dict)
    if of_an_array and isinstance(choices, list) and list not in map(type, choices):
        schema["items"] = {"enum": schema.pop("enum"), **items}


def or_null(schema: Schema) -> Schema:
    if schema.keys() & {"$ref", "allOf", "anyOf", "oneOf", "const", "not"}:
        notes: Schema = {
            key: schema.pop(key) for key in ("description", "default") if key in schema
        }
        return {"anyOf": [schema, {"type": "null"}], **notes}
    for key, null in (("type", "null"), ("enum", None)):
        if key in schema:
            listed = schema[key] if isinstance(schema[key], list) else [schema[key]]
            schema[key] = listed if null in listed else [*listed, null]
    return schema
