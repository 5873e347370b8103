"""Converts each operation of an OpenAPI 3 or Swagger 2 document into a tool definition."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from chaos.schemas.keywords import Schema, SchemaError
from chaos.schemas.normalization import SchemaSource, prune_definitions
from chaos.schemas.schema_expansion import Shapes
from chaos.schemas.tool_definitions import RawDefinition, SkippedTool

_READS = ("get", "head", "options", "trace", "query")
_WRITES = ("post", "put", "patch", "delete")
# The specification says that parameters for these are ignored.
_IGNORED_HEADERS = ("accept", "authorization", "content-type")
_PARAMETER_ONLY_KEYS = ("name", "in", "required", "collectionFormat", "allowEmptyValue")
# A body with these keywords cannot be flattened, as they would then constrain the parameters too.
_WHOLE_OBJECT_KEYWORDS = (
    *("anyOf", "oneOf", "not", "if", "enum", "const", "minProperties", "maxProperties"),
    *("patternProperties", "propertyNames", "dependentRequired", "dependentSchemas"),
)


def is_openapi(value: dict[str, Any]) -> bool:
    return isinstance(value.get("openapi", value.get("swagger")), str | int | float) and any(
        key in value for key in ("info", "paths")
    )


def operations(document: dict[str, Any]) -> Iterator[RawDefinition | SkippedTool]:
    version = str(document.get("openapi", document.get("swagger")))
    if version.partition(".")[0] not in ("2", "3"):
        raise ValueError(f"OpenAPI {version!r:.20} cannot be read. Convert it to OpenAPI 3.")
    requests, replies = (
        SchemaSource(document, without="readOnly"),
        SchemaSource(document, without="writeOnly"),
    )
    for path, given in _object(document.get("paths"), "paths").items():
        if path.startswith("x-"):
            continue
        try:
            item = _object(requests.follow(given), "A path") | _object(given, "A path")
        except SchemaError as error:
            yield SkippedTool(path, str(error))
            continue
        for method, operation in item.items():
            if method.lower() not in _READS + _WRITES:
                continue
            name = f"{method.upper()} {path}"
            try:
                operation = _object(requests.follow(operation), "An operation")
            except SchemaError as error:
                yield SkippedTool(name, str(error))
                continue
            texts = [operation.get(key) for key in ("summary", "description")]
            yield RawDefinition(
                str(operation.get("operationId") or name),
                "\n\n".join(dict.fromkeys(t.strip() for t in texts if isinstance(t, str) and t)),
                method.lower() in _WRITES,
                partial(_input, requests, item, operation),
                partial(_output, replies, operation),
            )


def _input(source: SchemaSource, item: dict[str, Any], operation: dict[str, Any]) -> Schema:
    properties: Schema = {}
    required = []
    body = _object(source.follow(operation.get("requestBody")), "requestBody")
    for (name, location), parameter in _parameters(source, item, operation).items():
        if location == "body":
            body = parameter
        elif location != "header" or name.lower() not in _IGNORED_HEADERS:
            name = f"{name}_{location}" if name in properties else name
            bare = {
                key: value for key, value in parameter.items() if key not in _PARAMETER_ONLY_KEYS
            }
            schema = _content(parameter) if parameter.keys() & {"schema", "content"} else bare
            properties[name] = _with_description(schema, parameter)
            required += [name] * (location == "path" or _is_required(parameter))
    whole = {"type": "object", "properties": properties, "required": required}
    if not body:
        return source.normalize(whole)
    name = "body"
    while name in properties:
        name = f"request_{name}"
    properties[name] = _with_description(_content(body), body)
    required += [name] * _is_required(body)
    return _flatten_body(source.normalize(whole), name)


def _parameters(source: SchemaSource, *holders: dict[str, Any]) -> dict[tuple[str, str], Any]:
    found = {}
    for holder in holders:
        if not isinstance(listed := holder.get("parameters") or [], list):
            raise SchemaError(f"parameters must be a list, not {listed!r:.60}.")
        for each in listed:
            parameter = _object(source.follow(each), "A parameter")
            if parameter.get("name") is None:
                raise SchemaError(f"A parameter has no name: {parameter!r:.60}.")
            found[str(parameter["name"]), str(parameter.get("in"))] = parameter
    return found


def _flatten_body(schema: Schema, body: str) -> Schema:
    """Flatten the body's fields in beside the parameters, if that keeps the schema's meaning."""
    others = {name: each for name, each in schema["properties"].items() if name != body}
    shapes = Shapes(schema).of([schema["properties"][body]])
    if len(shapes) != 1 or "object" not in (shape := shapes[0]).likely_types:
        return schema
    fields = {name: shape.property_schemas(name) for name in shape.names}
    if not fields or fields.keys() & others or shape.describes_extras:
        return schema
    if any(map(shape.values_of, _WHOLE_OBJECT_KEYWORDS)):
        return schema
    merged = {n: s[0] if len(s) == 1 else {"allOf": s} if s else {} for n, s in fields.items()}
    required = [name for name in schema["required"] if name != body] + shape.required
    closed = {"additionalProperties": False} if False in shape.property_schemas(None) else {}
    return prune_definitions(
        {**schema, "properties": others | merged, "required": required, **closed}
    )


def _output(source: SchemaSource, operation: dict[str, Any]) -> Schema | None:
    schemas = []
    for status, given in _object(operation.get("responses"), "responses").items():
        if status.startswith("2"):
            schema = _content(_object(source.follow(given), "A response"))
            if schema and schema not in schemas:
                schemas.append(schema)
    if not schemas:
        return None
    return source.normalize({"anyOf": schemas} if schemas[1:] else schemas[0])


def _content(holder: dict[str, Any]) -> Any:
    """Return the schema for JSON content, or else for a form, or else the first one."""
    content = _object(holder.get("content"), "content")
    kinds = sorted(content, key=lambda kind: ("json" not in kind, "form" not in kind))
    schemas = [
        _object(each, "A media type").get("schema") for each in (holder, *map(content.get, kinds))
    ]
    return next((schema for schema in schemas if schema is not None), {})


def _with_description(schema: Any, holder: dict[str, Any]) -> Any:
    if isinstance(schema, dict) and isinstance(holder.get("description"), str):
        return {**schema, "description": holder["description"]}
    return schema


def _is_required(holder: dict[str, Any]) -> bool:
    if not isinstance(flag := holder.get("required") or False, bool):
        raise SchemaError(f"required must be true or false, not {flag!r:.60}.")
    return flag


def _object(value: Any, what: str) -> dict[str, Any]:
    if value is not None and not isinstance(value, dict):
        raise SchemaError(f"{what} must be an object, not {value!r:.60}.")
    return value or {}
