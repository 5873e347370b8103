"""Rejects a schema that is invalid, or whose references would make validation too slow."""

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
    SCHEMA_LIST_KEYWORDS,
    SCHEMA_MAP_KEYWORDS,
    SINGLE_SCHEMA_KEYWORDS,
    Schema,
    SchemaError,
)

_METASCHEMA = Draft202012Validator(Draft202012Validator.META_SCHEMA)


def check_schema(schema: Any, pointer: str = "#") -> Any:
    """Return the schema, or raise `SchemaError` if it is invalid.

    The metaschema is slow, so each keyword is checked separately and the result is cached.
    """
    if not isinstance(schema, dict | bool):
        raise SchemaError(f"The schema at {pointer} must be an object, not {schema!r:.60}.")
    for key, value in schema.items() if isinstance(schema, dict) else ():
        if key in SINGLE_SCHEMA_KEYWORDS:
            check_schema(value, f"{pointer}/{key}")
        elif key in SCHEMA_LIST_KEYWORDS and isinstance(value, list) and value:
            for index, each in enumerate(value):
                check_schema(each, f"{pointer}/{key}/{index}")
        elif key in SCHEMA_MAP_KEYWORDS and isinstance(value, dict):
            for name, each in value.items():
                check_schema(each, f"{pointer}/{key}/{name}")
        elif key in ("$ref", "description", "title") and isinstance(value, str):
            continue
        elif error := _keyword_error(json.dumps({key: value}, default=repr)):
            raise SchemaError(f"The schema is not valid at {pointer}/{key}: {error:.200}.")
    return schema


@lru_cache(maxsize=4096)
def _keyword_error(keyword: str) -> str | None:
    error = best_match(_METASCHEMA.iter_errors(json.loads(keyword)))
    return error.message if error else None


def check_reference_limits(definitions: Schema) -> None:
    """Reject `$ref`s that loop on one value, nest too deeply, or expand exponentially."""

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
        cycle = " -> ".join(error.args[1])
        raise SchemaError(f"A $ref leads back to itself for the same value: {cycle}.") from None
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
