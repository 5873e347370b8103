"""Validates a tool's reply against its declared return type."""

import inspect
import json
from functools import cache
from typing import Any

from pydantic import TypeAdapter

Schema = dict[str, Any]


def as_declared(reply: Any, declared: Any) -> Any:
    """Return the reply under its declared field names. Raise ValueError if it does not fit."""
    if isinstance(reply, str) and reply.startswith(('"', "{", "[")) and "\n" not in reply:
        json.loads(reply)  # JSON that does not parse was damaged on the way.
    adapter, schema = _adapter_and_schema(declared)
    reply = _with_declared_names(reply, schema, schema.get("$defs", {}))
    adapter.validate_python(reply, strict=True)
    return reply


@cache
def _adapter_and_schema(declared: Any) -> tuple[TypeAdapter[Any], Schema]:
    adapter = TypeAdapter(Any if declared is inspect.Signature.empty else declared)
    return adapter, adapter.json_schema()


def _with_declared_names(value: Any, schema: Schema, definitions: Schema) -> Any:
    """Where a record lacks one required field and has one unknown one, take them for the same."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    for option in schema.get("anyOf", ()):
        value = _with_declared_names(value, option, definitions)
    if isinstance(value, list) and "items" in schema:
        return [_with_declared_names(item, schema["items"], definitions) for item in value]
    if not (isinstance(value, dict) and "properties" in schema):
        return value
    fields = schema["properties"]
    unknown, missing = value.keys() - fields.keys(), {*schema.get("required", ())} - value.keys()
    if len(unknown) == len(missing) == 1:
        value = {min(missing) if name in unknown else name: each for name, each in value.items()}
    return {n: _with_declared_names(v, fields.get(n, {}), definitions) for n, v in value.items()}
