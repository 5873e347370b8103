"""Reads an HTTP request body within size and time limits, in a sandbox and on the host."""

from __future__ import annotations

import contextlib
import select
import socket
import time
from typing import Any

MISFIT, STALLED, TOO_LARGE = 400, 408, 413
_LINGER_SECONDS = 2


class Refused(Exception):
    """The request body was rejected with this HTTP status."""

    def __init__(self, status: int) -> None:
        self.status = status


def receive(handler: Any, max_bytes: int, timeout: float) -> bytes:
    """Return the body of a `BaseHTTPRequestHandler`'s request, or raise `Refused`."""
    handler.connection.settimeout(timeout)
    try:
        return read_body(handler.headers, handler.rfile, max_bytes)
    except ValueError:
        raise Refused(MISFIT) from None
    except socket.timeout:
        raise Refused(STALLED) from None
    finally:
        handler.connection.settimeout(None)


def has_hung_up(connection: socket.socket) -> bool:
    dont_wait = getattr(socket, "MSG_DONTWAIT", 0)
    try:
        # Only Windows lacks the flag. Elsewhere `select` refuses a descriptor above 1023.
        if not dont_wait and not select.select([connection], [], [], 0)[0]:
            return False
        return not connection.recv(1, socket.MSG_PEEK | dont_wait)
    except (OSError, ValueError) as error:
        return not isinstance(error, BlockingIOError)


def linger(connection: socket.socket) -> None:
    """Drain a client that is still sending, as closing would reset it before it read our reply."""
    end = time.monotonic() + _LINGER_SECONDS
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_WR)
        connection.settimeout(_LINGER_SECONDS)
        while time.monotonic() < end and connection.recv(2**20):
            pass


def read_body(headers: Any, stream: Any, max_bytes: int) -> bytes:
    """Read a body that has a Content-Length or uses chunked encoding."""
    reader = _LimitedReader(stream, max_bytes)
    if "chunked" not in headers.get("Transfer-Encoding", "").lower():
        return reader.read(int(headers.get("Content-Length", 0)))
    body = bytearray()
    while size := int(reader.readline(100).partition(b";")[0], 16):
        body += reader.read(size)
        reader.readline(100)
    while reader.readline(8192).strip():  # Trailers.
        pass
    return bytes(body)


class _LimitedReader:
    """Limits the bytes read for one request, counting chunk sizes and trailers too."""

    def __init__(self, stream: Any, max_bytes: int) -> None:
        self._stream = stream
        self._left = max_bytes

    def read(self, size: int) -> bytes:
        if size < 0:
            raise Refused(MISFIT)
        self._consume(size)
        data: bytes = self._stream.read(size)
        if len(data) < size:
            raise Refused(MISFIT)
        return data

    def readline(self, size: int) -> bytes:
        line: bytes = self._stream.readline(size)
        self._consume(len(line))
        return line

    def _consume(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise Refused(TOO_LARGE)
