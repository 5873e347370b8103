"""Writes a response as the bytes of HTTP/1.1."""

from collections.abc import Iterator
from dataclasses import replace
from http.client import responses

from chaos.transports.http import HttpResponse


def encode(response: HttpResponse, method: str) -> Iterator[bytes]:
    """Yield a response's bytes as they are ready. A broken one stops short of its end."""
    if response.broken == "dropped":
        return
    if response.broken and response.stream is None:  # botocore ignores a Content-Length not met.
        response = replace(response, body=b"", stream=(body for body in [response.body]))
    yield head(response, method)
    if response.stream is not None:
        for chunk in response.stream:
            if chunk and is_chunked(response, method):
                yield frame(chunk)
        if is_chunked(response, method) and not response.broken:
            yield frame(b"")


def head(response: HttpResponse, method: str) -> bytes:
    """Return all that can be sent at once: the headers, and the body unless it is a stream."""
    lines = [f"HTTP/1.1 {response.status} {responses.get(response.status, '')}"]
    lines += [f"{name}: {value}" for name, value in response.header_lines()]
    if is_chunked(response, method):
        lines.append("Transfer-Encoding: chunked")
    body = response.body if _has_body(response, method) else b""
    return "\r\n".join([*lines, "", ""]).encode("latin-1") + body


def frame(chunk: bytes) -> bytes:
    """Return one chunk of a chunked body. An empty one ends the body."""
    return b"%x\r\n%b\r\n" % (len(chunk), chunk)


def is_chunked(response: HttpResponse, method: str) -> bool:
    return response.stream is not None and _has_body(response, method)


def _has_body(response: HttpResponse, method: str) -> bool:
    return method != "HEAD" and response.status not in (204, 304)
