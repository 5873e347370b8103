"""Finds tool definitions in a document, in any provider's format and at any nesting."""

from functools import partial
from typing import Any

from chaos.core.documents import parse_json
from chaos.core.input_limits import LimitExceeded
from chaos.schemas.keywords import Schema, SchemaError
from chaos.schemas.normalization import normalize
from chaos.schemas.openapi import is_openapi, operations
from chaos.schemas.tool_definitions import RawDefinition, SkippedTool

Entries = list[RawDefinition | SkippedTool]

_INPUTS = (
    "inputSchema",
    "input_schema",
    "parameters",
    "parametersJsonSchema",
    "parameters_json_schema",
)
_OUTPUTS = ("outputSchema", "output_schema", "response")
_LISTS = ("tools", "functions", "function", "functionDeclarations", "function_declarations")
_UNNAMED = "entry "
_WRAPPERS = ("function", "custom", "toolSpec")
# These keys hold conversations or schemas, never tool definitions.
_IGNORED_KEYS = ("messages", "question", "tool_calls", "properties", "capabilities")


def entries_in(value: Any, *, listed: bool = False) -> Entries | None:
    """Return the tool entries in `value`, or None. `listed` means that it is a tool list."""
    if isinstance(value, list):
        found = [entries_in(each) for each in value]
        if listed or any(map(_is_tool, value)):
            pairs = enumerate(zip(value, found, strict=True), 1)
            found = [_in_a_list(each, n) if f is None else f for n, (each, f) in pairs]
        return _joined(found) if value else [] if listed else None
    if not isinstance(value, dict):
        return None
    if is_openapi(value):
        return list(operations(value))
    if _is_tool(value):
        return [_entry(value, "a tool")]
    return _joined([_under(key, each) for key, each in value.items() if key not in _IGNORED_KEYS])


def names_a_tool(found: Entries) -> bool:
    """Return whether any entry has a name. An unrelated list called "tools" has none."""
    return any(
        isinstance(each, RawDefinition) or not each.name.startswith(_UNNAMED) for each in found
    )


def _under(key: str, value: Any) -> Entries | None:
    by_name = key in _LISTS and isinstance(value, dict) and not _is_tool(value)
    if by_name and any(_has_input(each) for each in value.values()):
        value = [{"name": n, **t} if isinstance(t, dict) else t for n, t in value.items()]
    return entries_in(value, listed=key in _LISTS)


def _joined(found: list[Entries | None]) -> Entries | None:
    lists = [each for each in found if each is not None]
    return [entry for each in lists for entry in each] if lists else None


def _unwrapped(value: dict[str, Any]) -> dict[str, Any]:
    inner = [value[key] for key in _WRAPPERS if isinstance(value.get(key), dict)]
    return inner[0] if inner else value


def _has_input(value: Any) -> bool:
    return isinstance(value, dict) and any(key in value for key in _INPUTS)


def _is_tool(value: Any) -> bool:
    if not isinstance(value, dict) or is_openapi(value):
        return False
    tool = _unwrapped(value)
    is_a_call = "arguments" in tool and not _has_input(tool)
    return (
        "name" in tool and not is_a_call and (_has_input(tool) or value.get("type") == "function")
    )


def _in_a_list(value: Any, number: int) -> Entries:
    place = f"{_UNNAMED}{number}"
    if not isinstance(value, dict):
        return [SkippedTool(place, f"A tool must be an object, not {value!r:.60}.")]
    if "jsonrpc" in value:
        return []
    built_in = value.get("type") not in (None, "function", "custom") and not _has_input(value)
    name = value.get("server_label", value.get("type"))
    return [_entry({"name": name, **value} if built_in else value, place)]


def _entry(given: dict[str, Any], place: str) -> RawDefinition | SkippedTool:
    tool = _unwrapped(given)
    name, description = tool.get("name"), tool.get("description")
    if not isinstance(name, str) or not name.strip():
        return SkippedTool(place, f"A tool's name must be text, not {name!r:.60}.")
    description = description if isinstance(description, str) else ""
    hints = tool.get("annotations")
    hints = hints if isinstance(hints, dict) else {}
    idempotent = hints.get("idempotentHint", hints.get("idempotent_hint")) is True
    return RawDefinition(
        name, description, _writes(hints), partial(_input, tool), partial(_output, tool), idempotent
    )


def _writes(hints: dict[str, Any]) -> bool | None:
    if isinstance(reads := hints.get("readOnlyHint", hints.get("read_only_hint")), bool):
        return not reads
    return True if hints.get("destructiveHint", hints.get("destructive_hint")) is True else None


def _input(tool: dict[str, Any]) -> Schema:
    schema = _schema(tool, _INPUTS)
    if schema is None:
        for key, value in tool.items():
            if (
                isinstance(value, dict)
                and isinstance(value.get("properties"), dict)
                and key not in _OUTPUTS
            ):
                raise SchemaError(f"Its schema is under {key!r:.60}. Call that inputSchema.")
    return {"type": "object", **(schema or {"properties": {}})}


def _output(tool: dict[str, Any]) -> Schema | None:
    return _schema(tool, _OUTPUTS)


def _schema(tool: dict[str, Any], keys: tuple[str, ...]) -> Schema | None:
    schema = next((tool[key] for key in keys if tool.get(key) not in (None, [])), None)
    if isinstance(schema, dict) and list(schema) == ["json"]:  # Bedrock's wrapping.
        schema = schema["json"]
    if isinstance(schema, str):
        try:
            schema = parse_json(schema)
        except LimitExceeded as error:
            raise SchemaError(str(error)) from None
        except ValueError:
            raise SchemaError(f"A schema must be an object, not {schema!r:.60}.") from None
    if schema is not None and not isinstance(schema, dict):
        raise SchemaError(f"A schema must be an object, not {schema!r:.60}.")
    return None if schema is None else normalize(schema)
