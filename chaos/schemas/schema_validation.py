"""Refusing a schema that is not valid, or that would take for ever to check a value by."""

import json
from collections.abc import Iterator
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from chaos.core import input_limits
from chaos.schemas.keywords import (
    DEFS,
    LISTED,
    NAMED,
    ONE,
    Schema,
    SchemaError,
)

_METASCHEMA = Draft202012Validator(Draft202012Validator.META_SCHEMA)


def checked(schema: Any, place: str = "#") -> Any:
    """The metaschema is slow, so it sees one keyword at a time, and each only once."""
    if not isinstance(schema, dict | bool):
        raise SchemaError(f"The schema at {place} must be an object, not {schema!r:.60}.")
    for key, value in schema.items() if isinstance(schema, dict) else ():
        if key in ONE:
            checked(value, f"{place}/{key}")
        elif key in LISTED and isinstance(value, list) and value:
            for index, each in enumerate(value):
                checked(each, f"{place}/{key}/{index}")
        elif key in NAMED and isinstance(value, dict):
            for name, each in value.items():
                checked(each, f"{place}/{key}/{name}")
        elif key in ("$ref", "description", "title") and isinstance(value, str):
            continue
        elif fault := _fault(json.dumps({key: value}, default=repr)):
            raise SchemaError(f"The schema is not valid at {place}/{key}: {fault:.200}.")
    return schema


@lru_cache(maxsize=4096)
def _fault(keyword: str) -> str | None:
    error = best_match(_METASCHEMA.iter_errors(json.loads(keyword)))
    return error.message if error else None


def refuse_endless(definitions: Schema) -> None:
    """A definition that needs itself for the very same value would be checked for ever, and one
    that needs another twice, which needs another twice, nearly so."""

    def in_place(schema: Any, depth: int) -> Iterator[tuple[str, int]]:
        if isinstance(schema, dict):
            if "$ref" in schema:
                yield schema["$ref"].removeprefix(DEFS), depth
            inner = [each for key in ("allOf", "anyOf", "oneOf") for each in schema.get(key, ())]
            inner += [schema.get(key) for key in ("not", "if", "then", "else")]
            for each in (*inner, *schema.get("dependentSchemas", {}).values()):
                yield from in_place(each, depth + 1)

    needs = {name: list(in_place(schema, 1)) for name, schema in definitions.items()}
    graph = {name: [other for other, _ in found] for name, found in needs.items()}
    try:
        order = list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        circle = " -> ".join(error.args[1])
        raise SchemaError(f"A $ref leads back to itself for the same value: {circle}.") from None
    depths: dict[str, int] = {}
    sizes: dict[str, int] = {}
    for name in order:
        depths[name] = max((depths[other] + depth for other, depth in needs[name]), default=0)
        sizes[name] = 1 + sum(sizes[other] for other in graph[name])
        if depths[name] > input_limits.DEPTH:
            raise SchemaError(
                f"The $refs in {name} are nested more than {input_limits.DEPTH} deep."
            )
        if sizes[name] > input_limits.REFERENCES:
            raise SchemaError(
                f"{name} follows more than {input_limits.REFERENCES:,} $refs to check one value."
            )
