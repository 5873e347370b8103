"""The MCP transport: a trial's tools over streamable HTTP, and a bridge from stdio to that."""

import asyncio
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import mcp
from mcp import types
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from chaos.core import input_limits, threads
from chaos.core.calls import CallTarget, ToolRequest, ToolResponse
from chaos.core.documents import parse_json
from chaos.core.errors import Stopped
from chaos.core.tool import Tool
from chaos.transports.http import (
    HttpRequest,
    HttpResponse,
    dropped_connection,
    json_response,
    to_json_data,
)

_NAME = "tools"


class McpService:
    """Serves a trial's tools over MCP. It is stateless, so each request is one ASGI call."""

    def __init__(self, trial: CallTarget) -> None:
        self._trial = trial

    def handle(self, http: HttpRequest) -> HttpResponse:
        return threads.submit(self.ahandle(http)).result()

    async def ahandle(self, http: HttpRequest) -> HttpResponse:
        if http.method != "POST":  # There is no stream of notifications to listen to.
            return HttpResponse(405, {"Allow": "POST"}, b"")
        try:
            parse_json(http.body)
        except ValueError as error:
            reason = {"code": types.PARSE_ERROR, "message": str(error)}
            return json_response(400, {"jsonrpc": "2.0", "id": None, "error": reason})
        headers = [
            (name.encode("latin-1"), value.encode("latin-1"))
            for name, value in http.headers.items()
        ]
        scope = {
            "type": "http",
            "method": "POST",
            "path": "/",
            "query_string": b"",
            "headers": headers,
        }
        incoming: asyncio.Queue[dict[str, Any]] = asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": http.body})
        sent: list[Any] = []

        async def send(message: Any) -> None:
            sent.append(message)

        handlers = _Handlers(self._trial, http)
        server: Server[Any] = Server(
            _NAME, on_list_tools=handlers.list_tools, on_call_tool=handlers.call_tool
        )
        manager = StreamableHTTPSessionManager(
            server,
            json_response=True,
            stateless=True,
            max_request_body_size=input_limits.REQUEST_BYTES,
        )
        async with manager.run():
            await manager.handle_request(scope, incoming.get, send)
        body = b"".join(each.get("body", b"") for each in sent)
        handlers.check(sent[0]["status"], body)
        if handlers.response and (unanswered := dropped_connection(handlers.response)):
            return unanswered
        named = {name.decode(): value.decode() for name, value in sent[0]["headers"]}
        named.pop("content-length", None)
        return HttpResponse(sent[0]["status"], named, body)


class _Handlers:
    """The SDK's callbacks for one request.

    The SDK turns any exception into an error reply, which the agent would be scored on. So they
    keep their exception, and `check` raises it outside the SDK.
    """

    def __init__(self, trial: CallTarget, http: HttpRequest) -> None:
        self.response: ToolResponse | None = None
        self._trial = trial
        self._http = http
        self._called = False
        self._error: Exception | None = None

    async def list_tools(self, context: Any, params: Any) -> types.ListToolsResult:
        with self._keeping_errors():
            return types.ListToolsResult(tools=list(map(_describe, self._trial.tools.values())))

    async def call_tool(
        self, context: Any, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        with self._keeping_errors():
            arguments = dict(params.arguments or {})
            request = ToolRequest(params.name, arguments, gave_up=self._http.gave_up)
            try:
                # On a thread, as the tool may itself need this loop.
                self.response = response = await asyncio.wrap_future(
                    threads.in_thread(lambda: self._trial.send(request))
                )
            except Stopped as stop:  # Raised from a handler, it would leave the client waiting.
                return types.CallToolResult(content=[_text(str(stop))], is_error=True)
            return _result(response)

    def check(self, status: int, body: bytes) -> None:
        """Raise if a callback failed, or the SDK could not send its result."""
        if self._error:
            raise self._error
        if self._called and (status >= 500 or "error" in json.loads(body or "{}")):
            raise RuntimeError(f"The MCP SDK could not send a result: {body[:500]!r}")

    @contextmanager
    def _keeping_errors(self) -> Iterator[None]:
        self._called = True
        try:
            yield
        except Exception as error:
            self._error = error
            raise


def _describe(tool: Tool) -> types.Tool:
    # Clients call read-only tools without approval, and `escalate` calls a person.
    read_only = not tool.writes and tool.name != "escalate"
    return types.Tool(
        name=tool.name,
        description=tool.description,
        input_schema=tool.schema,
        annotations=types.ToolAnnotations(read_only_hint=read_only),
    )


def _result(response: ToolResponse) -> types.CallToolResult:
    if failure := response.failure:
        meta = {"status": failure.status, "retry_after": failure.retry_after}
        return types.CallToolResult(content=[_text(failure.message)], is_error=True, _meta=meta)
    data = to_json_data(response.value)
    text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    safe = _text(text)
    structured = data if isinstance(data, dict) and safe.text == text else None
    return types.CallToolResult(content=[safe], structured_content=structured)


def _text(text: str) -> types.TextContent:
    return types.TextContent(type="text", text=text.encode("utf-8", "backslashreplace").decode())


async def all_tools(client: mcp.Client) -> list[types.Tool]:
    tools, cursor = [], None
    for _ in range(input_limits.TOOL_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools
    raise input_limits.LimitExceeded(
        f"Its list of tools has more than {input_limits.TOOL_PAGES:,} pages."
    )


async def bridge(url: str) -> None:
    """Serve the tools at `url` on this process's stdio. It ends if that connection does."""
    async with mcp.stdio_server() as streams:
        try:
            await _relay(url, *streams)
        except Exception as error:
            print(
                f"pytest-chaos: the tools cannot be reached: {error!r}", file=sys.stderr, flush=True
            )
            # A clean exit would wait for a line on stdin, while the client waits for us.
            os._exit(2)


async def _relay(url: str, incoming: Any, outgoing: Any) -> None:
    async with mcp.Client(url) as client:

        async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
            return types.ListToolsResult(tools=await all_tools(client))

        async def call_tool(
            context: Any, params: types.CallToolRequestParams
        ) -> types.CallToolResult:
            return await client.call_tool(params.name, params.arguments)

        server: Server[Any] = Server(_NAME, on_list_tools=list_tools, on_call_tool=call_tool)
        await server.run(incoming, outgoing, server.create_initialization_options())
