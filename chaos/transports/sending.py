"""What the senders share. A sender takes a request to the real server, through one HTTP client."""

import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Self
from urllib.parse import urlsplit

from chaos.core.redaction import redact
from chaos.transports.http import DROPPED, HttpResponse, header_dict

Errors = tuple[type[BaseException], ...]


class UpstreamError(ConnectionError):
    """The server could not be reached, or its reply broke off.

    Attributes:
        response: Gives the client the same failure: its own exception in process, and a dropped
            connection over a socket. Raising this error from a stream does that in mid-body.
        hung_up: The call was ended because the client went away, and not by the server.
    """

    def __init__(
        self, message: str, response: HttpResponse = DROPPED, *, hung_up: bool = False
    ) -> None:
        super().__init__(message)
        self.response = response
        self.hung_up = hung_up


class Chunks:
    """A `BodyStream` that runs `on_close` once: at its end, on an error, or when it is closed.

    A generator's `finally` would not run if it was closed before its first chunk. This may also be
    closed while another thread reads it. If it has `interrupt`, that wakes the reader, which then
    runs `on_close`.
    """

    def __init__(
        self,
        chunks: Iterable[bytes],
        on_close: Callable[[], object],
        interrupt: Callable[[], object] | None = None,
    ) -> None:
        self._chunks = filter(None, chunks)
        self._on_close, self._interrupt = on_close, interrupt
        self._lock = threading.Lock()
        self._reading = self._unwanted = self._closed = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> bytes:
        with self._lock:
            self._reading = not self._closed
        chunk = b""
        try:
            chunk = next(self._chunks, b"") if self._reading else b""
        except Exception:
            if not self._unwanted:
                raise
        finally:
            with self._lock:
                self._reading, unwanted = False, self._unwanted
            if unwanted or not chunk:
                self._finish()
        if unwanted:
            raise UpstreamError("The client stopped reading.", hung_up=True)
        if not chunk:
            raise StopIteration
        return chunk

    def close(self) -> None:
        with self._lock:
            self._unwanted = self._unwanted or not self._closed
            if self._reading and self._interrupt:
                self._interrupt()
                return
        self._finish()

    def _finish(self) -> None:
        with self._lock:
            closed, self._closed = self._closed, True
        if not closed:
            self._on_close()


def shut_down(sock: object) -> None:
    """Wake a thread that is reading a socket, which closing it would not do."""
    if isinstance(sock, socket.socket):
        with suppress(OSError):
            socket.socket.shutdown(sock, socket.SHUT_RDWR)  # Not TLS's, which drops its state.


def origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def request_target(url: str) -> str:
    parts = urlsplit(url)
    return (parts.path or "/") + (f"?{parts.query}" if parts.query else "")


def hung_up(url: str) -> UpstreamError:
    return UpstreamError(f"The client stopped waiting for {origin(url)}.", hung_up=True)


def unreachable(url: str, error: BaseException, *, clients_own: bool = True) -> UpstreamError:
    """Describe a failure to connect or read. If it is `clients_own`, the client gets `error`."""
    name = type(error).__name__
    # httpx quotes the header, which may be a key.
    reason = "a header is not valid" if name == "LocalProtocolError" else redact(str(error)) or name
    response = replace(DROPPED, exception=error) if clients_own else DROPPED
    return UpstreamError(f"{origin(url)} could not be reached ({reason}).", response)


@contextmanager
def reaching(url: str, errors: Errors) -> Iterator[None]:
    """Turn the client's own `errors` into `UpstreamError`."""
    try:
        yield
    except errors as error:
        raise unreachable(url, error) from None


def reading(url: str, errors: Errors, chunks: Iterable[bytes]) -> Iterator[bytes]:
    with reaching(url, errors):
        yield from chunks


def raw_response(
    status: int,
    headers: Iterable[tuple[str, str] | tuple[bytes, bytes]],
    stream: Chunks | None = None,
    *,
    decompressed: bool = False,
) -> HttpResponse:
    """Build what a sender returns. `decompressed` says that its client has decoded the body."""
    fields = header_dict(headers)
    if decompressed and fields.pop("content-encoding", ""):
        fields.pop("content-length", "")
    return HttpResponse(status, fields, b"", stream=stream)
