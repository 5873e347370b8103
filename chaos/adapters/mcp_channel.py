"""JSON-RPC with an MCP server: pairs replies with requests, and routes what else it sends."""

import itertools
import threading
from abc import ABC, abstractmethod
from concurrent.futures import FIRST_COMPLETED, Future, InvalidStateError, wait
from contextlib import suppress
from dataclasses import dataclass, field

from chaos.core.clock import real_monotonic
from chaos.transports.mcp import protocol
from chaos.transports.mcp.protocol import SUBSCRIPTION, Json, Requester, RpcReply, Sink, part

_LATE_REPLY_SECONDS = 1.0
_BUSY_SECONDS = 5.0  # Less than a trial waits, at its end, for the calls under way.


class ChannelClosed(ConnectionError):
    """The server has ended, or its reply broke off."""


@dataclass(eq=False)
class Pending:
    """A request that has not been answered.

    Attributes:
        message: The request as it is sent, with an id of the channel's own.
        listener: That of the client that made it.
        token: The progress token, as the client knows it.
    """

    message: Json
    caller: Requester
    listener: Sink | None
    token: object
    reply: Future[RpcReply] = field(default_factory=Future)
    is_dropped: bool = False

    @property
    def sent_token(self) -> object:
        return part(self.message, "params", "_meta").get("progressToken")

    @property
    def is_subscription(self) -> bool:
        return bool(self.message["method"] == "subscriptions/listen")

    def settle(self, outcome: RpcReply | Exception) -> None:
        with suppress(InvalidStateError):
            if isinstance(outcome, RpcReply):
                self.reply.set_result(outcome)
            else:
                self.reply.set_exception(outcome)


class Channel(ABC):
    """Several clients may share one, so it numbers the requests itself.

    Attributes:
        listeners: For each client with a session, what takes messages that belong to no request.
        failure: Why it can no longer be used.
        tool_changes: How often the server has said that its tools have changed.
    """

    def __init__(self) -> None:
        self.listeners: list[Sink] = []
        self.failure: Exception | None = None
        self.tool_changes = 0
        self._ids = itertools.count(1)
        self._lock = threading.Lock()
        self._pending: dict[object, Pending] = {}

    @abstractmethod
    def send(self, message: Json) -> None:
        """Send a notification or a response. One that cannot be delivered is lost."""

    @abstractmethod
    def _send_request(self, pending: Pending) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def listen(self) -> None:  # noqa: B027
        """Start to hear the messages that belong to no request, if that takes any action."""

    @property
    def is_idle(self) -> bool:
        return not (self._pending or self.listeners)

    def start(
        self, method: str, params: Json | None, caller: Requester, listener: Sink | None = None
    ) -> Pending:
        token = part(params, "_meta").get("progressToken")
        with self._lock:
            number = next(self._ids)
            message = {"jsonrpc": "2.0", "id": number, "method": method}
            message |= {} if params is None else {"params": params}
            if token is not None and any(p.sent_token == token for p in self._pending.values()):
                message = _with(message, ("params", "_meta", "progressToken"), f"{token}#{number}")
            pending = self._pending[number] = Pending(message, caller, listener, token)
        pending.reply.add_done_callback(lambda _: self._forget(number))
        if self.failure:
            pending.settle(self.failure)
        else:
            self._send_request(pending)
        return pending

    def finish(self, pending: Pending) -> RpcReply:
        """Wait for a reply. A cancelled call gets a moment more, in case the server carries on."""
        deadline = None
        while not wait([pending.reply], protocol.POLL_SECONDS).done:
            if deadline is None and (params := pending.caller.cancellation()) is not None:
                self._cancel(pending, params)
                is_call = pending.message["method"] == "tools/call"
                deadline = real_monotonic() + _LATE_REPLY_SECONDS * is_call
                if is_call and not protocol.is_stateless(pending.message.get("params")):
                    self._wait_while_busy(pending)
            if deadline is not None and real_monotonic() >= deadline:
                pending.is_dropped = True
                pending.settle(protocol.Cancelled())
        return pending.reply.result()

    def _wait_while_busy(self, call: Pending) -> None:
        """A server whose tool blocks it reads no cancellation, and answers a ping only after."""
        if not wait([call.reply], _LATE_REPLY_SECONDS).done:
            ping = self.start("ping", None, Requester())
            wait([call.reply, ping.reply], _BUSY_SECONDS, FIRST_COMPLETED)
            wait([call.reply], protocol.POLL_SECONDS)
            ping.is_dropped = True
            ping.settle(protocol.Cancelled())

    def _cancel(self, pending: Pending, params: Json) -> None:
        params = {**params, "requestId": pending.message["id"]}
        self.send({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params})

    def _forget(self, number: int) -> None:
        with self._lock:
            del self._pending[number]

    def _open_requests(self) -> list[Pending]:
        with self._lock:
            return list(self._pending.values())

    def _fail(self, failure: Exception) -> None:
        self.failure = self.failure or failure
        for pending in self._open_requests():
            pending.settle(self.failure)

    def _receive(self, message: Json, during: Pending | None) -> None:
        """Take a message. `during` is the request that it seems to belong to."""
        if "method" in message:
            self._route(message, during)
            return
        number = message.get("id")
        pending = self._pending.get(number) if isinstance(number, int) else None
        if number is None and "error" in message:  # The server could not read the request's id.
            pending = during
        if pending:
            if SUBSCRIPTION in part(message, "result", "_meta"):
                message = _with(message, ("result", "_meta", SUBSCRIPTION), pending.caller.id)
            pending.settle(RpcReply(message))

    def _route(self, message: Json, during: Pending | None) -> None:
        method, params = str(message["method"]), part(message, "params")
        self.tool_changes += method == "notifications/tools/list_changed"
        requests, listeners = self._open_requests(), list(self.listeners)
        if (number := part(params, "_meta").get(SUBSCRIPTION)) is not None:
            during, listeners = next((p for p in requests if p.message["id"] == number), None), []
            if during:
                message = _with(message, ("params", "_meta", SUBSCRIPTION), during.caller.id)
        elif method == "notifications/progress":
            token = params.get("progressToken")
            if during := next((p for p in requests if p.sent_token == token), None):
                message = _with(message, ("params", "progressToken"), during.token)
        sinks = [during.caller.sink] if during and during.caller.sink else []
        if "id" in message:
            sinks = sinks if during else listeners[-1:]
            if not sinks:
                reply = protocol.success({}) if method == "ping" else protocol.no_such_method()
                self.send(protocol.response(message["id"], reply))
        elif not during or method.endswith(("/list_changed", "/updated")):
            sinks += [each for each in listeners if not (during and each == during.listener)]
        for sink in sinks:
            sink(message, self.send)


def _with(data: Json, path: tuple[str, ...], value: object) -> Json:
    first, rest = path[0], path[1:]
    return {**data, first: _with(part(data, first), rest, value) if rest else value}
