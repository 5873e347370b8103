"""Serves a trial's tools, and all else that its real servers have, over streamable HTTP."""

import json
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from chaos.core import threads
from chaos.core.calls import CallTarget, ToolRequest
from chaos.core.connections import ClientConnection, Revocations
from chaos.core.documents import parse_json
from chaos.core.errors import Stopped, ToolError
from chaos.transports.harness_errors import fail_trial
from chaos.transports.http import HttpRequest, HttpResponse, json_response
from chaos.transports.mcp import oauth, protocol
from chaos.transports.mcp.methods import ClientRequest
from chaos.transports.mcp.protocol import SESSION_HEADER, Json, McpServer, Requester, RpcReply, part
from chaos.transports.mcp.sessions import ClientSession, event, hello_in, new_session_id
from chaos.transports.sending import Chunks, UpstreamError

_STREAM_HEADERS = {"Content-Type": protocol.EVENT_STREAM, "Cache-Control": "no-cache"}
_STATELESS_STATUSES = {protocol.METHOD_NOT_FOUND: 404} | dict.fromkeys(
    (protocol.PARSE_ERROR, protocol.INVALID_REQUEST, protocol.INVALID_PARAMS), 400
)
_STATELESS_STATUSES |= dict.fromkeys((-32020, -32021, protocol.UNSUPPORTED_VERSION), 400)
_CANCELLED = RpcReply({}, HttpResponse(200, _STREAM_HEADERS, b""), is_json_rpc=False)
_OVER = RpcReply({}, json_response(410, {"error": "This trial is over."}), is_json_rpc=False)


class McpService:
    def __init__(
        self, trial: CallTarget, servers: Sequence[McpServer] = (), *, needs_sessions: bool = False
    ) -> None:
        """With `needs_sessions`, it declines the stateless protocol, so that clients fall back."""
        self._trial = trial
        self._servers = servers
        self._needs_sessions = needs_sessions
        self._lock = threading.Lock()
        self._sessions: dict[str | None, ClientSession] = {}
        self._revoked: Revocations = {}

    def close(self) -> None:
        for session in list(self._sessions.values()):
            session.close()

    async def ahandle(self, http: HttpRequest) -> HttpResponse:
        import asyncio

        return await asyncio.wrap_future(threads.in_thread(lambda: self.handle(http)))

    def handle(self, http: HttpRequest) -> HttpResponse:
        if (for_a_token := oauth.answer(http)) is not None:
            return for_a_token
        try:
            message = _message_in(http) if http.method == "POST" else {}
        except _InvalidMessage as bad:
            return json_response(400, protocol.response(None, bad.reply))
        method, params = message.get("method"), message.get("params")
        has_none = method == "initialize" or protocol.is_stateless(params)
        session_id = None if has_none else http.headers.get(SESSION_HEADER)
        connection = ClientConnection(
            session_id, http.headers.get("authorization", ""), self._revoked
        )
        is_request = "id" in message and "method" in message
        # A tool call that is refused for its connection is still a step.
        if (revoked := connection.revocation) and not (is_request and method == "tools/call"):
            return _response(message, _refusal(revoked.error, http))
        if is_request and method == "initialize":
            session_id = new_session_id(params or {})
        session = self._session(session_id, params if method == "initialize" else None)
        if session is None:
            return _response(message, _refusal(ToolError("Session not found", 404), http))
        if is_request:
            response = self._request(http, message, session, connection)
            if session_id and method == "initialize" and response.status == 200:
                return replace(response, headers={**response.headers, SESSION_HEADER: session_id})
            return response
        if http.method == "POST":
            session.take(message)
            return HttpResponse(202, {}, b"")
        if http.method == "DELETE" and session_id:
            session.close()
            return HttpResponse(200, {}, b"")
        if http.method == "GET" and session_id:
            if self._servers:
                return _stream(
                    session.events(lambda: _has_left(http) or bool(connection.revocation))
                )
            if any(tool.server for tool in self._trial.tools.values()):
                # No trial is running. A deployed agent asks again, and so listens to the next.
                return HttpResponse(200, _STREAM_HEADERS, b"retry: 200\n\n")
        return HttpResponse(405, {"Allow": "POST"}, b"")

    def _session(self, session_id: str | None, hello: Json | None) -> ClientSession | None:
        with self._lock:
            if session_id not in self._sessions:
                if session_id and (hello := hello or hello_in(session_id)) is None:
                    return None
                self._sessions[session_id] = ClientSession(self._servers, hello)
            session = self._sessions[session_id]
        return session if session.is_open else None

    def _request(
        self, http: HttpRequest, message: Json, session: ClientSession, connection: ClientConnection
    ) -> HttpResponse:
        """Answer in JSON, unless a server has something to say first, which takes a stream."""
        request_id, params = message["id"], message.get("params")
        outbox: queue.SimpleQueue[Json | RpcReply] = queue.SimpleQueue()
        is_answered = threading.Event()
        takes_streams = protocol.EVENT_STREAM in http.headers.get("accept", "")
        session.running[request_id] = None
        cancellations: list[Json] = []

        def sink(sent: Json, answer: Callable[[Json], None]) -> None:
            is_heard = takes_streams and not is_answered.is_set()
            (outbox if is_heard else session.backlog).put(session.for_client(sent, answer))

        def cancellation() -> Json | None:
            if not (cancellations or is_answered.is_set()):
                if (sent := session.running.get(request_id)) is not None:
                    cancellations.append(sent)
                elif protocol.is_stateless(params) and _has_left(http):  # That era's only way.
                    cancellations.append({})
            return cancellations[0] if cancellations else None

        caller = Requester(request_id, sink, cancellation)
        request = ClientRequest(self._trial, session.links, message["method"], params, caller)

        def answer() -> RpcReply:
            try:
                reply = request.completed(self._answer(request, http, connection))
                return _CANCELLED if cancellation() is not None else reply
            except protocol.Cancelled:
                return _CANCELLED
            finally:
                is_answered.set()
                session.running.pop(request_id, None)

        def answer_to_outbox() -> None:
            try:
                outbox.put(answer())
            except BaseException as error:
                if not isinstance(error, Stopped):
                    fail_trial(self._trial, error)
                outbox.put(_OVER)

        if not self._servers:
            return _response(message, answer())
        threads.in_thread(answer_to_outbox)
        if isinstance(first := outbox.get(), RpcReply):
            return _response(message, first)
        return _stream(_events(first, outbox, request_id, http))

    def _answer(
        self, request: ClientRequest, http: HttpRequest, connection: ClientConnection
    ) -> RpcReply:
        params = request.params or {}
        version = part(params, "_meta").get(protocol.VERSION, protocol.STATELESS_VERSION)
        if request.method == "server/discover" and self._needs_sessions:
            return protocol.no_such_method()
        if version != protocol.STATELESS_VERSION and not self._servers:
            data = {"supported": [protocol.STATELESS_VERSION], "requested": version}
            code = protocol.UNSUPPORTED_VERSION
            return protocol.error(code, "Unsupported protocol version", data=data)
        if request.method != "tools/call":
            return request.answer()
        name, arguments = params.get("name"), params.get("arguments")
        if not (isinstance(name, str) and isinstance(arguments, dict | None)):
            words = "tools/call takes a name, and an object as its arguments."
            return protocol.error(protocol.INVALID_PARAMS, words)
        call = ToolRequest(name, dict(arguments or {}))
        call.gave_up = lambda: request.caller.cancellation() is not None or _has_left(http)
        call.connection = None if protocol.BRIDGE_HEADER in http.headers else connection
        reply = request.call(call)
        return _refusal(connection.refused_with, http) if connection.refused_with else reply


class _InvalidMessage(Exception):
    def __init__(self, code: int, words: str) -> None:
        self.reply = protocol.error(code, words)


def _message_in(http: HttpRequest) -> Json:
    try:
        message = parse_json(http.body)
    except ValueError as error:
        raise _InvalidMessage(protocol.PARSE_ERROR, str(error)) from None
    if not isinstance(message, dict):
        raise _InvalidMessage(protocol.INVALID_REQUEST, "Send one JSON-RPC message, as an object.")
    if "method" not in message and ("result" in message or "error" in message):
        return message
    if not (
        isinstance(message.get("method"), str)
        and isinstance(message.get("params"), dict | None)
        and isinstance(message.get("id", 0), str | int)
    ):
        words = "A message needs a method, and may have an id and an object as its params."
        raise _InvalidMessage(protocol.INVALID_REQUEST, words)
    return message


def _has_left(http: HttpRequest) -> bool:
    return http.gave_up is not None and http.gave_up()


def _refusal(error: ToolError, http: HttpRequest) -> RpcReply:
    """Refuse a request for its session or its token, as the HTTP server in front of tools does."""
    headers = {"content-type": "application/json"}
    described = protocol.error(protocol.INVALID_REQUEST, error.message)
    body = protocol.response(None, described)
    if error.status == 401:
        headers["www-authenticate"] = oauth.challenge(http)
        body = {"error": "invalid_token", "error_description": error.message}
    headers |= {name.lower(): value for name, value in error.headers.items()}
    given = body if error.body is None else error.body
    text = given if isinstance(given, str) else json.dumps(given)
    return RpcReply(described.message, HttpResponse(error.status, headers, text.encode()), False)


def _response(request: Json, reply: RpcReply) -> HttpResponse:
    if reply.http and not reply.is_json_rpc:
        return reply.http
    response = json_response(200, protocol.response(request.get("id"), reply))
    if reply.http:
        return replace(reply.http, body=response.body)
    if protocol.is_stateless(request.get("params")) and type(reply.error.get("code")) is int:
        return replace(response, status=_STATELESS_STATUSES.get(reply.error["code"], 200))
    return response


def _stream(events: Iterator[bytes]) -> HttpResponse:
    return HttpResponse(200, _STREAM_HEADERS, b"", stream=Chunks(events, lambda: None))


def _events(
    first: Json, outbox: "queue.SimpleQueue[Json | RpcReply]", request_id: object, http: HttpRequest
) -> Iterator[bytes]:
    yield event(first)
    while not _has_left(http):
        with suppress(queue.Empty):
            item = outbox.get(timeout=protocol.POLL_SECONDS)
            if not isinstance(item, RpcReply):
                yield event(item)
                continue
            if item.http and item.http.broken:
                raise UpstreamError("The connection was dropped.")
            if item.message:
                yield event(protocol.response(request_id, item))
            return
