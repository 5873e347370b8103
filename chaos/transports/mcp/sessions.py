"""A client's session with a trial, and the streams on which it hears from real servers."""

import base64
import json
import queue
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from chaos.core.documents import parse_json
from chaos.transports.mcp import protocol
from chaos.transports.mcp.protocol import Json, McpServer, part


def new_session_id(hello: Json) -> str:
    """The id holds the client's handshake, as a deployed agent keeps one session for all trials."""
    client = part(hello, "clientInfo")
    kept = {
        "protocolVersion": protocol.agreed_version(hello),
        "capabilities": part(hello, "capabilities"),
        "clientInfo": {name: client.get(name, "") for name in ("name", "version")},
    }
    return f"{secrets.token_hex(8)}.{base64.urlsafe_b64encode(json.dumps(kept).encode()).decode()}"


def hello_in(session_id: str) -> Json | None:
    """Return the parameters of the `initialize` that opened a session, if the id is one of ours."""
    with suppress(ValueError):
        return part(parse_json(base64.urlsafe_b64decode(session_id.partition(".")[2]))) or None
    return None


class ClientSession:
    """The clients that have no session share one of these, with no `hello`.

    Attributes:
        backlog: What the servers have sent apart from any request, for the client's GET stream.
        running: The client's open requests, each with its cancellation once there is one.
    """

    def __init__(self, servers: Sequence[McpServer], hello: Json | None) -> None:
        self.is_open = True
        self.backlog: queue.SimpleQueue[Json] = queue.SimpleQueue()
        self.running: dict[str | int, Json | None] = {}
        self._asked: dict[str, Callable[[Json], None]] = {}
        listener = None if hello is None else self._hear
        self.links = {server: server.link(hello, listener) for server in servers}

    def for_client(self, message: Json, answer: Callable[[Json], None]) -> Json:
        """Return a server's message as it is sent on, and note where to send the answer."""
        if "id" not in message:
            return message
        own = message["id"]
        shown = secrets.token_hex(8) if repr(own) in self._asked else own  # Two servers may clash.
        self._asked[repr(shown)] = lambda reply: answer({**reply, "id": own})
        return {**message, "id": shown}

    def take(self, message: Json) -> None:
        """Pass on a client's notification, or its answer to a server's request."""
        params = part(message, "params")
        if "method" not in message:
            if answer := self._asked.pop(repr(message.get("id")), None):
                answer(message)
        elif message["method"] == "notifications/cancelled":
            request_id = params.get("requestId")
            if isinstance(request_id, str | int) and request_id in self.running:
                self.running[request_id] = params
        elif message["method"] != "notifications/initialized":  # A link has sent its own.
            for link in self.links.values():
                link.notify(message)

    def events(self, client_left: Callable[[], bool]) -> Iterator[bytes]:
        for link in self.links.values():
            link.listen()
        while self.is_open and not client_left():
            with suppress(queue.Empty):
                yield event(self.backlog.get(timeout=protocol.POLL_SECONDS))

    def close(self) -> None:
        self.is_open = False
        gone = protocol.error(protocol.INTERNAL_ERROR, "The client has closed its session.")
        while self._asked:
            self._asked.popitem()[1](protocol.response(None, gone))
        for link in self.links.values():
            link.close()

    def _hear(self, message: Json, answer: Callable[[Json], None]) -> None:
        self.backlog.put(self.for_client(message, answer))


def event(message: Json) -> bytes:
    return f"event: message\ndata: {json.dumps(message)}\n\n".encode()
