"""The HTTP transport: converts a request to a tool call, and the tool's response to HTTP."""

import json
import math
import re
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from typing import Any, Protocol
from urllib.parse import parse_qs, unquote

from chaos.core.actions import RawBody
from chaos.core.calls import CallTarget, ToolRequest, ToolResponse
from chaos.core.documents import parse_json
from chaos.core.errors import Abandoned, Disconnected, ToolError
from chaos.core.tool import Tool
from chaos.core.values import plain

_BY_NAME = "/tools/"
_SECONDS = re.compile(r"[0-9]{1,9}(\.[0-9]+)?")


@dataclass(frozen=True)
class HttpRequest:
    method: str
    target: str
    """The path below the transport's own URL, still percent-encoded, and the query."""
    headers: Mapping[str, str] = field(repr=False)
    """The headers, with names in lower case. They may hold credentials."""
    body: bytes = field(repr=False)
    url: str | None = None
    """The original URL, if the request was intercepted in process."""
    gave_up: Callable[[], bool] | None = field(default=None, compare=False, repr=False)
    """Whether the client has stopped waiting."""


@dataclass(frozen=True)
class HttpResponse:
    status: int
    headers: dict[str, str]
    body: bytes
    broken: str | None = None
    """The connection is "dropped" before any of this is sent, or "severed" after the body."""
    exception: BaseException | None = None
    """An exception to raise in a client in this process, in place of the response."""

    def header(self, name: str) -> str:
        return next((value for key, value in self.headers.items() if key.lower() == name), "")

    @property
    def retry_after(self) -> float | None:
        """The Retry-After header in seconds. A date is ignored, as a trial has its own clock."""
        wait = self.header("retry-after").strip()
        return float(wait) if _SECONDS.fullmatch(wait) else None

    def header_lines(self) -> list[tuple[str, str]]:
        """Return the headers to send, with a multi-line value as a repeated header.

        Content-Length is one byte too large for a severed body, so that the client notices.
        """
        length = len(self.body) + (self.broken == "severed")
        lines = [(name, line) for name, value in self.headers.items() for line in value.split("\n")]
        return [*lines, ("Content-Length", str(length))]


DROPPED = HttpResponse(502, {}, b"", broken="dropped")
TIMED_OUT = HttpResponse(504, {}, b"", broken="dropped")


class HttpService(Protocol):
    """Handles one trial's HTTP requests. It raises `Stopped` once the trial is over."""

    def handle(self, http: HttpRequest) -> HttpResponse: ...
    async def ahandle(self, http: HttpRequest) -> HttpResponse: ...


@dataclass(frozen=True)
class RouteService:
    """Serves a trial's tools at their HTTP routes."""

    trial: CallTarget

    def handle(self, http: HttpRequest) -> HttpResponse:
        return self._listing(http) or to_http(self.trial.send(to_call(self.trial, http)))

    async def ahandle(self, http: HttpRequest) -> HttpResponse:
        return self._listing(http) or to_http(await self.trial.asend(to_call(self.trial, http)))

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


def to_http(response: ToolResponse) -> HttpResponse:
    failure = response.failure
    if unanswered := dropped_connection(response):
        return unanswered
    if isinstance(body := response.value, RawBody):
        return HttpResponse(
            200, {"Content-Type": body.content_type}, body.encode("utf-8", "replace")
        )
    if failure is None:
        return json_response(200, to_json_data(response.value))
    http = json_response(failure.status, {"error": failure.message})
    if failure.retry_after is not None:
        http.headers["Retry-After"] = str(math.ceil(failure.retry_after))
    own = not isinstance(response.exception, ToolError)
    return replace(http, exception=response.exception) if own else http


def dropped_connection(response: ToolResponse) -> HttpResponse | None:
    """Return the dropped connection that a response calls for, or None if it has a reply."""
    if isinstance(response.exception, Abandoned):
        return TIMED_OUT
    return DROPPED if isinstance(response.exception, Disconnected) else None


def to_json_data(value: Any) -> Any:
    """Convert a reply to JSON data as a web framework would, with aliases and masked secrets."""
    from pydantic_core import to_jsonable_python

    try:
        data = plain(to_jsonable_python(value, fallback=plain))
    except ValueError:  # A cycle, or bytes that are not text.
        return plain(value)
    except BaseException as error:
        if type(error).__name__ != "PanicException":  # Rust's. It cannot be imported.
            raise
        raise RuntimeError(f"A tool's reply cannot be encoded as JSON: {error}") from None
    _sort_sets(value, data)
    return data


def _sort_sets(value: Any, data: Any) -> None:
    """Sort the lists that came from sets. Their order varies, which would break replays."""
    pairs: Iterable[tuple[Any, Any]] = ()
    if isinstance(data, list) and isinstance(value, Set):
        data.sort(key=json.dumps)
    elif isinstance(data, list) and isinstance(value, list | tuple):
        pairs = zip(value, data, strict=False)
    elif isinstance(data, dict) and not isinstance(value, Mapping):
        fields = getattr(type(value), "model_fields", {})
        names: dict[str, str] = {each.serialization_alias: name for name, each in fields.items()}
        nested = (key for key in data if isinstance(data[key], list | dict))
        pairs = ((getattr(value, names.get(key, key), None), data[key]) for key in nested)
    elif isinstance(data, dict) and len(value) == len(data):
        pairs = zip(value.values(), data.values(), strict=True)
    for part, sent in pairs:
        if isinstance(sent, list | dict):
            _sort_sets(part, sent)


def json_response(status: int, data: Any) -> HttpResponse:
    return HttpResponse(status, {"Content-Type": "application/json"}, json.dumps(data).encode())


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
