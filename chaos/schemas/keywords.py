"""The keywords of JSON Schema 2020-12, and traversal of a schema's subschemas."""

from collections.abc import Iterator
from typing import Any

Schema = dict[str, Any]

DEFS = "#/$defs/"
TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")

# Keywords whose value is one schema, a list of schemas, or a mapping of names to schemas.
SINGLE_SCHEMA_KEYWORDS = {
    *("additionalProperties", "contains", "contentSchema", "else", "if", "items", "not"),
    *("propertyNames", "then", "unevaluatedItems", "unevaluatedProperties"),
}
SCHEMA_LIST_KEYWORDS = {"allOf", "anyOf", "oneOf", "prefixItems"}
SCHEMA_MAP_KEYWORDS = {"dependentSchemas", "patternProperties", "properties"}


class SchemaError(ValueError):
    """A schema that cannot be used, and why."""


def subschemas(schema: Any) -> Iterator[Any]:
    """Yield the direct subschemas of a normalized schema."""
    for key, value in schema.items() if isinstance(schema, dict) else ():
        if key in SINGLE_SCHEMA_KEYWORDS:
            yield value
        elif key in SCHEMA_LIST_KEYWORDS:
            yield from value
        elif key in SCHEMA_MAP_KEYWORDS:
            yield from value.values()


def references(schema: Any) -> Iterator[str]:
    """Yield the name of each definition that the schema or its subschemas refer to."""
    if isinstance(schema, dict) and "$ref" in schema:
        yield schema["$ref"].removeprefix(DEFS)
    for each in subschemas(schema):
        yield from references(each)
