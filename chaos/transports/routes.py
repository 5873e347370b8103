"""Serves a world's tools over HTTP: turns a request into a tool call, and its reply into JSON."""

import types
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs, unquote

from chaos.core.actions import RawBody
from chaos.core.calls import CallTarget, ToolRequest, ToolResponse
from chaos.core.documents import parse_json
from chaos.core.errors import ToolError
from chaos.core.tool import Tool
from chaos.transports.apis.recognition import envelope_of
from chaos.transports.apis.request import ParsedRequest
from chaos.transports.failures import failure_to_http
from chaos.transports.http import HttpRequest, HttpResponse, json_response, to_json_data

_BY_NAME = "/tools/"


@dataclass(frozen=True)
class RouteService:
    """Serves a trial's tools at their HTTP routes."""

    trial: CallTarget

    def handle(self, http: HttpRequest) -> HttpResponse:
        if listing := self._listing(http):
            return listing
        return self._respond(http, self.trial.send(to_call(self.trial, http)))

    async def ahandle(self, http: HttpRequest) -> HttpResponse:
        if listing := self._listing(http):
            return listing
        return self._respond(http, await self.trial.asend(to_call(self.trial, http)))

    def _respond(self, http: HttpRequest, response: ToolResponse) -> HttpResponse:
        if response.failure is None:
            return reply_to_http(response.value)
        return failure_to_http(self.trial, envelope_of(ParsedRequest(http)), response)

    def _listing(self, http: HttpRequest) -> HttpResponse | None:
        """Answer `GET /tools` in MCP's format, unless the world has that route. It is no step."""
        tools, path = self.trial.tools, http.target.partition("?")[0]
        if (http.method, path.rstrip("/")) != ("GET", "/tools") or _find(tools, "GET", path):
            return None
        listed = [
            {"name": name, "description": tool.description, "inputSchema": tool.schema}
            for name, tool in tools.items()
        ]
        return json_response(200, {"tools": listed})


def to_call(trial: CallTarget, http: HttpRequest) -> ToolRequest:
    path, _, query = http.target.partition("?")
    path = path or "/"
    found = _find({**trial.withdrawn, **trial.tools}, http.method, path)
    if found is None:
        return ToolRequest(f"{http.method} {path}", {}, _no_route(trial.tools, http.method, path))
    tool, fields = found
    in_path = _typed(tool, {tool.renamed.get(name, name): [text] for name, text in fields.items()})
    args = _typed(tool, parse_qs(query, keep_blank_values=True))
    key = http.headers.get("idempotency-key")
    if key is not None and "idempotency_key" in tool.signature.parameters:
        args["idempotency_key"] = key
    try:
        args |= _body(tool, http, taken={*args, *in_path})
    except ValueError as error:
        refusal = tool.parameters.refusal(f"the body must be a JSON object or a form ({error})")
        return ToolRequest(tool.name, args | in_path, refusal)
    args |= in_path
    order = {name: place for place, name in enumerate(tool.signature.parameters)}
    args = dict(sorted(args.items(), key=lambda item: order.get(item[0], len(order))))
    return ToolRequest(tool.name, args, gave_up=http.gave_up)


def reply_to_http(reply: Any) -> HttpResponse:
    if isinstance(reply, RawBody):
        headers = {"Content-Type": reply.content_type}
        return HttpResponse(200, headers, reply.encode("utf-8", "replace"))
    return json_response(200, to_json_data(reply))


def _find(tools: Mapping[str, Tool], method: str, path: str) -> tuple[Tool, dict[str, str]] | None:
    matches = [
        (tool, fields)
        for tool in tools.values()
        if tool.http
        and tool.http.method == method
        and (fields := tool.http.match(path)) is not None
    ]
    if matches:  # Prefer /users/me to /users/{id}.
        return min(matches, key=lambda match: len(match[1]))
    name = unquote(path.removeprefix(_BY_NAME))
    if method == "POST" and path.startswith(_BY_NAME) and name in tools:
        return tools[name], {}
    return None


def _no_route(tools: Mapping[str, Tool], method: str, path: str) -> ToolError:
    routes = [str(tool.http or f"POST {_BY_NAME}{name}") for name, tool in tools.items()]
    other_method = any(t.http and t.http.match(path) is not None for t in tools.values())
    message = f"There is no route {method} {path}. Choose from: {', '.join(routes)}."
    return ToolError(message, 405 if other_method else 404)


def _typed(tool: Tool, texts: Mapping[str, list[str]]) -> dict[str, Any]:
    return {name: tool.parameters.from_text(name, each) for name, each in texts.items()}


def _body(tool: Tool, http: HttpRequest, taken: set[str]) -> dict[str, Any]:
    if not http.body.strip():
        return {}
    # curl labels any -d as a form, so JSON is recognised by its first character.
    is_form = "x-www-form-urlencoded" in http.headers.get("content-type", "")
    if is_form and not http.body.lstrip().startswith((b"{", b"[")):
        return _typed(tool, parse_qs(http.body.decode(), keep_blank_values=True))
    data = parse_json(http.body)
    parameters = tool.signature.parameters
    rest = [name for name in parameters if name not in taken]
    body_parameters = [name for name in rest if _is_structured(parameters[name].annotation)]
    others_optional = all(
        name in body_parameters or name in tool.parameters.defaults for name in rest
    )
    if len(body_parameters) == 1 and others_optional:
        optional = body_parameters[0] in tool.parameters.defaults
        if not isinstance(data, dict) or not (
            body_parameters[0] in data or (optional and data.keys() <= {*rest})
        ):
            return {body_parameters[0]: data}
    if not isinstance(data, dict):
        raise ValueError(f"it is {type(data).__name__}")
    return data


def _is_structured(hint: Any) -> bool:
    """Return whether a parameter of this type can take the whole request body."""
    kind = typing.get_origin(hint) or hint
    if kind in (typing.Annotated, typing.Union, types.UnionType):
        options = typing.get_args(hint)[: 1 if kind is typing.Annotated else None]
        return all(_is_structured(option) for option in options if option is not type(None))
    has_fields = hasattr(kind, "model_fields") or hasattr(kind, "__dataclass_fields__")
    return has_fields or (isinstance(kind, type) and issubclass(kind, dict | list))
