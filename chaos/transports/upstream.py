"""Forwards an agent's HTTP request to a real server or model provider."""

import re
from collections.abc import Iterator
from contextlib import closing
from contextvars import ContextVar
from dataclasses import replace
from urllib.parse import unquote, urlsplit

from chaos.core import input_limits
from chaos.core.secrets import remember_request
from chaos.transports.connection_pool import PooledSender
from chaos.transports.http import HttpRequest, HttpResponse
from chaos.transports.http_bodies import DECODED_ENCODINGS, BodyReader
from chaos.transports.sending import Chunks, UpstreamError, origin

__all__ = ["UpstreamError", "forward", "forwarding", "open_stream", "read_whole"]

_HOP_BY_HOP = {"host", "connection", "keep-alive", "content-length", "transfer-encoding", "upgrade"}
_HOP_BY_HOP |= {"te", "trailer", "expect", "proxy-authorization", "proxy-connection"}
_SIGNS_ACCEPT_ENCODING = re.compile(r"SignedHeaders=[^,&\s]*accept-encoding", re.IGNORECASE)

forwarding: ContextVar[bool] = ContextVar("forwarding", default=False)
"""True while a request is on its way out, so that it is not intercepted a second time."""


def forward(url: str, http: HttpRequest) -> HttpResponse:
    """Send `http` to `url`, and return the whole response."""
    __tracebackhide__ = True
    return read_whole(open_stream(url, http))


def read_whole(response: HttpResponse) -> HttpResponse:
    """Return `response` with its stream, if it has one, read into its body."""
    if response.stream is None:
        return response
    with closing(response.stream):
        return replace(response, body=b"".join(response.stream), stream=None)


def open_stream(url: str, http: HttpRequest) -> HttpResponse:
    """Send `http` to `url`, and return once the headers are in. The body is in `stream`."""
    __tracebackhide__ = True  # With --showlocals, pytest would print the headers.
    remember_request(url, http.headers)
    same_server = http.url is not None and origin(http.url) == origin(url)
    # An intercepted client's connection and certificates are for the server that it named.
    send = http.send if http.send and (same_server or http.url is None) else PooledSender()
    token = forwarding.set(True)
    try:
        response = send(url, _outgoing(url, http, same_server))
    finally:
        forwarding.reset(token)
    raw = response.stream
    assert raw is not None
    # These responses have no body, whatever their headers say.
    bodiless = http.method == "HEAD" or response.status in (204, 304)
    try:
        reader = BodyReader(
            {} if bodiless else response.headers,
            input_limits.REPLY_BYTES,
            f"The reply from {origin(url)}",
        )
    except ValueError:
        raw.close()
        raise

    def decoded() -> Iterator[bytes]:
        yield from map(reader.take, raw)
        reader.end()

    dropped = _HOP_BY_HOP.union(reader.stale_headers)
    kept = {name: value for name, value in response.headers.items() if name not in dropped}
    return HttpResponse(response.status, kept, b"", stream=Chunks(decoded(), raw.close))


def _outgoing(url: str, http: HttpRequest, same_server: bool) -> HttpRequest:
    """Return the request as it is sent on, with all that a signature may cover unchanged."""
    headers = {name: value for name, value in http.headers.items() if name not in _HOP_BY_HOP}
    body = http.body
    if http.compressed and http.compressed.decoded == body:
        body, headers["content-encoding"] = http.compressed.body, http.compressed.encoding
    if same_server and "host" in http.headers:
        headers = {"host": http.headers["host"], **headers}
    if body or "content-length" in http.headers:
        headers["content-length"] = str(len(body))
    accepted = headers.get("accept-encoding")
    signed = f"{headers.get('authorization', '')} {unquote(urlsplit(url).query)}"
    if accepted is not None and not _SIGNS_ACCEPT_ENCODING.search(signed):
        readable = [
            each
            for each in accepted.split(",")
            if each.partition(";")[0].strip().lower() in DECODED_ENCODINGS
        ]
        headers["accept-encoding"] = ",".join(readable).strip() or "identity"
    return replace(http, headers=headers, body=body)
