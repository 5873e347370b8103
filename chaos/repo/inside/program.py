"""An agent's own program in the sandbox, whose requests and test runs the host has to hear of."""

from __future__ import annotations

import contextlib
import itertools
import queue
import socketserver
import tempfile
import threading
from http.server import BaseHTTPRequestHandler
from typing import Any, Dict, Tuple

from . import processes

Reply = Tuple[Dict[str, Any], bytes]

_FOR_EVER = 1e9


class Program:
    def __init__(self) -> None:
        self.running = False
        self._events: queue.SimpleQueue[Reply] = queue.SimpleQueue()
        self._waiting: dict[int, queue.SimpleQueue[Reply]] = {}
        self._numbers = itertools.count()
        self._server: socketserver.ThreadingTCPServer | None = None

    def start(self, argv: list[str], cwd: str, env: dict[str, str], stop: threading.Event) -> None:
        def run() -> None:
            with tempfile.TemporaryFile(dir=env["TMPDIR"]) as errors:
                code, output = processes.run(argv, cwd, env, _FOR_EVER, stop, errors.fileno())
                errors.seek(max(errors.seek(0, 2) - 2000, 0))
                said = errors.read().decode("utf-8", "replace")
            started = not (code == processes.NOT_FOUND and output.startswith(f"{argv[0]}: "))
            ending = {"exit_code": code, "output": output, "errors": said, "started": started}
            self.running = False
            self._events.put(({"kind": "exit", **ending}, b""))

        self._events, self.running = queue.SimpleQueue(), True
        threading.Thread(target=run, daemon=True).start()

    def listen(self, port: int) -> None:
        """On the port of the host's doors, so that their URLs are the same in here."""
        if self._server is None:
            handler = type("Handler", (_Handler,), {"program": self})
            socketserver.ThreadingTCPServer.request_queue_size = 128
            self._server = socketserver.ThreadingTCPServer(("127.0.0.1", port), handler)
            threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def tell(self, kind: str, blob: bytes = b"", **event: Any) -> Reply:
        """Wait until the host has dealt with an event."""
        number = next(self._numbers)
        answers = self._waiting[number] = queue.SimpleQueue()
        self._events.put(({"kind": kind, "number": number, **event}, blob))
        return answers.get()

    def poll(self) -> Reply:
        with contextlib.suppress(queue.Empty):
            return self._events.get(timeout=0.01)
        return {}, b""

    def answer(self, number: int, reply: dict[str, Any], blob: bytes) -> None:
        self._waiting.pop(number).put((reply, blob))


class _Handler(BaseHTTPRequestHandler):
    program: Program

    def _serve(self) -> None:
        request = {"method": self.command, "target": self.path, "headers": self.headers.items()}
        reply, body = self.program.tell("request", read_body(self.headers, self.rfile), **request)
        if reply["broken"] == "dropped":
            return
        self.send_response_only(reply["status"])
        for name, value in reply["headers"]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve


def read_body(headers: Any, stream: Any, largest: int = 64 * 2**20) -> bytes:
    """An HTTP request's body, whole or in chunks."""

    def read(size: int, room: int) -> bytes:
        if not 0 <= size <= room:
            raise ValueError(f"a body may be at most {largest // 2**20} MB")
        data: bytes = stream.read(size)
        return data

    if "chunked" not in headers.get("Transfer-Encoding", "").lower():
        return read(int(headers.get("Content-Length", 0)), largest)
    body = bytearray()
    while size := int(stream.readline(100).partition(b";")[0], 16):
        body += read(size, largest - len(body))
        stream.readline(100)
    while stream.readline(8192).strip():  # Trailers.
        pass
    return bytes(body)
