"""The words of JSON Schema 2020-12, and the places where one schema holds others."""

from collections.abc import Iterator
from typing import Any

Schema = dict[str, Any]

DEFS = "#/$defs/"
TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")

# By what they hold: one schema, a list of them, or some by name.
ONE = {
    *("additionalProperties", "contains", "contentSchema", "else", "if", "items", "not"),
    *("propertyNames", "then", "unevaluatedItems", "unevaluatedProperties"),
}
LISTED = {"allOf", "anyOf", "oneOf", "prefixItems"}
NAMED = {"dependentSchemas", "patternProperties", "properties"}


class SchemaError(ValueError):
    """A schema that cannot be used, and why."""


def subschemas(schema: Any) -> Iterator[Any]:
    """The schemas directly within one that is in the dialect."""
    for key, value in schema.items() if isinstance(schema, dict) else ():
        if key in ONE:
            yield value
        elif key in LISTED:
            yield from value
        elif key in NAMED:
            yield from value.values()


def references(schema: Any) -> Iterator[str]:
    """The names of the definitions that a schema refers to directly."""
    if isinstance(schema, dict) and "$ref" in schema:
        yield schema["$ref"].removeprefix(DEFS)
    for each in subschemas(schema):
        yield from references(each)
