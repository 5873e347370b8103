"""Makes a world's tool from a JSON Schema of its arguments."""

import dataclasses
import inspect
import keyword
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from chaos.adapters.external_world import as_method
from chaos.core.frozen_time import real_datetime_module
from chaos.core.tool import DECLARATION, PythonView, Tool, read, write
from chaos.core.values import plain

_TYPES = {
    "string": str,
    "integer": int,
    "number": float,
    "boolean": bool,
    "array": list,
    "object": dict,
}
_OWN_PARAMETERS = ("_world", "_others")
_MORE_NAMES = ("$ref", "additionalProperties", "allOf", "anyOf", "if", "oneOf", "patternProperties")


def schema_tool(
    body: Callable[..., Any],
    name: str,
    schema: Any,
    description: str | None,
    *,
    writes: bool,
    repeatable: bool = False,
) -> Any:
    """Declare `body(world, /, **arguments)` as a tool that takes what `schema` describes.

    The body gets the arguments as they were sent, under the schema's names and with no default
    filled in. It is the body's job to validate them.
    """
    schema = _with_usable_root(schema)
    method = as_method(body, name, _wire_signature(schema), description)
    method = (write if writes else read)(name=name)(method)
    tool = dataclasses.replace(
        getattr(method, DECLARATION),
        given_schema=schema,
        repeatable=repeatable,
        validates=False,
        make_view=_view,
        find_misfit=_SchemaCheck(schema).misfit,
    )
    setattr(method, DECLARATION, tool)
    return method


class _SchemaCheck:
    def __init__(self, schema: dict[str, Any]) -> None:
        self._schema = schema

    def misfit(self, arguments: Mapping[str, Any]) -> str | None:
        error = next(self._validator.iter_errors(plain(dict(arguments))), None)
        return f"{error.json_path}: {error.message:.200}" if error else None

    @cached_property
    def _validator(self) -> Any:
        with real_datetime_module():
            from jsonschema import Draft202012Validator

            from chaos.schemas.keywords import SchemaError
            from chaos.schemas.normalization import normalize

        try:
            return Draft202012Validator(normalize(self._schema))
        except SchemaError:
            return Draft202012Validator({"required": self._schema.get("required", [])})


def _view(tool: Tool) -> PythonView:
    with real_datetime_module():
        from chaos.adapters.schema_signature import SchemaSignature

    return SchemaSignature(tool.schema, tool.description)


def _with_usable_root(given: Any) -> dict[str, Any]:
    """Return the schema with `properties` as a mapping and `required` as a list of names."""
    schema = dict(given) if isinstance(given, dict) else {"type": "object"}
    if not isinstance(schema.get("properties", {}), dict):
        schema["properties"] = {}  # PHP writes an empty mapping as [].
    if "required" in schema:
        listed = schema["required"] if isinstance(schema["required"], list) else []
        schema["required"] = [name for name in listed if isinstance(name, str)]
    return schema


def _wire_signature(schema: dict[str, Any]) -> inspect.Signature:
    """Return the real names, defaults and outermost types, which faults and HTTP forms go by."""
    required, properties = schema.get("required", ()), schema.get("properties", {})
    parameters = []
    for name in sorted(properties, key=lambda name: name not in required):
        if name.isidentifier() and not keyword.iskeyword(name) and name not in _OWN_PARAMETERS:
            part = properties[name] if isinstance(properties[name], dict) else {}
            parameters.append(
                inspect.Parameter(
                    name,
                    inspect.Parameter.POSITIONAL_OR_KEYWORD,
                    annotation=_TYPES.get(str(part.get("type")), Any),
                    default=inspect.Parameter.empty if name in required else part.get("default"),
                )
            )
    if len(parameters) < len(properties) or any(map(schema.get, _MORE_NAMES)):
        parameters.append(inspect.Parameter("_others", inspect.Parameter.VAR_KEYWORD))
    return inspect.Signature(parameters)
