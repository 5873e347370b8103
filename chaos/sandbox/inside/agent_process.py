"""Runs an agent's program in the sandbox, and relays its requests and test runs to the host."""

from __future__ import annotations

import contextlib
import itertools
import queue
import socket
import threading
from typing import Any, Dict, Tuple

from . import processes, request_body

Reply = Tuple[Dict[str, Any], bytes]

_NO_TIMEOUT = 1e9
_WATCH_SECONDS = 0.05


class AgentProgram:
    def __init__(self) -> None:
        self.running = False
        self._events: queue.SimpleQueue[Reply] = queue.SimpleQueue()
        self._waiting: dict[int, queue.SimpleQueue[Reply]] = {}
        self._responses: dict[int, queue.SimpleQueue[bytes]] = {}
        self._numbers = itertools.count()
        self._listening = False

    def start(
        self, commands: processes.CommandRunner, argv: list[str], cwd: str, env: dict[str, str]
    ) -> None:
        import tempfile

        def run() -> None:
            with tempfile.TemporaryFile() as errors:
                code, output = commands.run(argv, cwd, env, _NO_TIMEOUT, errors.fileno())
                errors.seek(max(errors.seek(0, 2) - 2000, 0))
                stderr = errors.read().decode("utf-8", "replace")
            started = not (code == processes.NOT_FOUND and output.startswith(f"{argv[0]}: "))
            exit_event = {"exit_code": code, "output": output, "errors": stderr, "started": started}
            self.running = False
            self._events.put(({"kind": "exit", **exit_event}, b""))

        self._events, self.running = queue.SimpleQueue(), True
        threading.Thread(target=run, daemon=True).start()

    def listen(self, port: int, max_bytes: int, timeout: float) -> None:
        """Serve HTTP on the port of the host's endpoints, so that their URLs work unchanged."""
        # These take longer to import than all the rest of the runner.
        import socketserver
        from http.server import BaseHTTPRequestHandler

        if not self._listening:
            methods = ("GET", "POST", "PUT", "PATCH", "DELETE")
            serve = {
                f"do_{method}": lambda request_handler: self._relay(
                    request_handler, max_bytes, timeout
                )
                for method in methods
            }
            handler = type(
                "Handler", (BaseHTTPRequestHandler,), {**serve, "disable_nagle_algorithm": True}
            )
            socketserver.ThreadingTCPServer.request_queue_size = 128
            server = socketserver.ThreadingTCPServer(("127.0.0.1", port), handler)
            threading.Thread(target=server.serve_forever, daemon=True).start()
            self._listening = True

    def notify_host(self, kind: str, blob: bytes = b"", **event: Any) -> Reply:
        """Queue an event for the host, and wait for its reply."""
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

    def respond(self, number: int, part: bytes) -> None:
        with contextlib.suppress(KeyError):  # The client has hung up.
            self._responses[number].put(part)

    def _relay(self, request_handler: Any, max_bytes: int, timeout: float) -> None:
        request = {
            "method": request_handler.command,
            "target": request_handler.path,
            "headers": request_handler.headers.items(),
        }
        try:
            body = request_body.receive(request_handler, max_bytes, timeout)
        except request_body.Refused as refused:
            self._exchange(request_handler.connection, b"", refused=refused.status)
            request_body.linger(request_handler.connection)
        else:
            self._exchange(request_handler.connection, body, **request)

    def _exchange(self, client: socket.socket, body: bytes, **request: Any) -> None:
        """Give the host a request, and the client each part of the response as it comes."""
        number = next(self._numbers)
        parts = self._responses[number] = queue.SimpleQueue()
        self._events.put(({"kind": "request", "number": number, **request}, body))
        try:
            while True:
                try:
                    part = parts.get(timeout=_WATCH_SECONDS)
                except queue.Empty:
                    if request_body.has_hung_up(client):
                        break
                    continue
                if not part:
                    return
                client.sendall(part)
        except OSError:
            pass
        finally:
            del self._responses[number]
        self._events.put(({"kind": "hung up", "number": number}, b""))
