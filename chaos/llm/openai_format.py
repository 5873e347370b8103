"""What OpenAI's two wire formats share: errors, tool choice, and Azure's deployments."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, unquote

from chaos.core.model_messages import ToolUse
from chaos.llm.wire_format import Json, Refusal, WireFormat, without

_DEPLOYMENT = re.compile(r"^([^?]*/deployments/)([^/?]+)")


class OpenAIFormat(WireFormat):
    unread_fields = frozenset({"service_tier", "store"})

    def model(self, body: Json, target: str) -> str:
        deployment = _DEPLOYMENT.match(target)
        return str(body.get("model") or (unquote(deployment[2]) if deployment else ""))

    def with_model(self, body: Json, target: str, name: str) -> tuple[Json, str]:
        target = _DEPLOYMENT.sub(lambda found: found[1] + quote(name, safe=""), target)
        return {**body, "model": name}, target

    def without_tools(self, body: Json, hidden: Callable[[str], bool]) -> Json:
        offered = body.get("tools") or []
        kept = visible_tools(offered, hidden)
        if kept == offered:
            return body
        if not kept:
            return without(body, "tools", "tool_choice", "parallel_tool_calls")
        body, choice = {**body, "tools": kept}, body.get("tool_choice")
        if not isinstance(choice, dict):
            return body
        if "allowed_tools" in choice:
            allowed = visible_tools([choice["allowed_tools"]], hidden)
            choices = [{**choice, "allowed_tools": each} for each in allowed]
        else:
            choices = visible_tools([choice], hidden)
        return {**body, "tool_choice": choices[0]} if choices else without(body, "tool_choice")

    def forbid_calls(self, body: Json) -> Json:
        return {**body, "tool_choice": "none"} if self.tools(body) or body.get("tools") else body

    def error(self, status: int, message: str) -> Json:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        code = {401: "invalid_api_key", 429: "rate_limit_exceeded"}.get(status)
        code = "context_length_exceeded" if "context length" in message else code
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def refusal(self, refusal: Refusal) -> Json:
        error = self.error(400, refusal.message)["error"]
        return {"error": {**error, "param": refusal.param, "code": refusal.code}}


def definition(tool: Json) -> Json:
    """Return the part of a tool, or of a call, that holds its name."""
    inner: Json = tool.get(call_keys(tool)[0]) or tool
    return inner


def call_keys(call: Json) -> tuple[str, str]:
    """Return the keys of a chat call's definition and arguments. Some servers send both kinds."""
    is_custom = call.get("type") == "custom" or (call.get("custom") and not call.get("function"))
    return ("custom", "input") if is_custom else ("function", "arguments")


def tool_schemas(tools: Any) -> dict[str, Any]:
    """Return the schemas of a list of tools, and of those in its namespaces, by name."""
    schemas: dict[str, Any] = {}
    for tool in map(definition, tools or ()):
        if isinstance(tool.get("tools"), list):
            schemas |= tool_schemas(tool["tools"])
        elif "name" in tool:
            schemas[tool["name"]] = tool.get("parameters", tool.get("input_schema"))
    return schemas


def find_tool(tools: Any, name: str) -> tuple[Json, str | None]:
    """Return a tool's entry, or an empty one, and the name of its namespace."""
    for tool in tools or ():
        if isinstance(tool.get("tools"), list):
            found, namespace = find_tool(tool["tools"], name)
            if found:
                return found, tool.get("name") if tool.get("type") == "namespace" else namespace
        elif definition(tool).get("name") == name:
            return tool, None
    return {}, None


def custom_input(call: ToolUse) -> str:
    """Return the free text that a custom tool takes, which a script gives as `input=`."""
    text = call.args.get("input")
    return text if isinstance(text, str) and len(call.args) == 1 else call.arguments


def visible_tools(tools: list[Json], hidden: Callable[[str], bool]) -> list[Json]:
    """Filter a list of tools and of groups of them. A group that is left empty goes too."""
    kept = []
    for tool in tools:
        if tool.get("tools"):
            members = visible_tools(tool["tools"], hidden)
            kept += [{**tool, "tools": members}] if members else []
        elif not hidden(definition(tool).get("name", "")):
            kept.append(tool)
    return kept
