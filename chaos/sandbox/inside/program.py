"""An agent's own program in the sandbox, whose requests and test runs the host has to hear of."""

from __future__ import annotations

import contextlib
import itertools
import queue
import threading
from typing import Any, Dict, Tuple

from . import processes, receiving

Reply = Tuple[Dict[str, Any], bytes]

_FOR_EVER = 1e9


class Program:
    def __init__(self) -> None:
        self.running = False
        self._events: queue.SimpleQueue[Reply] = queue.SimpleQueue()
        self._waiting: dict[int, queue.SimpleQueue[Reply]] = {}
        self._numbers = itertools.count()
        self._listening = False

    def start(
        self, commands: processes.Commands, argv: list[str], cwd: str, env: dict[str, str]
    ) -> None:
        import tempfile

        def run() -> None:
            with tempfile.TemporaryFile() as errors:
                code, output = commands.run(argv, cwd, env, _FOR_EVER, errors.fileno())
                errors.seek(max(errors.seek(0, 2) - 2000, 0))
                said = errors.read().decode("utf-8", "replace")
            started = not (code == processes.NOT_FOUND and output.startswith(f"{argv[0]}: "))
            ending = {"exit_code": code, "output": output, "errors": said, "started": started}
            self.running = False
            self._events.put(({"kind": "exit", **ending}, b""))

        self._events, self.running = queue.SimpleQueue(), True
        threading.Thread(target=run, daemon=True).start()

    def listen(self, port: int, largest: int, patience: float) -> None:
        """On the port of the host's endpoints, so that their URLs are the same in here."""
        # These take longer to import than all the rest of the runner.
        import socketserver
        from http.server import BaseHTTPRequestHandler

        if not self._listening:
            methods = ("GET", "POST", "PUT", "PATCH", "DELETE")
            serve = {
                f"do_{method}": lambda call: self._relay(call, largest, patience)
                for method in methods
            }
            handler = type("Handler", (BaseHTTPRequestHandler,), serve)
            socketserver.ThreadingTCPServer.request_queue_size = 128
            server = socketserver.ThreadingTCPServer(("127.0.0.1", port), handler)
            threading.Thread(target=server.serve_forever, daemon=True).start()
            self._listening = True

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

    def _relay(self, call: Any, largest: int, patience: float) -> None:
        request = {"method": call.command, "target": call.path, "headers": call.headers.items()}
        try:
            body = receiving.receive(call, largest, patience)
        except receiving.Refused as refused:
            _send(call, *self.tell("request", refused=refused.status))
            receiving.linger(call.connection)
        else:
            _send(call, *self.tell("request", body, **request))


def _send(call: Any, reply: dict[str, Any], body: bytes) -> None:
    if reply["broken"] == "dropped":
        return
    call.send_response_only(reply["status"])
    for name, value in reply["headers"]:
        call.send_header(name, value)
    call.end_headers()
    call.wfile.write(body)
