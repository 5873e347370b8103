"""The handshake with an MCP server in either protocol era, and a client's link to that server."""

import threading
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace

from chaos.adapters.mcp_channel import Channel, ChannelClosed, Pending
from chaos.adapters.mcp_http import HttpChannel
from chaos.core.clock import real_monotonic, real_sleep
from chaos.transports.mcp import protocol
from chaos.transports.mcp.protocol import Json, Requester, RpcReply, Sink, part

OWN_HELLO: Json = {
    "protocolVersion": protocol.HANDSHAKE_VERSIONS[-1],
    "capabilities": {},
    "clientInfo": {"name": "pytest-chaos", "version": "1"},
}
START_SECONDS = 120
_PROBE_SECONDS = 5
_DRAIN_SECONDS = 1

AroundRestart = Callable[[], AbstractContextManager[object]]
"""Gives a context for a restart within a trial, which ends once the new process answers."""


class ServerSession:
    """A channel, and its protocol era: with `initialize`, or stateless.

    A stdio server keeps to the era of its first request, so it is restarted for a client of the
    other. Once it has state that a restart would lose, requests are translated instead.

    Attributes:
        discovery: The server's reply to `server/discover`.
        hello: The parameters of the `initialize` that is in force.
        greeting: The reply to that.
        has_state: Whether a tool has been called in this trial.
        has_log_level: Whether a client has set one, which no request can undo.
    """

    def __init__(
        self,
        connect: Callable[[], Channel],
        discovery: RpcReply | None = None,
        around_restart: AroundRestart = nullcontext,
    ) -> None:
        self._connect = connect
        self._around_restart = around_restart
        self._lock = threading.RLock()
        self.discovery = discovery or protocol.no_such_method()
        self._open()

    def _open(self) -> None:
        self.channel = self._connect()
        self.hello: Json | None = None
        self.greeting = protocol.no_such_method()
        self.has_state = self.has_log_level = self._is_stateless = False

    @property
    def is_remote(self) -> bool:
        return isinstance(self.channel, HttpChannel)

    @property
    def speaks_stateless(self) -> bool:
        versions = part(self.discovery.result).get("supportedVersions")
        return isinstance(versions, list) and protocol.STATELESS_VERSION in versions

    @property
    def about(self) -> Json:
        if self.greeting.result is not None:
            return self.greeting.result
        found = part(self.discovery.result)
        about: Json = {
            name: found[name] for name in ("capabilities", "instructions") if name in found
        }
        info = part(found, "_meta", protocol.SERVER_INFO) or {"name": "tools", "version": ""}
        return {**about, "serverInfo": info}

    def restart(self) -> None:
        with self._lock:
            self.channel.close()
            self._open()

    def negotiate(self) -> None:
        """Find out which era the server speaks, and open it."""
        probe = self._probe()
        if wait([probe.reply], _PROBE_SECONDS).done:
            try:
                self.discovery = probe.reply.result()
            except ChannelClosed:  # Some older servers end at a method that they do not know.
                self.restart()
        if not self.speaks_stateless and (reply := self._greet(OWN_HELLO)).result is None:
            if probe.reply.done() and not probe.reply.exception():  # It was slow to start.
                self.discovery = probe.reply.result()
            if not self.speaks_stateless:
                raise ConnectionError(reply.reason)
        probe.settle(protocol.Cancelled())
        self._is_stateless = self.hello is None

    def initialize(self, hello: Json, listener: Sink | None) -> RpcReply:
        """Open a session for a client, which the server is to see as it is."""
        with self._lock:
            if self._is_stateless and not self.is_remote:
                reply = self._restart_if_unused(hello, listener) or protocol.success(
                    {**self.about, "protocolVersion": protocol.agreed_version(hello)}
                )
            else:
                earlier = self.hello
                reply = self._greet(hello, listener)
                if reply.result is None and earlier and not self.is_remote:  # It takes only one.
                    is_new = part(earlier, "capabilities") != part(hello, "capabilities")
                    restarted = self._restart_if_unused(hello, listener) if is_new else None
                    reply = restarted or self.greeting
            if listener and reply.result is not None and listener not in self.channel.listeners:
                self.channel.listeners.append(listener)
            return reply

    def request(
        self, method: str, params: Json | None, caller: Requester, link: "ClientLink | None" = None
    ) -> RpcReply:
        listener = link.listener if link else None
        with self._lock:
            if method == "server/discover" and not self.is_remote and not self._go_stateless():
                return protocol.no_such_method() if self.speaks_stateless else self.discovery
            if method != "server/discover":
                params = self._in_this_era(params, link.hello if link else None)
                if refusal := self._ensure_session(params, is_own=link is None):
                    return refusal
            self.has_state |= method == "tools/call"
            self.has_log_level |= method == "logging/setLevel"
            channel, session_id = self.channel, getattr(self.channel, "session_id", "")
            pending = channel.start(method, params, caller, listener)
        reply = channel.finish(pending)
        has_expired = session_id and reply.http and reply.http.status == 404
        if not has_expired or protocol.is_stateless(params):
            return reply
        with self._lock:
            if getattr(channel, "session_id", "") == session_id:
                if (greeting := self._greet(self.hello or OWN_HELLO)).result is None:
                    self.hello = None
                    return greeting
                if listener:
                    channel.listen()
        return channel.finish(channel.start(method, params, caller, listener))

    def _in_this_era(self, params: Json | None, hello: Json | None) -> Json | None:
        if protocol.is_stateless(params):
            if self._go_stateless():
                return params
            if self.hello is None:
                self._greet(_hello_in(part(params, "_meta")))
            meta = {k: v for k, v in part(params, "_meta").items() if k not in protocol.ENVELOPE}
            rest = {name: value for name, value in part(params).items() if name != "_meta"}
            return {**rest, "_meta": meta} if meta else rest
        if self.hello is None and self.speaks_stateless:
            self._is_stateless = True
            return _stateless(params, hello or OWN_HELLO)
        return params

    def _ensure_session(self, params: Json | None, *, is_own: bool) -> RpcReply | None:
        """Open a session if the request needs one. Return the reply if that is refused."""
        if protocol.is_stateless(params):
            return None
        # The server must not go on thinking that it can ask a client that has gone.
        is_outdated = is_own and part(self.hello, "capabilities") and self.channel.is_idle
        if self.hello is None or is_outdated:
            reply = self.initialize(OWN_HELLO, None)
            return reply if reply.result is None else None
        return None

    def _go_stateless(self) -> bool:
        if not self.speaks_stateless:
            return False
        if self.hello is None or self.is_remote or self._restart_if_unused(None, None):
            self._is_stateless = True
        return self._is_stateless

    def _restart_if_unused(self, hello: Json | None, listener: Sink | None) -> RpcReply | None:
        """Return a new process's reply to `hello`, or with none, to the stateless handshake."""
        if self.has_state or not self.channel.is_idle:
            return None
        with self._around_restart():
            self.restart()
            return (
                _within_start_time(self._probe()) if hello is None else self._greet(hello, listener)
            )

    def _probe(self) -> Pending:
        return self.channel.start("server/discover", _stateless(None, OWN_HELLO), Requester())

    def _greet(self, hello: Json, listener: Sink | None = None) -> RpcReply:
        reply = _within_start_time(self.channel.start("initialize", hello, Requester()))
        if reply.result is not None:
            self.hello, self.greeting, self._is_stateless = hello, reply, False
            if listener:  # The server may ask for roots as soon as it has the notification.
                self.channel.listeners.append(listener)
                self.channel.listen()
            self.channel.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
        return reply


class ClientLink:
    """One client's use of a session: its own with a remote server, and shared over stdio."""

    def __init__(
        self,
        session: ServerSession,
        hello: Json | None,
        listener: Sink | None,
        explain: Callable[[object], ConnectionError],
    ) -> None:
        self.is_open = True
        self.hello = hello
        self.listener = listener
        self._session = session
        self._explain = explain
        self._lock = threading.Lock()
        self._is_greeted = False
        self._under_way = 0
        self._subscribed: list[object] = []

    def request(self, method: str, params: Json | None, caller: Requester) -> RpcReply:
        if method != "tools/call":  # A tool goes on, and its step must say what it did.
            asked = caller.cancellation
            caller = replace(caller, cancellation=lambda: asked() if self.is_open else {})
        with self._lock:
            self._under_way += 1
        try:
            if method == "initialize":
                self._is_greeted = True
                return self._session.initialize(params or {}, self.listener)
            self._resume()
            if method == "resources/subscribe":
                self._subscribed.append(part(params).get("uri"))
            return self._session.request(method, params, caller, self)
        except (OSError, ValueError) as error:
            raise self._explain(error) from None
        finally:
            with self._lock:
                self._under_way -= 1
            self._release()

    def notify(self, message: Json) -> None:
        if self._is_greeted:
            self._session.channel.send(message)

    def listen(self) -> None:
        with suppress(OSError, ValueError):  # The next request will meet the same error.
            self._resume()

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            # The next trial must find this client's subscriptions ended.
            deadline = real_monotonic() + _DRAIN_SECONDS
            while self._under_way and real_monotonic() < deadline:
                real_sleep(protocol.POLL_SECONDS / 10)
            self._release()

    def _resume(self) -> None:
        """Repeat the handshake of a deployed agent, whose session is older than the trial."""
        with self._lock:
            if self.hello and not self._is_greeted:
                self._is_greeted = True
                self._session.initialize(self.hello, self.listener)

    def _release(self) -> None:
        channel = self._session.channel
        if self.is_open:
            return
        if self.listener:
            with suppress(ValueError):
                channel.listeners.remove(self.listener)
        if self._under_way:
            return
        if self._session.is_remote:
            channel.close()
        while self._subscribed and not self._session.is_remote:
            params = {"uri": self._subscribed.pop()}
            wait(
                [channel.start("resources/unsubscribe", params, Requester()).reply], _PROBE_SECONDS
            )


def _within_start_time(pending: Pending) -> RpcReply:
    if not wait([pending.reply], START_SECONDS).done:
        pending.is_dropped = True
        pending.settle(ConnectionError("it gave no answer"))
    return pending.reply.result()


def _stateless(params: Json | None, hello: Json) -> Json:
    envelope = {
        protocol.VERSION: protocol.STATELESS_VERSION,
        protocol.CAPABILITIES: part(hello, "capabilities"),
        protocol.CLIENT_INFO: part(hello, "clientInfo"),
    }
    return {**part(params), "_meta": envelope | part(params, "_meta")}


def _hello_in(envelope: Json) -> Json:
    """A stateless client takes no requests from a server, so it is given no capabilities."""
    return {
        **OWN_HELLO,
        "clientInfo": part(envelope, protocol.CLIENT_INFO) or OWN_HELLO["clientInfo"],
    }
