"""A socket with a service at its other end, so that a client raises its own errors by itself."""

import io
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import h11

from chaos.transports import http_wire
from chaos.transports.http import TIMED_OUT, HttpResponse, header_dict
from chaos.transports.intercept.call import InterceptedCall, throw
from chaos.transports.sending import UpstreamError

_LONGEST_HEAD = 2**20

injected_exceptions: ContextVar[list[BaseException] | None] = ContextVar("injected", default=None)
"""Collects each `raises=` that is thrown, for a client that would wrap it in its own exception."""


class RequestParser:
    """Reads the bytes that a client writes into its `InterceptedCall`.

    Attributes:
        complete: The request has all been read, or has been refused.
    """

    def __init__(self, call: InterceptedCall) -> None:
        self._call = call
        self._parser = h11.Connection(h11.SERVER, _LONGEST_HEAD)
        self.complete = False

    def feed(self, data: Any) -> None:
        if self.complete or not data:
            return
        self._parser.receive_data(bytes(data))
        try:
            while not self.complete and (event := self._parser.next_event()) is not h11.NEED_DATA:
                if isinstance(event, h11.Request):
                    self._call.headers = header_dict(event.headers)
                else:
                    more = isinstance(event, h11.Data) and self._call.receive(bytes(event.data))
                    self.complete = not more
        except h11.RemoteProtocolError:  # Its message may quote a key.
            self._call.refuse(ValueError("The request is not valid HTTP."))
            self.complete = True


class StandInSocket:
    """The part of a blocking socket that `http.client` uses, for one request."""

    def __init__(self, call: InterceptedCall) -> None:
        self.call = call
        self.request = RequestParser(call)
        self._response: HttpResponse | None = None

    def settimeout(self, seconds: object) -> None:
        self.call.timeout = seconds if isinstance(seconds, int | float) else None

    def sendall(self, data: Any) -> None:
        self.request.feed(data)

    def response(self) -> HttpResponse:
        self._response = self._response or self.call.answer()
        return self._response

    def makefile(self, *args: object, **kwargs: object) -> io.BufferedReader:
        stream = self.response().stream
        return io.BufferedReader(_Reader(self._bytes(), stream.close if stream else bool))

    def close(self) -> None:
        """As with a real socket, the response stays open until its file is closed."""

    def _bytes(self) -> Iterator[bytes]:
        failure, self._response = self.response(), None
        try:
            if failure.exception is None:
                with self.call.own_errors():
                    yield from http_wire.encode(failure, self.call.method)
        except UpstreamError as error:
            failure = error.response
        if failure.exception is not None:
            if failure.injected and (thrown := injected_exceptions.get()) is not None:
                thrown.append(failure.exception)
            throw(failure.exception)
        if failure is TIMED_OUT:
            raise TimeoutError("timed out")


class _Reader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes], on_close: Callable[[], object]) -> None:
        self._chunks, self._on_close = chunks, on_close
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._unread = self._unread or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._unread))
        buffer[:size], self._unread = self._unread[:size], self._unread[size:]
        return size

    def close(self) -> None:
        super().close()
        self._on_close()
