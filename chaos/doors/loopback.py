"""The HTTP door on loopback, for any client: `env.http_url`."""

import re
import secrets
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

from chaos.core.errors import Stopped
from chaos.core.stage import Path
from chaos.doors.http import HttpRequest, HttpResponse, json_response, to_call, to_http

_LARGEST_BODY = 64 * 2**20
_TARGET = re.compile(r"/([^/?]*)(.*)")

_lock = threading.Lock()
_server: "_Server | None" = None
_paths: dict[str, Path] = {}


@contextmanager
def serve(path: Path) -> Iterator[str]:
    """Gives the trial's URL. One server serves the process, each trial under a secret path."""
    global _server
    with _lock:
        if _server is None:
            _server = _Server(("127.0.0.1", 0), _Handler)
            threading.Thread(target=_server.serve_forever, name="chaos-http", daemon=True).start()
        port = _server.server_address[1]
    token = secrets.token_urlsafe(24)
    _paths[token] = path
    try:
        yield f"http://127.0.0.1:{port}/{token}"
    finally:
        del _paths[token]


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    block_on_close = False
    request_queue_size = 512

    def handle_error(self, request: object, client_address: object) -> None:
        """A client that hangs up is the agent's business. `_answer` reports our own errors."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self) -> None:
        try:
            response = self._answer(self._read_body())
        except ValueError as error:
            response = json_response(400, {"error": f"The request cannot be read: {error}."})
            self.close_connection = True
        self.send_response_only(response.status)
        for name, value in {**response.headers, "Content-Length": len(response.body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_HEAD = do_OPTIONS = _serve

    def _answer(self, body: bytes) -> HttpResponse:
        target = _TARGET.fullmatch(self.path)
        path = _paths.get(target[1]) if target else None
        if target is None or path is None:
            return json_response(404, {"error": "Not found."})
        headers = {name.lower(): value for name, value in self.headers.items()}
        try:
            call = to_call(path.tools, HttpRequest(self.command, target[2], headers, body))
            return to_http(path.send(call))
        except Stopped:
            pass
        except Exception as error:
            path.fail(error)
        return json_response(410, {"error": "This trial is over."})

    def _read_body(self) -> bytes:
        if "chunked" not in self.headers.get("Transfer-Encoding", "").lower():
            return self._read(int(self.headers.get("Content-Length", 0)), _LARGEST_BODY)
        body = bytearray()
        while size := int(self.rfile.readline(100).partition(b";")[0], 16):
            body += self._read(size, _LARGEST_BODY - len(body))
            self.rfile.readline(100)
        while self.rfile.readline(8192).strip():  # Trailers.
            pass
        return bytes(body)

    def _read(self, size: int, room: int) -> bytes:
        if not 0 <= size <= room:
            raise ValueError(f"a body may be at most {_LARGEST_BODY // 2**20} MB")
        return self.rfile.read(size)

    def log_message(self, format: str, *args: object) -> None:
        pass
