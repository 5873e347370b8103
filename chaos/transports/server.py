"""The loopback HTTP server behind `env.http_url`, `env.mcp_url` and `env.model_url`."""

import os
import re
import secrets
import socket
import socketserver
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from typing import Any

from chaos.core import input_limits
from chaos.core.calls import CallTarget
from chaos.core.errors import Stopped
from chaos.core.late_calls import LateCallReporter
from chaos.sandbox.inside import request_body
from chaos.transports.harness_errors import fail_trial
from chaos.transports.http import HttpRequest, HttpResponse, HttpService, json_response
from chaos.transports.http_bodies import BodyReader, refusal

_TARGET = re.compile(r"/([^/?]*)(.*)")

_lock = threading.Lock()
_server: "_Server | None" = None
_services: dict[str, tuple[CallTarget, HttpService]] = {}
_closed: OrderedDict[str, LateCallReporter] = OrderedDict()
_CLOSED_KEPT = 1000


@contextmanager
def serve(trial: CallTarget, service: HttpService) -> Iterator[str]:
    """Serve `service` under a secret path of the process's one server, and yield its URL."""
    global _server
    with _lock:
        if _server is None:
            _server = _Server(("127.0.0.1", 0), _Handler)
            threading.Thread(target=_server.serve_forever, name="chaos-http", daemon=True).start()
        port = _server.server_address[1]
    token = secrets.token_urlsafe(24)
    _services[token] = (trial, service)
    try:
        yield f"http://127.0.0.1:{port}/{token}"
    finally:
        del _services[token]
        _closed[token] = trial.late_call_reporter()
        while len(_closed) > _CLOSED_KEPT:
            _closed.popitem(last=False)


def _reset_after_fork() -> None:
    """Make a forked child start its own server, as the parent's knows none of its trials."""
    global _lock, _server
    _lock, _server = threading.Lock(), None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


def serves(host: str, port: int | None) -> bool:
    return _server is not None and (host, port) == _server.server_address


def dispatch(
    method: str,
    target: str,
    headers: Iterable[tuple[str, str]],
    body: bytes,
    gave_up: Callable[[], bool] | None = None,
) -> HttpResponse:
    """Pass a request to the service that its target names, and return the response."""
    if (found := _lookup(target)) is None:
        if (parts := _TARGET.fullmatch(target)) and (reporter := _closed.get(parts[1])):
            reporter.of_call(f"{method} {parts[2].partition('?')[0] or '/'}")
        return json_response(404, {"error": "Not found."})
    trial, service, rest = found
    try:
        lowered = {name.lower(): value for name, value in headers}
        if "chunked" in lowered.get("transfer-encoding", "").lower():
            lowered.pop("content-length", None)
        try:
            reader = BodyReader.of_request(lowered)
            body = reader.whole([body])
        except ValueError as error:
            return refusal(error)
        return service.handle(
            HttpRequest(method, rest, reader.headers_after(lowered), body, gave_up=gave_up)
        )
    except Stopped:
        pass
    except BaseException as error:
        fail_trial(trial, error)
    return json_response(410, {"error": "This trial is over."})


def _lookup(target: str) -> tuple[CallTarget, HttpService, str] | None:
    """Return the trial and service whose token starts `target`, and the rest of `target`."""
    parts = _TARGET.fullmatch(target)
    found = _services.get(parts[1]) if parts else None
    return (*found, parts[2]) if parts and found else None


def refused_body(status: int) -> HttpResponse:
    """Return the response for a request whose body `request_body` refused."""
    reasons = {
        request_body.MISFIT: "The request's body does not fit its Content-Length, or its chunks' "
        "sizes.",
        request_body.STALLED: f"The rest of the request's body did not come in "
        f"{input_limits.STALL_SECONDS} "
        "seconds. Is its Content-Length too large?",
        request_body.TOO_LARGE: "The request's body is larger than "
        f"{input_limits.in_words(input_limits.REQUEST_BYTES)}.",
    }
    response = json_response(status, {"error": reasons[status]})
    response.headers["Connection"] = "close"
    return response


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    block_on_close = False
    request_queue_size = 512

    def process_request(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request(request, client_address)
        except Exception as error:  # No thread could be started, so the request is never read.
            for trial in {trial for trial, _ in list(_services.values())}:
                fail_trial(trial, error)
            raise

    def handle_error(self, request: object, client_address: object) -> None:
        """Print nothing: the client hung up, or the trial has already been failed."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self) -> None:
        found = _lookup(self.path)
        try:
            self._respond()
        except OSError:  # The client hung up.
            raise
        except Exception as error:
            if found:
                fail_trial(found[0], error)
            raise

    def _respond(self) -> None:
        try:
            body = request_body.receive(
                self, input_limits.REQUEST_BYTES, input_limits.STALL_SECONDS
            )
        except request_body.Refused as refused:
            self._send(refused_body(refused.status))
            request_body.linger(self.connection)
        else:
            self._send(dispatch(self.command, self.path, self.headers.items(), body, self._hung_up))

    def _send(self, response: HttpResponse) -> None:
        self.close_connection = self.close_connection or response.broken is not None
        if response.broken == "dropped":
            return
        self.send_response_only(response.status)
        for name, value in response.header_lines():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)

    def _hung_up(self) -> bool:
        try:
            return not self.connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except OSError as error:
            return not isinstance(error, BlockingIOError)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_HEAD = do_OPTIONS = _serve

    def log_message(self, format: str, *args: object) -> None:
        pass
