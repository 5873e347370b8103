"""An MCP server that is reached over streamable HTTP."""

import base64
import json
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from http.client import responses
from typing import Any
from urllib.parse import urljoin

from chaos.adapters.mcp_channel import Channel, ChannelClosed, Pending
from chaos.core import input_limits, threads
from chaos.core.clock import real_monotonic
from chaos.core.documents import parse_json
from chaos.llm import sse
from chaos.transports.connection_pool import PooledSender
from chaos.transports.http import HttpRequest, HttpResponse
from chaos.transports.mcp import protocol
from chaos.transports.mcp.protocol import SESSION_HEADER, Json, RpcReply, part
from chaos.transports.sending import origin
from chaos.transports.upstream import UpstreamError, open_stream, read_whole

_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_KEPT_HEADERS = ("content-type", "retry-after", "www-authenticate")
_KEPT_PREFIXES = ("ratelimit", "x-ratelimit")
_EVENT_END = re.compile(rb"\n\n|\r\r|\r\n\r\n")
_EVENT_ID = re.compile(rb"(?m)^id: ?([!-~]+)")
_RETRY = re.compile(rb"(?m)^retry: ?(\d{1,6})")
_REDIRECTS = 5
_NOTIFY_SECONDS = 10


@dataclass
class _StreamPosition:
    """Where to resume a stream, and how many seconds to wait first."""

    event_id: str = ""
    retry: float = 1.0


class HttpChannel(Channel):
    """One session with the server, or none in the stateless protocol."""

    def __init__(
        self, url: str, headers: Mapping[str, str], schema_of: Callable[[Any], Json]
    ) -> None:
        """`schema_of` gives a tool's input schema, which says what to copy into headers."""
        super().__init__()
        self.session_id = ""
        self._url = url
        self._headers = {name.lower(): value for name, value in headers.items()}
        self._schema_of = schema_of
        self._version = ""
        self._cookies: dict[str, str] = {}
        self._closed = threading.Event()
        self._listening_to: str | None = None

    def send(self, message: Json) -> None:
        with suppress(UpstreamError, ValueError):
            read_whole(self._open("POST", message, _after(_NOTIFY_SECONDS)))

    def listen(self) -> None:
        if self._listening_to != self.session_id:
            self._listening_to = self.session_id
            opened = threading.Event()
            threads.in_thread(lambda: self._listen(opened))
            opened.wait(1)  # A server drops what it has to say before the stream is open.

    def close(self) -> None:
        self._fail(ChannelClosed("it was closed"))
        self._closed.set()
        if self.session_id:
            with suppress(UpstreamError, ValueError):
                read_whole(self._open("DELETE", None, _after(2)))

    def _send_request(self, pending: Pending) -> None:
        threads.in_thread(lambda: self._request(pending))

    def _cancel(self, pending: Pending, params: Json) -> None:
        if protocol.is_stateless(pending.message.get("params")):
            pending.is_dropped = True
        else:
            super()._cancel(pending, params)

    def _request(self, pending: Pending) -> None:
        def is_unwanted() -> bool:
            return pending.is_dropped or self._closed.is_set()

        is_handshake, position = pending.message["method"] == "initialize", _StreamPosition()
        if is_handshake:
            self.session_id = self._version = ""
        try:
            response = self._open("POST", pending.message, is_unwanted)
            if is_handshake:
                self.session_id = response.header(SESSION_HEADER)
            while response.status < 300:
                for message in _messages(response, position):
                    if is_handshake and "result" in message:
                        self._version = str(part(message, "result").get("protocolVersion", ""))
                    self._receive(message, pending)
                # A server may end a stream early, and have the client ask for the rest.
                if (
                    pending.reply.done()
                    or not position.event_id
                    or self._closed.wait(position.retry)
                ):
                    raise ChannelClosed("it ended a response without a reply")
                response = self._open("GET", None, is_unwanted, position.event_id)
            pending.settle(_refusal(read_whole(response)))
        except Exception as error:
            is_cancelled = pending.is_dropped or pending.caller.cancellation() is not None
            lost = ChannelClosed(str(error)) if isinstance(error, UpstreamError) else error
            pending.settle(protocol.Cancelled() if is_cancelled else lost)

    def _listen(self, opened: threading.Event) -> None:
        session, position = self.session_id, _StreamPosition()

        def is_unwanted() -> bool:
            return self._closed.is_set() or self.session_id != session

        try:
            while not is_unwanted():
                response = self._open("GET", None, is_unwanted, position.event_id)
                opened.set()
                if not response.header("content-type").startswith(protocol.EVENT_STREAM):
                    read_whole(response)
                    return
                for message in _messages(response, position):
                    self._receive(message, None)
                self._closed.wait(position.retry)
        except input_limits.LimitExceeded as error:
            self._fail(error)
        except (UpstreamError, ValueError):
            self._listening_to = None
        finally:
            opened.set()

    def _open(
        self, method: str, message: Json | None, is_unwanted: Callable[[], bool], after: str = ""
    ) -> HttpResponse:
        __tracebackhide__ = True  # With --showlocals, pytest would print the headers.
        headers = {
            "accept": f"application/json, {protocol.EVENT_STREAM}",
            "content-type": "application/json" if message else "",
            "user-agent": "pytest-chaos",
            "cookie": "; ".join(self._cookies.values()),
            "last-event-id": after,
            **self._routing_headers(message or {}),
            **self._headers,
        }
        headers = {name: value for name, value in headers.items() if value}
        body = json.dumps(message).encode() if message else b""
        request = HttpRequest(method, "", headers, body, send=PooledSender(is_unwanted))
        response = open_stream(url := self._url, request)
        for _ in range(_REDIRECTS):
            url = urljoin(url, response.header("location"))
            # The headers may hold credentials, which another host must not get.
            if response.status not in (307, 308) or origin(url) != origin(self._url):
                break
            read_whole(response)
            response = open_stream(url, request)
        for cookie in filter(None, response.header("set-cookie").split("\n")):
            self._cookies[cookie.partition("=")[0]] = cookie.partition(";")[0]
        return response

    def _routing_headers(self, message: Json) -> dict[str, str]:
        params = part(message, "params")
        if not protocol.is_stateless(params):
            return {SESSION_HEADER: self.session_id, "mcp-protocol-version": self._version}
        method = message["method"]
        values = {"mcp-protocol-version": params["_meta"][protocol.VERSION], "mcp-method": method}
        if method in _NAMED_BY:
            values["mcp-name"] = params.get(_NAMED_BY[method])
        if method == "tools/call":
            values |= _copied(self._schema_of(params.get("name")), params.get("arguments"))
        return {name: _header_value(each) for name, each in values.items() if each is not None}


def _copied(schema: Json, arguments: Any) -> Iterator[tuple[str, Any]]:
    """Yield the header of each argument that its schema marks with `x-mcp-header`."""
    for name, value in part(arguments).items():
        described = part(schema, "properties", name)
        if isinstance(value, dict):
            yield from _copied(described, value)
        elif re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", str(described.get("x-mcp-header", "")), re.ASCII):
            yield f"mcp-param-{described['x-mcp-header']}".lower(), value


def _header_value(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    if re.fullmatch(r"[!-~]([ -~]*[!-~])?", text) and not text.startswith("=?base64?"):
        return text
    return f"=?base64?{base64.b64encode(text.encode('utf-8', 'replace')).decode()}?="


def _after(seconds: float) -> Callable[[], bool]:
    deadline = real_monotonic() + seconds
    return lambda: real_monotonic() > deadline


def _messages(response: HttpResponse, position: _StreamPosition) -> Iterator[Json]:
    assert response.stream is not None
    if not response.header("content-type").lower().startswith(protocol.EVENT_STREAM):
        if body := read_whole(response).body.strip():
            try:
                yield part(parse_json(body))
            except json.JSONDecodeError:
                raise ValueError(f"Its reply is not JSON: {body[:80]!r}") from None
        return
    buffer = bytearray()
    with closing(response.stream):
        try:
            for chunk in response.stream:
                start = max(len(buffer) - 3, 0)
                buffer += chunk
                end = max((found.end() for found in _EVENT_END.finditer(buffer, start)), default=0)
                whole = bytes(buffer[:end])
                del buffer[:end]
                for found in _EVENT_ID.findall(whole):
                    position.event_id = found.decode()
                for found in _RETRY.findall(whole):
                    position.retry = int(found) / 1000
                yield from sse.decode(whole)
        except UpstreamError as error:
            if error.hung_up or not position.event_id:
                raise


def _refusal(response: HttpResponse) -> RpcReply:
    if response.status < 400:
        raise ValueError(f"It redirects to {response.header('location')!r}. Give that URL.")
    kept = {
        name: value
        for name, value in response.headers.items()
        if name in _KEPT_HEADERS or name.startswith(_KEPT_PREFIXES)
    }
    response = replace(response, headers=kept)
    with suppress(ValueError):
        if "code" in part(message := parse_json(response.body), "error") and "jsonrpc" in message:
            return RpcReply(message, response)
    text = response.body[:2000].decode("utf-8", "replace").strip()
    words = responses.get(response.status, "The request failed")
    words += f": {text}" if text not in ("", "{}") else ""
    return RpcReply(protocol.error(protocol.INTERNAL_ERROR, words).message, response, False)
