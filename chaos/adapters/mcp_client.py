"""A real MCP server behind a world: its process or URL, its tools, and the calls of them."""

import atexit
import dataclasses
import json
import os
import tempfile
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from chaos.adapters.mcp_channel import Channel
from chaos.adapters.mcp_http import HttpChannel
from chaos.adapters.mcp_session import START_SECONDS, AroundRestart, ClientLink, ServerSession
from chaos.adapters.mcp_stdio import StdioChannel
from chaos.adapters.schema_tool import schema_tool
from chaos.core import secrets, threads, validation
from chaos.core.calls import failure, running_tool
from chaos.core.command_line import split_words
from chaos.core.equality import canonical, same
from chaos.core.errors import Abandoned, ToolError
from chaos.core.redaction import redact
from chaos.core.tool import DECLARATION, Tool
from chaos.core.values import plain
from chaos.transports.mcp import protocol, results, tool_lists
from chaos.transports.mcp.protocol import Json, Requester, RpcReply, Sink, part
from chaos.transports.mcp.tool_calls import ClientCall, client_call

_RESULTS_KEPT = 256
_MOST_ROUNDS = 10


class McpConnection:
    """Calls through `env.tools` use its own session. An MCP client gets a `link`.

    Attributes:
        definitions: The tools that the server listed when it was opened, by name.
    """

    def __init__(
        self,
        address: str | Sequence[str],
        env: Mapping[str, str],
        headers: Mapping[str, str],
        reads: Collection[str],
        around_restart: AroundRestart = nullcontext,
    ) -> None:
        __tracebackhide__ = True  # With --showlocals, pytest would print the credentials.
        self._address = address
        self._reads = reads
        self._around_restart = around_restart
        self._user_loop: threads.LoopSource | None = None
        self._is_restarting = False
        self._connect = self._connector(env, headers)
        self._schemas: dict[Any, Json] = {}
        self._results: OrderedDict[tuple[str, str | None], Json] = OrderedDict()
        secrets.remember_address(
            address if isinstance(address, str) else " ".join(map(str, address))
        )
        secrets.remember_variables(env)
        secrets.remember_request("", headers)
        secrets.remember(word for value in headers.values() for word in value.split()[-1:])
        self.open()

    def open(self) -> None:
        """Start or connect to the server. This may be called again after `close`."""
        self._stderr = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115
        self._is_broken = self._was_used = self._may_write_late = False
        try:
            self._session = ServerSession(self._connect, around_restart=self._restarting)
        except OSError as error:
            with self._stderr:
                raise self._connection_error(error) from None
        atexit.register(self.close)
        try:
            self._session.negotiate()
            self.definitions = self._list_in_time()
        except BaseException as error:
            explained = self._connection_error(error)
            self.close()
            if isinstance(error, OSError | ValueError):
                raise explained from None
            raise
        self.about, self.is_stateless = self._session.about, self._session.speaks_stateless

    @property
    def is_open(self) -> bool:
        return not self._stderr.closed

    def close(self) -> None:
        atexit.unregister(self.close)
        with self._stderr:
            self._session.channel.close()

    def stderr_tail(self) -> str:
        """Return the end of what a stdio server wrote to stderr, redacted."""
        if not self.is_open:
            return ""
        # Far more is redacted than is kept, so that no secret is cut in two and missed.
        self._stderr.seek(max(0, self._stderr.seek(0, os.SEEK_END) - 32_000))
        return redact(self._stderr.read())[-2000:]

    def start_trial(self) -> None:
        """Open the server again if the last trial broke it, or left a change that would last."""
        session, self._user_loop = self._session, threads.user_loop.get()
        if not (self.is_open and session.channel.is_idle):
            return
        needs_restart = self._is_broken or self._may_write_late or session.has_log_level
        if needs_restart or self._has_other_tools():
            self.close()
            self._reopen()
        self._was_used = self._session.has_state = False

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """Keep a stdio server stopped during the block, so that it forgets what it has cached."""
        session = self._session
        if (
            session.is_remote
            or self._is_restarting
            or not (self.is_open and session.channel.is_idle)
        ):
            yield
            return
        self.close()
        try:
            yield
        finally:
            self._reopen()

    def _reopen(self) -> None:
        first = self.definitions
        self.open()
        self.definitions = first

    @property
    def tools_may_change(self) -> bool:
        declares = part(self.about, "capabilities", "tools").get("listChanged")
        return bool(declares or self._session.channel.tool_changes)

    def link(self, hello: Json | None, listener: Sink | None) -> ClientLink:
        session, self._was_used = self._session, True
        if session.is_remote:
            session = ServerSession(self._connect, session.discovery)
        return ClientLink(session, hello, listener, self._connection_error)

    def tool_for(self, definition: Json) -> Tool:
        name, hints = definition["name"], part(definition, "annotations")
        self._schemas[name] = schema = definition.get("inputSchema", {"additionalProperties": True})
        reads = name in self._reads or hints.get("readOnlyHint") is True

        def call(world: object, /, **arguments: Any) -> Any:
            return self._call(definition, arguments, writes=not reads)

        description = definition.get("description")
        method = schema_tool(
            call,
            tool_lists.name_in_trial(name),
            schema,
            description if isinstance(description, str) else None,
            writes=not reads,
            repeatable=hints.get("idempotentHint") is True,
        )
        declared: Tool = getattr(method, DECLARATION)
        tool = dataclasses.replace(declared, server=self, definition=definition)
        setattr(method, DECLARATION, tool)
        return tool

    def closest_result(self, name: str, value: Any) -> Json | None:
        """Return the result of an earlier call that had this reply, or else the tool's latest."""
        return self._results.get((name, canonical(value))) or self._results.get((name, None))

    with_text_revised = staticmethod(results.with_text_revised)

    def send(self, name: str, arguments: dict[str, Any]) -> Future[RpcReply]:
        """Call a tool outside any trial. The future raises `ChannelClosed` if the server ends."""
        self._was_used = True
        return threads.in_thread(partial(self._own_call, name, arguments))

    def _call(self, definition: Json, arguments: Json, *, writes: bool) -> Any:
        name, client = definition["name"], client_call.get()
        if client and not (self in client.links and client.links[self].is_open):
            client = None  # A delayed write may land after its client has gone.
        if client:
            reply = self._clients_call(client, name, arguments, writes=writes)
        else:
            reply = self._call_and_list(name, arguments, writes=writes)
        try:
            value = results.value_of(reply, definition)
        except ToolError as error:
            if client:
                client.note(failure(error), reply)
            raise
        except results.InputRequired as paused:
            if client:
                raise
            raise ToolError(f"{paused} Call it through env.mcp_url.") from None
        except ValueError as error:
            raise self._connection_error(error) from None
        if client:
            client.note(value, reply)
        for key in (canonical(value), None) if writes else (None,):
            self._results.pop((name, key), None)
            self._results[name, key] = part(reply.result)
        while len(self._results) > _RESULTS_KEPT:
            self._results.popitem(last=False)
        return value

    def _clients_call(
        self, client: ClientCall, name: str, arguments: Json, *, writes: bool
    ) -> RpcReply:
        """Send the client's call, or one that a guard or a fault makes in its course."""
        is_its_own = client.params.get("name") == tool_lists.name_in_trial(name)
        params = (client.params if is_its_own else protocol.envelope_of(client.params)) | {
            "name": name
        }
        if not (is_its_own and same(arguments, params.get("arguments") or {})):
            params["arguments"] = plain(arguments)
        try:
            return client.links[self].request("tools/call", params, client.caller)
        except protocol.Cancelled:
            self._may_write_late |= writes and not self._session.is_remote
            raise Abandoned from None

    def _call_and_list(self, name: str, arguments: Json, *, writes: bool) -> RpcReply:
        """Make a call for `env.tools`, and give the trial any tools that it has brought."""
        self._was_used, changes = True, self._session.channel.tool_changes
        try:
            reply = self._own_call(name, arguments)
            # Over HTTP, and in the stateless protocol, only a client that listens is told.
            is_due = self._session.channel.tool_changes != changes or writes
            running = running_tool.get()
            if running and is_due and self.tools_may_change and (now := self._list()).result:
                listed = tool_lists.definitions_in(now.result)
                tool_lists.update_tools(running.trial, self, listed, is_whole=True)
        except (OSError, ValueError) as error:
            raise self._connection_error(error) from None
        return reply

    def _own_call(self, name: str, arguments: Json) -> RpcReply:
        params = {"name": name, "arguments": plain(arguments)}
        try:  # Some servers never answer a message that they cannot parse.
            json.dumps(params, allow_nan=False, ensure_ascii=False).encode()
        except ValueError as error:
            words = f"The arguments cannot be sent as JSON: {error}"
            return protocol.error(protocol.INVALID_PARAMS, words)
        for _ in range(_MOST_ROUNDS):
            reply = self._session.request("tools/call", params, Requester())
            result = part(reply.result)
            if result.get("resultType") != "input_required" or result.get("inputRequests"):
                break
            params["requestState"] = result.get("requestState")  # It only wants to be asked again.
        return reply

    def _list(self) -> RpcReply:
        return protocol.all_pages(
            lambda cursor: self._session.request("tools/list", cursor or None, Requester()), "tools"
        )

    def _list_in_time(self) -> dict[str, Json]:
        if not wait([listing := threads.in_thread(self._list)], START_SECONDS).done:
            raise ConnectionError("it gave no answer")
        if (reply := listing.result()).result is None:
            has_none = "tools" not in part(self._session.about, "capabilities")
            if not (has_none and reply.error.get("code") == protocol.METHOD_NOT_FOUND):
                raise ConnectionError(reply.reason)
        return {each["name"]: each for each in tool_lists.definitions_in(part(reply.result))}

    @contextmanager
    def _restarting(self) -> Iterator[None]:
        """A client's request has a thread of its own, and async hooks need the trial's loop."""
        token = threads.user_loop.set(self._user_loop)
        self._is_restarting = True
        try:
            with self._around_restart():
                yield
        finally:
            self._is_restarting = False
            threads.user_loop.reset(token)

    def _has_other_tools(self) -> bool:
        try:
            may_have = self._was_used and self.tools_may_change
            return may_have and self._list_in_time() != self.definitions
        except (OSError, ValueError):  # The trial's own calls will meet this too.
            return False

    def _connection_error(self, cause: object) -> ConnectionError:
        self._is_broken = True
        text = f"The MCP server {self._address!r} cannot be used: {cause}\n{self.stderr_tail()}"
        return ConnectionError(redact(text.strip()))

    def _connector(
        self, env: Mapping[str, str], headers: Mapping[str, str]
    ) -> Callable[[], Channel]:
        __tracebackhide__ = True
        address = self._address
        if isinstance(address, str) and address.startswith(("http://", "https://")):
            return lambda: HttpChannel(address, headers, lambda name: self._schemas.get(name, {}))
        if headers:
            raise ValueError("headers= is for a URL. Give a stdio server its credentials in env=.")
        words = (
            split_words(address)
            if isinstance(address, str)
            else validation.texts("The command", map(str, address))
        )
        if not words:
            raise ValueError("mcp_world needs a command or a URL.")
        folder = os.getcwd()  # A restart must not follow a test that changes the folder.

        def start() -> Channel:
            self._stderr.seek(0)
            self._stderr.truncate()  # An error is to quote this process alone.
            return StdioChannel(words, env, folder, self._stderr)

        return start
