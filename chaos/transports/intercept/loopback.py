"""Takes a request to the loopback server for a client that would send it to a proxy or a mock.

It also raises an injected timeout at once, where a real socket would have to be waited for.
"""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.client import HTTPException, HTTPResponse
from urllib.parse import urlsplit

from chaos.core import threads
from chaos.transports.http import (
    DROPPED,
    IN_PROCESS,
    TIMED_OUT,
    HttpRequest,
    HttpResponse,
    header_dict,
)
from chaos.transports.sending import Chunks, UpstreamError, shut_down

_NOT_SENT_ON = ("content-length", "transfer-encoding", "expect", "proxy-authorization")

_faulted_tokens: set[str] = set()


@contextmanager
def timing_out_at_once(url: str) -> Iterator[None]:
    """During the block, a fault's timeout at this URL is raised in a client in this process."""
    token = _token(urlsplit(url).path)
    _faulted_tokens.add(token)
    try:
        yield
    finally:
        _faulted_tokens.discard(token)


def can_time_out(target: str) -> bool:
    return _token(target) in _faulted_tokens


def _token(target: str) -> str:
    return target.partition("?")[0].removeprefix("/").partition("/")[0]


class LoopbackService:
    """Uses a bare socket, as every HTTP client may be mocked. It serves one request."""

    def handle(self, http: HttpRequest) -> HttpResponse:
        return _exchange(socket.socket(), http)

    async def ahandle(self, http: HttpRequest) -> HttpResponse:
        import asyncio

        sock = socket.socket()
        try:
            return await asyncio.wrap_future(threads.in_thread(partial(_exchange, sock, http)))
        except asyncio.CancelledError:
            shut_down(sock)
            raise


def _exchange(sock: socket.socket, http: HttpRequest) -> HttpResponse:
    lines = [f"{http.method} {http.target} HTTP/1.1", f"content-length: {len(http.body)}"]
    lines += [
        f"{name}: {value}" for name, value in http.headers.items() if name not in _NOT_SENT_ON
    ]
    lines += [f"{IN_PROCESS}: yes"] * can_time_out(http.target)
    url = urlsplit(http.url or "")
    sock.settimeout(http.timeout)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    response = HTTPResponse(sock, method=http.method)

    def close() -> None:
        sock.close()
        response.close()

    def chunks() -> Iterator[bytes]:
        try:
            yield from iter(partial(response.read1, 2**16), b"")
        except (OSError, HTTPException) as error:
            raise UpstreamError("The reply broke off.", _failure(error)) from None
        if response.length:
            raise UpstreamError("The reply broke off.")

    try:
        sock.connect((url.hostname, url.port))
        sock.sendall("\r\n".join([*lines, "", ""]).encode("latin-1") + http.body)
        response.begin()
    except (OSError, HTTPException) as error:
        close()
        return _failure(error)
    fields = header_dict(response.getheaders())
    if IN_PROCESS in fields:
        close()
        return TIMED_OUT
    headers = {name: value for name, value in fields.items() if name not in _NOT_SENT_ON}
    stream = Chunks(chunks(), close, partial(shut_down, sock))
    return HttpResponse(response.status, headers, b"", stream=stream)


def _failure(error: Exception) -> HttpResponse:
    return TIMED_OUT if isinstance(error, TimeoutError) else DROPPED
