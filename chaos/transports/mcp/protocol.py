"""MCP's messages, and the interface between the transport and a real server behind it.

The protocol has two eras. Up to 2025-11-25, a client opens a session with `initialize`. From
2026-07-28 there is none, and each request names its version and capabilities in `_meta`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from chaos.core import input_limits
from chaos.core.tool import Tool
from chaos.transports.http import HttpResponse

Json = dict[str, Any]

HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
STATELESS_VERSION = "2026-07-28"

VERSION = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
CLIENT_INFO = "io.modelcontextprotocol/clientInfo"
SERVER_INFO = "io.modelcontextprotocol/serverInfo"
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
ENVELOPE = (VERSION, CAPABILITIES, CLIENT_INFO)

SESSION_HEADER = "mcp-session-id"
BRIDGE_HEADER = "x-chaos-stdio"
"""Marks the requests of the stdio bridge, whose client has no HTTP connection."""
EVENT_STREAM = "text/event-stream"

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
UNSUPPORTED_VERSION = -32022

POLL_SECONDS = 0.05


@dataclass(frozen=True)
class RpcReply:
    """The answer to a request.

    Attributes:
        message: The JSON-RPC response, whose id is not yet the client's.
        http: The HTTP response, if its status was an error or the connection is to be dropped.
        is_json_rpc: False if `message` only describes `http`, whose body was something else.
    """

    message: Json
    http: HttpResponse | None = None
    is_json_rpc: bool = True

    @property
    def result(self) -> Json | None:
        result = self.message.get("result")
        return result if isinstance(result, dict) else None

    @property
    def error(self) -> Json:
        return part(self.message, "error")

    @property
    def reason(self) -> str:
        words = str(self.error.get("message") or "The reply has no result.")
        return f"status {self.http.status}: {words}" if self.http else words


Sink = Callable[[Json, Callable[[Json], None]], None]
"""Takes a server's notification or request, and a function that sends the answer to a request."""


@dataclass(frozen=True)
class Requester:
    """Who waits for a request.

    Attributes:
        id: The request's id, as its client knows it.
        sink: Takes what the server sends before its reply.
        cancellation: Gives the parameters of the client's cancellation, once there is one.
    """

    id: Any = None
    sink: Sink | None = None
    cancellation: Callable[[], Json | None] = lambda: None


class Cancelled(Exception):
    """A request was cancelled, and the server has not answered it."""


class Link(Protocol):
    """One client's connection to a real server. It raises `ConnectionError` if that is lost."""

    is_open: bool

    def request(self, method: str, params: Json | None, caller: Requester) -> RpcReply: ...
    def notify(self, message: Json) -> None: ...
    def listen(self) -> None: ...
    def close(self) -> None: ...


class McpServer(Protocol):
    """A real server.

    Attributes:
        about: Its capabilities, instructions and `serverInfo`, as in the result of `initialize`.
        is_stateless: Whether it speaks the stateless protocol.
    """

    about: Json
    is_stateless: bool

    @property
    def tools_may_change(self) -> bool: ...
    def link(self, hello: Json | None, listener: Sink | None) -> Link: ...
    def tool_for(self, definition: Json) -> Tool: ...
    def closest_result(self, name: str, value: Any) -> Json | None: ...


def success(result: Json) -> RpcReply:
    return RpcReply({"result": result})


def error(code: int, message: str, **more: Any) -> RpcReply:
    return RpcReply({"error": {"code": code, "message": message, **more}})


def no_such_method() -> RpcReply:
    return error(METHOD_NOT_FOUND, "Method not found")


def response(request_id: Any, reply: RpcReply) -> Json:
    return {"jsonrpc": "2.0", **reply.message, "id": request_id}


def part(data: Any, *path: str) -> Json:
    """Return the object at a path, or an empty one if anything else is there."""
    for name in path:
        data = data.get(name) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def is_stateless(params: Json | None) -> bool:
    return VERSION in part(params, "_meta")


def agreed_version(hello: Json) -> str:
    wanted = hello.get("protocolVersion")
    return str(wanted) if wanted in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[-1]


def envelope_of(params: Json | None) -> Json:
    """Return what a further request of the same client needs among its parameters."""
    meta = {name: value for name, value in part(params, "_meta").items() if name in ENVELOPE}
    return {"_meta": meta} if meta else {}


def all_pages(ask: Callable[[Json], RpcReply], key: str) -> RpcReply:
    """Return a list's pages as one result, or the first error. `ask` takes the cursor."""
    items: list[Any] = []
    cursor: Json = {}
    for _ in range(input_limits.TOOL_PAGES):
        if (page := (reply := ask(cursor)).result) is None:
            return reply
        items += page[key] if isinstance(page.get(key), list) else []
        if not page.get("nextCursor"):
            return success({**page, key: items})
        cursor = {"cursor": page["nextCursor"]}
    raise input_limits.LimitExceeded(
        f"Its list of {key} has more than {input_limits.TOOL_PAGES:,} pages."
    )
