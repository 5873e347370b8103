"""Checks which tools a fault can hit, and refuses one that can hit none."""

import fnmatch
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from chaos.core import validation
from chaos.core.actions import ToolInfo
from chaos.core.agent_tools import EDIT_FROM_TEXT
from chaos.core.brokers import PUBLISH
from chaos.core.fault import ToolFault
from chaos.core.http_operations import RequestPattern
from chaos.core.http_route import READING_METHODS
from chaos.core.tool import Tool


def check_aim(fault: ToolFault, tools: Mapping[str, Tool]) -> Callable[[Tool], bool]:
    """Return a test of which tools a fault can hit. Refuse a fault that can hit none."""
    named = [tool for tool in tools.values() if _names(fault.tool, tool)]
    if not named:
        routes = [str(tool.http) for tool in tools.values() if tool.http and "/" in fault.tool]
        raise ValueError(
            f"{fault!r} is aimed at {fault.tool!r}, but there is no such tool. "
            + validation.nearest(fault.tool, routes or tools)
        )
    if fault.family == "data" or type(fault).__name__ in _NOT_FOR_A_PUBLISH:
        named = [tool for tool in named if tool.name != PUBLISH]
        if not named:
            raise ValueError(
                f"{fault!r} cannot strike a publish, whose caller gets the library's own job and "
                "no reply. Aim it at the tool that publishes."
            )
    if not (named := [tool for tool in named if not tool.in_agent or _suits_agents_tools(fault)]):
        raise ValueError(
            f"{fault!r} cannot strike a tool that the agent runs itself, whose call can only be "
            "held back or given another result. List the tool in chaos.function_world, http_world "
            "or mcp_world."
        )
    suited = _suited(fault, named)
    wanted = set(fault.where or ())
    matched = {tool.name for tool in suited if _takes(tool, wanted)}
    if not matched:
        known = {name: None for tool in suited for name in tool.signature.parameters}
        unknown = min(wanted - set(known) or wanted)
        raise ValueError(
            f"{fault!r} has {unknown!r} in where=, but its tool has no such parameter. "
            + validation.nearest(unknown, known)
        )
    offers = {name: ToolInfo(tool) for name, tool in tools.items()}
    fitting = {name for name in sorted(matched) if fault.suits(name, offers)}
    if not fitting:
        raise ValueError(f"{fault!r} suits none of these tools: {', '.join(sorted(matched))}.")
    return lambda tool: tool.name in fitting


def check_growing_aim(
    fault: ToolFault,
    tools: Mapping[str, Tool],
    check: Callable[[ToolFault], Callable[[Tool], bool]],
) -> Callable[[Tool], bool]:
    """Extend a `check` to the tools that an MCP server may add during a trial."""
    is_named = any(_names(fault.tool, tool) for tool in tools.values())
    try:
        hits_first = check(fault)
    except ValueError:
        if is_named or validation.is_near(fault.tool, tools):
            raise
        hits_first = _no_tool

    def hits(tool: Tool) -> bool:
        if tool.name in tools or tool.definition is None:
            return hits_first(tool)
        try:
            return not tool.is_unlisted and check_aim(fault, {**tools, tool.name: tool})(tool)
        except ValueError:
            return False

    return hits


def _no_tool(tool: Tool) -> bool:
    return False


def check_program_aim(fault: ToolFault, tools: Mapping[str, Tool]) -> Callable[[Tool], bool]:
    """Do as `check_aim` does for a program in a repo, whose own tools only its model knows."""
    validation.one_of(f"{type(fault).__name__}.needs", fault.needs, _NEEDS)
    suits = _NEEDS[fault.needs][1]
    ours: Callable[[Tool], bool] = _no_tool
    for_own = _suits_agents_tools(fault) or type(fault).__name__ == "DelayedWrite"
    try:
        ours = check_aim(fault, tools)
    except ValueError:
        if not for_own:
            raise

    def hits(tool: Tool) -> bool:
        if EDIT_FROM_TEXT in tool.roles:  # It has happened already, and can only be undone.
            return fault.needs == "edit" and _names(fault.tool, tool)
        return for_own and _names(fault.tool, tool) and suits(tool) if tool.in_agent else ours(tool)

    return hits


def _suits_agents_tools(fault: ToolFault) -> bool:
    return type(fault).__name__ not in _NOT_FOR_THE_AGENTS_TOOLS


def check_route_aim(fault: ToolFault) -> Callable[[Tool], bool]:
    """Do as `check_aim` does for a real server, whose routes are unknown until they are called."""
    pattern = RequestPattern.parse(fault.tool)
    if pattern is None:
        raise ValueError(
            f'{fault!r} is aimed at a real server, so it needs a route such as "POST /charges", an '
            'operation such as "SendMessage", or both: "POST /#SendMessage".'
        )
    if pattern.method in READING_METHODS:
        _suited(fault, [Tool(fault.tool, check_aim, writes=False)])
    suits = _NEEDS[fault.needs][1]
    return lambda tool: pattern.matches(tool.name) and suits(tool)


def check_server_aim(fault: ToolFault, tools: Mapping[str, Tool]) -> Callable[[Tool], bool]:
    """Do as `check_aim` does for a real server, and for any tools that its world also has."""
    if fault.tool in tools:
        return check_aim(fault, tools)
    hits_route = check_route_aim(fault)
    try:
        hits_tool = check_aim(fault, tools)
    except ValueError:  # It may still meet a route.
        return lambda tool: tool.name not in tools and hits_route(tool)
    return lambda tool: hits_tool(tool) if tool.name in tools else hits_route(tool)


def _names(pattern: str, tool: Tool) -> bool:
    if pattern == tool.name or fnmatch.fnmatchcase(tool.name, pattern):
        return True
    if tool.http is None or "/" not in pattern:
        return False
    return any(fnmatch.fnmatchcase(form, pattern) for form in (str(tool.http), tool.http.path))


def _suited(fault: ToolFault, tools: Sequence[Tool]) -> list[Tool]:
    validation.one_of(f"{type(fault).__name__}.needs", fault.needs, _NEEDS)
    words, suits = _NEEDS[fault.needs]
    suited = [tool for tool in tools if suits(tool)]
    if not suited:
        names = ", ".join(tool.name for tool in tools)
        raise ValueError(f"{fault!r} needs {words}, so it cannot be aimed at {names}.")
    if fault.needs == "queue":
        return [tool for tool in suited if tool.delivery] or suited
    return suited


def _has_role(role: str, ours: Sequence[str], tool: Tool) -> bool:
    return tool.writes and (role in tool.roles or tool.name in ours)


def _takes(tool: Tool, names: set[str]) -> bool:
    parameters = tool.signature.parameters
    return names <= set(parameters) or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


_NOT_FOR_A_PUBLISH = (
    "ErrorAsSuccess",
    "ExternalEdit",
    "PartialWrite",
    "SchemaDrift",
    "ToolRemoved",
)
_NOT_FOR_THE_AGENTS_TOOLS = (
    "DelayedWrite",
    "DuplicateDelivery",
    "PartialWrite",
    "Reordered",
    "SchemaDrift",
    "ToolRemoved",
)
_EDITS = ("write_file", "edit_file", "apply_patch")
_NEEDS: dict[str, tuple[str, Any]] = {
    "any": ("a tool", lambda tool: True),
    "read": ("a @read tool", lambda tool: not tool.writes),
    "write": ("a @write tool", lambda tool: tool.writes),
    "edit": ("a repo's edit tools", partial(_has_role, "edit", _EDITS)),
    "command": ("a repo's shell", partial(_has_role, "command", ("shell",))),
}
_NEEDS["queue"] = _NEEDS["undoable"] = _NEEDS["write"]
_NEEDS["past"] = _NEEDS["read"]
