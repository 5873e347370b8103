"""Intercepts `http.client`, and so `urllib.request`, as it is about to send a request's headers."""

import copy
import http.client
import io
from collections.abc import Iterator
from functools import partial
from http.client import HTTPException, IncompleteRead
from typing import Any

from chaos.transports.http import HttpRequest, HttpResponse, header_dict
from chaos.transports.intercept.call import InterceptedCall, throw
from chaos.transports.intercept.patching import ClientPatches, unmocked
from chaos.transports.intercept.rules import find
from chaos.transports.intercept.stand_in_socket import StandInSocket
from chaos.transports.sending import (
    Chunks,
    raw_response,
    reaching,
    reading,
    request_target,
    shut_down,
)

_ERRORS = (OSError, HTTPException)


def patch(client: Any, patches: ClientPatches) -> None:
    if client.__name__ == "http.client":
        patches.wrap(unmocked(client.HTTPConnection), "_send_output", _send_output)
    else:
        patches.wrap(client.AbstractHTTPHandler, "do_open", _past_cassette)


def _past_cassette(below: Any) -> Any:
    """vcrpy gives urllib a stub for a connection. Keep that for the way to the real server."""

    def do_open(handler: Any, stub: Any, request: Any, **options: Any) -> Any:
        if unmocked(stub) is stub or not find(
            request.get_method(), request.full_url, header_dict(request.header_items()), lambda: 1
        ):
            return below(handler, stub, request, **options)
        plain = unmocked(http.client.HTTPConnection)
        attributes = {
            "default_port": unmocked(stub).default_port,
            "_chaos_upstream": staticmethod(partial(stub, request.host, **options)),
        }
        return below(handler, type("Connection", (plain,), attributes), request)

    return do_open


def _send_output(below: Any) -> Any:
    def send_output(connection: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(connection.sock, StandInSocket) and (call := _find(connection)):
            connection.sock = _BorrowedSocket(call, connection)
        return below(connection, *args, **kwargs)

    return send_output


def _find(connection: Any) -> InterceptedCall | None:
    request_line, *lines = connection._buffer
    method, url = request_line.decode("latin-1").split(" ")[:2]
    proxied = not url.startswith("/")
    if not proxied:
        host, port = connection.host, connection.port
        if connection._tunnel_host:
            host, port = connection._tunnel_host, connection._tunnel_port
        scheme = "https" if connection.default_port == 443 else "http"
        port = "" if port == connection.default_port else f":{port}"
        url = f"{scheme}://{f'[{host}]' if ':' in host and host[0] != '[' else host}{port}{url}"
    headers = header_dict(line.partition(b": ")[::2] for line in lines)
    return find(method, url, headers, lambda: proxied)


class _BorrowedSocket(StandInSocket):
    """Stands in for a connection's socket until the response is asked for."""

    def __init__(self, call: InterceptedCall, connection: Any) -> None:
        super().__init__(call)
        self._connection, self._real = connection, connection.sock
        self._absolute = not connection._buffer[0].split(b" ")[1].startswith(b"/")
        self._unsent: BaseException | None = None
        self.settimeout(connection.timeout)
        call.send = partial(self._send, connection.timeout)
        call.send_detached = partial(self._send, None)

    def sendall(self, data: Any) -> None:
        super().sendall(data)
        # urllib makes a URLError only of a failure while it sends, such as one to connect.
        if self.request.complete and self._unsent_by(self.response()):
            self._connection.sock = self._real
            throw(self._unsent or OSError())

    def makefile(self, *args: object, **kwargs: object) -> io.BufferedReader:
        self._connection.sock = self._real
        return super().makefile()

    def close(self) -> None:
        if self._response and self._response.stream:
            self._response.stream.close()
        if self._real:
            self._real.close()

    def _unsent_by(self, response: HttpResponse) -> bool:
        return self._unsent is not None and response.exception is self._unsent

    def _send(self, timeout: object, url: str, http: HttpRequest) -> HttpResponse:
        __tracebackhide__ = True  # With --showlocals, pytest would print the headers.
        connection = _another(self._connection, timeout)
        headers = dict(http.headers)
        if self._absolute and (credentials := self.call.headers.get("proxy-authorization")):
            headers["proxy-authorization"] = credentials
        target, sending = url if self._absolute else request_target(url), True
        with reaching(url, _ERRORS):
            try:
                connection.request(http.method, target, http.body or None, headers)
                sending, sock = False, connection.sock
                sent = connection.getresponse()
            except BaseException as error:
                self._unsent = error if sending else None
                connection.close()
                raise

        def close() -> None:
            sent.close()
            connection.close()

        chunks = Chunks(reading(url, _ERRORS, _arriving(sent)), close, partial(shut_down, sock))
        return raw_response(sent.status, sent.getheaders(), chunks)


def _another(original: Any, timeout: object) -> Any:
    """Return a new connection with the TLS context and the tunnel of `original`."""
    if mocked := getattr(original, "_chaos_upstream", None):
        connection = mocked(timeout=timeout)
        if original._tunnel_host:
            connection.set_tunnel(
                original._tunnel_host, original._tunnel_port, original._tunnel_headers
            )
        return connection
    connection = copy.copy(original)
    connection.sock = connection._HTTPConnection__response = None
    connection._buffer, connection.timeout = [], timeout
    connection.close()  # This makes it ready for a request.
    return connection


def _arriving(response: Any) -> Iterator[bytes]:
    yield from iter(partial(response.read1, 2**16), b"")
    if getattr(response, "length", None):
        raise IncompleteRead(b"", response.length)
