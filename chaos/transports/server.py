"""The loopback HTTP server behind `env.http_url`, `env.mcp_url` and `env.model_url`."""

import os
import re
import secrets
import socketserver
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from http.server import BaseHTTPRequestHandler
from typing import Any

from chaos.core import input_limits
from chaos.core.calls import CallTarget
from chaos.core.errors import Stopped
from chaos.core.late_calls import LateCallReporter
from chaos.sandbox.inside import request_body
from chaos.transports import http_wire
from chaos.transports.connection_pool import PooledSender
from chaos.transports.harness_errors import fail_trial
from chaos.transports.http import HttpRequest, HttpResponse, HttpService, header_dict, json_response
from chaos.transports.http_bodies import BodyReader, refusal
from chaos.transports.idle_connections import IdleConnections

_TARGET = re.compile(r"/([^/?]*)(.*)")

_lock = threading.Lock()
_server: "_Server | None" = None
_services: dict[str, tuple[CallTarget, HttpService]] = {}
_lasting: set["_Server"] = set()
_closed: OrderedDict[str, LateCallReporter] = OrderedDict()
_CLOSED_KEPT = 1000
_IDLE_AFTER_SECONDS = 0.1


def is_own_token(token: str) -> bool:
    """Whether this is the secret path of a trial's URL, open or lately closed."""
    return token in _services or token in _closed


@contextmanager
def serve(trial: CallTarget, service: HttpService) -> Iterator[str]:
    """Serve `service` under a secret path of the process's one server, and yield its URL."""
    global _server
    with _lock:
        if _server is None:
            _server = _Server(("127.0.0.1", 0))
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


@contextmanager
def serve_at(
    host: str, port: int, token: str, trial: CallTarget, service: HttpService
) -> Iterator[str]:
    """Serve `service` alone, under the secret path `token` of a server of its own."""
    if token in _services:
        raise ValueError("Addresses with this secret are open already. Use those, or another.")
    with _Server((host, port)) as server:
        server.only_token = token
        # `shutdown` waits for the next poll.
        threading.Thread(
            target=server.serve_forever, args=(0.05,), name="chaos-addresses", daemon=True
        ).start()
        _services[token] = (trial, service)
        _lasting.add(server)
        try:
            yield f"http://{host}:{server.server_address[1]}/{token}"
        finally:
            _lasting.discard(server)
            del _services[token]
            server.shutdown()


def _reset_after_fork() -> None:
    """Make a forked child start its own server, as the parent's knows none of its trials."""
    global _lock, _server
    _lock, _server = threading.Lock(), None
    _lasting.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


def serves(host: str, port: int | None) -> bool:
    return any(each and (host, port) == each.server_address for each in (_server, *_lasting))


@contextmanager
def dispatch(
    method: str,
    target: str,
    headers: Iterable[tuple[str, str]],
    body: bytes,
    hung_up: Callable[[], bool],
) -> Iterator[HttpResponse]:
    """Pass a request to the service that its target names, and yield the response to send."""
    serving = True

    def send(url: str, http: HttpRequest) -> HttpResponse:
        __tracebackhide__ = True  # With --showlocals, pytest would print the headers.
        # The request may be sent on again later, as for a debrief, when its client is long gone.
        return PooledSender(client_left=hung_up if serving else None)(url, http)

    try:
        response = _handle(
            HttpRequest(method, target, header_dict(headers), body, None, hung_up, send)
        )
        with closing(response.stream) if response.stream else nullcontext():
            yield response
    finally:
        serving = False


def _handle(http: HttpRequest) -> HttpResponse:
    method, target = http.method, http.target
    if (found := _lookup(target)) is None:
        if (parts := _TARGET.fullmatch(target)) and (reporter := _closed.get(parts[1])):
            reporter.of_call(f"{method} {parts[2].partition('?')[0] or '/'}")
        return json_response(404, {"error": "Not found."})
    trial, service, rest = found
    try:
        lowered = dict(http.headers)
        if "chunked" in lowered.get("transfer-encoding", "").lower():
            lowered.pop("content-length", None)
        try:
            reader = BodyReader.of_request(lowered)
            body = reader.whole([http.body])
        except ValueError as error:
            return refusal(error)
        headers, compressed = reader.headers_after(lowered), reader.compressed(body)
        http = replace(http, target=rest, base_path=target.removesuffix(rest))
        return service.handle(replace(http, headers=headers, body=body, compressed=compressed))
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
    allow_reuse_address = os.name == "posix"  # On Windows it would share a port that is in use.
    only_token: str | None = None
    """Set on a server that may be reached from another host, to keep it from trials' own URLs."""

    def __init__(self, address: tuple[str, int]) -> None:
        self._idle = IdleConnections(self.process_request)
        super().__init__(address, _Handler)

    def server_close(self) -> None:
        super().server_close()
        self._idle.close()

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        with suppress(Exception):  # The client hung up, or the trial has already been failed.
            if _Handler(request, client_address, self).is_idle:
                self._idle.add(request, client_address)
                return
        self.shutdown_request(request)

    def process_request(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request(request, client_address)
        except Exception as error:  # No thread could be started, so the request is never read.
            for trial in {trial for trial, _ in list(_services.values())}:
                fail_trial(trial, error)
            self.shutdown_request(request)
            raise

    def handle_error(self, request: object, client_address: object) -> None:
        """Print nothing, as the trial has already been failed."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server
    is_idle = False

    def handle(self) -> None:
        self.close_connection = False
        while not self.close_connection and self._has_a_request():
            self.handle_one_request()

    def _has_a_request(self) -> bool:
        reader: Any = self.rfile
        self.connection.settimeout(_IDLE_AFTER_SECONDS)
        try:
            reader.peek(1)
        except TimeoutError:
            self.is_idle = True
        self.connection.settimeout(None)
        return not self.is_idle

    def _serve(self) -> None:
        token = self.server.only_token
        if token and not self.path.startswith(f"/{token}"):
            self.path = "/"
        found = _lookup(self.path)
        try:
            self._respond()
        except (OSError, Stopped):  # The client hung up, or the stream broke off.
            self.close_connection = True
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
            return
        headers, hung_up = self.headers.items(), partial(request_body.has_hung_up, self.connection)
        with dispatch(self.command, self.path, headers, body, hung_up) as response:
            self._send(response)

    def _send(self, response: HttpResponse) -> None:
        if response.broken or response.header("connection") == "close":
            self.close_connection = True
        for data in http_wire.encode(response, self.command):
            self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_HEAD = do_OPTIONS = _serve

    def log_message(self, format: str, *args: object) -> None:
        pass
