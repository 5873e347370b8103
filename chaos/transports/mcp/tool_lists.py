"""A trial's tools as MCP lists them, and a real server's list as a trial's tools."""

from dataclasses import replace
from typing import Any

from chaos.core.calls import CallTarget, ToolHost
from chaos.core.tool import RESERVED_TOOLS, Tool
from chaos.transports.mcp.protocol import Json, McpServer, part


def name_in_trial(name: str) -> str:
    """The agent's own `escalate` and `ask` keep their names."""
    return f"{name}_" if name in RESERVED_TOOLS else name


def definitions_in(result: Json) -> list[Json]:
    """Return the tools of a `tools/list` result, with schemas repaired so that none spoils it."""
    entries = result["tools"] if isinstance(result.get("tools"), list) else []
    by_name: dict[str, Json] = {}
    for entry in entries:
        if isinstance(name := part(entry).get("name"), str) and name.strip():
            by_name.setdefault(name, _repaired(entry))
    return list(by_name.values())


def _repaired(entry: Json) -> Json:
    """PHP, for one, writes an empty object as []."""
    objects = ("outputSchema", "annotations", "_meta")
    kept = {k: v for k, v in entry.items() if k not in objects or isinstance(v, dict | None)}
    kept["inputSchema"] = _repaired_schema(entry.get("inputSchema"))
    kept["inputSchema"].setdefault("type", "object")
    if kept.get("outputSchema"):
        kept["outputSchema"] = _repaired_schema(kept["outputSchema"])
    return kept


def _repaired_schema(given: Any) -> Json:
    schema = dict(part(given))
    if "properties" in schema:
        schema["properties"] = {
            name: each if isinstance(each, dict | bool) else {}
            for name, each in part(schema, "properties").items()
        }
    if "required" in schema:
        names = schema["required"] if isinstance(schema["required"], list) else []
        schema["required"] = [name for name in names if isinstance(name, str)]
    return schema


def update_tools(trial: ToolHost, server: McpServer, listed: list[Json], *, is_whole: bool) -> None:
    """Give a trial the tools that its server lists now. What a fault has changed stays changed."""
    by_name = {name_in_trial(each["name"]): each for each in listed}
    for name, definition in by_name.items():
        known = trial.tools.get(name)
        if known is None and name not in trial.withdrawn:
            trial.set_tool(name, server.tool_for(definition))
        elif known and known.server is server and known.definition != definition:
            trial.set_tool(name, replace(server.tool_for(definition), renamed=known.renamed))
    for name, tool in list(trial.tools.items()) if is_whole else ():
        if tool.server is server and name not in by_name:
            trial.set_tool(name, None)


def as_offered(trial: CallTarget, server: McpServer, listed: list[Json]) -> list[Json]:
    """Return a page of a server's list, less the tools that the trial no longer offers."""
    pairs = ((trial.tools.get(name_in_trial(each["name"])), each) for each in listed)
    return [describe(tool, each) for tool, each in pairs if tool and tool.server is server]


def describe(tool: Tool, listed: Json | None = None) -> Json:
    if definition := listed or tool.definition:
        drifted = {"inputSchema": tool.schema} if tool.renamed else {}
        return {**definition, "name": tool.name, **drifted}
    # Clients call read-only tools without approval, and `escalate` calls a person.
    read_only = not tool.writes and tool.name != "escalate"
    return {
        "name": tool.name,
        "description": tool.description,
        "inputSchema": tool.schema,
        "annotations": {"readOnlyHint": read_only},
    }
