"""Reading an HTTP request's body within limits, alike in a sandbox and at the host's endpoints."""

from __future__ import annotations

import contextlib
import socket
import time
from typing import Any

MISFIT, STALLED, TOO_LARGE = 400, 408, 413
_LINGER_SECONDS = 2


class Refused(Exception):
    def __init__(self, status: int) -> None:
        self.status = status


def receive(call: Any, largest: int, patience: float) -> bytes:
    """The body of a `BaseHTTPRequestHandler`'s request. Raises `Refused`."""
    call.connection.settimeout(patience)
    try:
        return read_body(call.headers, call.rfile, largest)
    except ValueError:
        raise Refused(MISFIT) from None
    except socket.timeout:
        raise Refused(STALLED) from None
    finally:
        call.connection.settimeout(None)


def linger(connection: socket.socket) -> None:
    """Closing on a client that is still sending would reset it before it read the reason."""
    end = time.monotonic() + _LINGER_SECONDS
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_WR)
        connection.settimeout(_LINGER_SECONDS)
        while time.monotonic() < end and connection.recv(2**20):
            pass


def read_body(headers: Any, stream: Any, largest: int) -> bytes:
    """Whole or in chunks."""
    rationed = _Rationed(stream, largest)
    if "chunked" not in headers.get("Transfer-Encoding", "").lower():
        return rationed.read(int(headers.get("Content-Length", 0)))
    body = bytearray()
    while size := int(rationed.readline(100).partition(b";")[0], 16):
        body += rationed.read(size)
        rationed.readline(100)
    while rationed.readline(8192).strip():  # Trailers.
        pass
    return bytes(body)


class _Rationed:
    """What one request may read. Chunks' sizes and trailers count, or they could go on for ever."""

    def __init__(self, stream: Any, largest: int) -> None:
        self._stream = stream
        self._left = largest

    def read(self, size: int) -> bytes:
        if size < 0:
            raise Refused(MISFIT)
        self._spend(size)
        data: bytes = self._stream.read(size)
        if len(data) < size:
            raise Refused(MISFIT)
        return data

    def readline(self, size: int) -> bytes:
        line: bytes = self._stream.readline(size)
        self._spend(len(line))
        return line

    def _spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise Refused(TOO_LARGE)
