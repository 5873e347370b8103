"""Connects to a real MCP server, and wraps its tools as a world's methods."""

import asyncio
import atexit
import re
import tempfile
from collections.abc import Coroutine, Mapping, Sequence
from concurrent.futures import Future, wait
from typing import Any, TypeVar

import mcp
from mcp import types

from chaos.adapters.external_world import SERVED_BY
from chaos.adapters.mcp_transports import over_http, over_stdio
from chaos.adapters.schema_tool import schema_tool
from chaos.core import input_limits, secrets, threads, validation
from chaos.core.command_line import split_words
from chaos.core.documents import check_depth, parse_json
from chaos.core.errors import ToolError
from chaos.core.redaction import redact
from chaos.core.tool import RESERVED_TOOLS
from chaos.core.values import plain
from chaos.transports.mcp import all_tools

T = TypeVar("T")

_START_SECONDS = 120
_TOO_DEEP = "recursion limit exceeded"  # As the SDK's parser says, at 200 levels.
# The SDK has a class for these only from 2.4, and several frameworks pin it below that.
_CLOSED = re.compile(r"Connection closed$|SSE stream (ended|failed)")


class McpConnection:
    def __init__(self, address: str | Sequence[str], env: Mapping[str, str] | None) -> None:
        self._address = address
        self._env = env
        secrets.remember_address(
            address if isinstance(address, str) else " ".join(map(str, address))
        )
        secrets.remember_variables(env or {})
        self.open()

    def open(self) -> None:
        """Start or connect to the server. This may be called again after `close`."""
        self._stderr = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._closing = asyncio.Event()
        self._refusal: ValueError | None = None
        self._waiting: set[asyncio.Future[Any]] = set()
        ready: Future[None] = Future()
        # One task enters and leaves the session, as the SDK's task groups require.
        self._session = threads.submit(
            self._run_session(self._server(self._address, self._env), ready)
        )
        waited: list[Future[None]] = [ready, self._session]
        wait(waited, _START_SECONDS, "FIRST_COMPLETED")
        if not ready.done():
            cause = (
                _first_error(self._session.exception())
                if self._session.done()
                else "it gave no answer"
            )
            self._session.cancel()
            with self._stderr:
                raise self._connection_error(self._refusal or cause)
        atexit.register(self.close)

    @property
    def is_open(self) -> bool:
        return not self._stderr.closed

    def send(self, name: str, arguments: dict[str, Any]) -> Future[types.CallToolResult]:
        return threads.submit(self._await_reply(self._client.call_tool(name, plain(arguments))))

    async def _await_reply(self, request: Coroutine[Any, Any, T]) -> T:
        """Await a request. One refused reply fails all pending ones, as its owner is unknown."""
        self._waiting.add(task := asyncio.ensure_future(request))
        try:
            return await task
        except (Exception, asyncio.CancelledError) as error:
            if getattr(error, "code", None) == types.PARSE_ERROR:
                await self._on_message(error)
            if self._refusal:
                raise self._connection_error(self._refusal) from None
            raise
        finally:
            self._waiting.discard(task)

    async def _on_message(self, message: object) -> None:
        """Fail on a reply that is too deep, which the SDK would drop while the call waits."""
        if isinstance(message, Exception) and _TOO_DEEP in str(message):
            self._refuse(
                input_limits.LimitExceeded(
                    f"Its reply is nested more than {input_limits.DEPTH} deep."
                )
            )

    def _refuse(self, error: ValueError) -> None:
        self._refusal = self._refusal or error
        for task in self._waiting:
            task.cancel()
        self._closing.set()

    def call(self, name: str, arguments: dict[str, Any]) -> Any:
        try:
            return reply_from_result(self.send(name, arguments).result())
        except input_limits.LimitExceeded as error:
            raise self._connection_error(error) from None
        except mcp.MCPError as error:
            if is_closed(error):
                raise self._connection_error(error) from None
            raise ToolError(str(error)) from None

    def stderr_tail(self) -> str:
        """Return the end of what a stdio server wrote to stderr, redacted."""
        self._stderr.seek(0)
        return redact(self._stderr.read())[-2000:]

    def _connection_error(self, cause: object) -> ConnectionError:
        text = f"The MCP server {self._address!r} cannot be used: {cause}\n{self.stderr_tail()}"
        return ConnectionError(redact(text.strip()))

    def _server(self, address: str | Sequence[str], env: Mapping[str, str] | None) -> Any:
        if isinstance(address, str) and address.startswith(("http://", "https://")):
            return over_http(address, self._refuse)
        words = (
            split_words(address)
            if isinstance(address, str)
            else validation.texts("The command", map(str, address))
        )
        if not words:
            raise ValueError("mcp_world needs a command or a URL.")
        return over_stdio(words, env or {}, self._stderr, self._refuse)

    async def _run_session(self, server: Any, ready: Future[None]) -> None:
        async with mcp.Client(server, message_handler=self._on_message) as self._client:
            self.tools = await self._await_reply(all_tools(self._client))
            check_depth([[tool.input_schema, tool.output_schema] for tool in self.tools])
            ready.set_result(None)
            await self._closing.wait()

    def close(self) -> None:
        async def signal() -> None:
            self._closing.set()

        atexit.unregister(self.close)
        waited: list[Future[None]] = [threads.submit(signal()), self._session]
        wait(waited, 10)
        self._stderr.close()


def is_closed(error: Exception) -> bool:
    """Whether an error says that the connection closed. Servers use its code for refusals too."""
    return getattr(error, "code", None) == types.CONNECTION_CLOSED and bool(
        _CLOSED.match(str(error))
    )


def reply_from_result(result: types.CallToolResult) -> Any:
    texts = [part.text for part in result.content if isinstance(part, types.TextContent)]
    if result.is_error:
        raise ToolError("\n".join(texts) or "The tool failed.")
    check_depth(structured := result.structured_content)
    if structured is not None:  # The SDK wraps what is not an object.
        wrapped = isinstance(structured, dict) and set(structured) == {"result"}
        return structured["result"] if wrapped else structured
    if len(texts) < len(result.content):
        return [
            part.model_dump(mode="json", by_alias=True, exclude_none=True)
            for part in result.content
        ]
    return _parsed("\n".join(texts))


def tool_method(connection: McpConnection, tool: types.Tool, reads: bool) -> Any:
    def call(world: object, /, **arguments: Any) -> Any:
        return connection.call(tool.name, arguments)

    reads = reads or bool(tool.annotations and tool.annotations.read_only_hint)
    # The agent's own `escalate` and `ask` keep their names.
    name = f"{tool.name}_" if tool.name in RESERVED_TOOLS else tool.name
    repeatable = bool(tool.annotations and tool.annotations.idempotent_hint)
    method = schema_tool(
        call, name, tool.input_schema, tool.description, writes=not reads, repeatable=repeatable
    )
    setattr(method, SERVED_BY, (connection, tool.name))
    return method


def _parsed(text: str) -> Any:
    try:
        return parse_json(text) if text.lstrip().startswith(("{", "[")) else text
    except input_limits.LimitExceeded:
        raise
    except ValueError:
        return text


def _first_error(error: BaseException | None) -> BaseException | None:
    return _first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
