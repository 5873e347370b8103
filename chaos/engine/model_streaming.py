"""The way back from the model proxy to the client of one call: a whole response, or a stream."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from queue import SimpleQueue

from chaos.core.clock import real_monotonic
from chaos.transports.http import HttpRequest, HttpResponse
from chaos.transports.upstream import UpstreamError

StreamFilter = Callable[[Iterator[bytes]], Iterator[bytes]]

_SETTLE_SECONDS = 5.0
_USUAL_PATIENCE, _MOST_PATIENCE = 0.1, 2.0


class ClientChannel:
    """Connects the thread that works on a call to the client that waits for it.

    Attributes:
        response: What the transport is to send. It may hold a stream that is still being filled.
        wake: Set when the working thread has something to look at.
        settled: Set once the call has been recorded, or is not to be waited for.
        left: The client reads no more.
        left_waiting: It left while it waited for the reply's next bytes, as on a timeout.
        timeout: The client's read timeout in seconds, if it is known.
        filter: Changes a stream on its way to the client.
    """

    def __init__(self, http: HttpRequest) -> None:
        self.http = http
        self.response: Future[HttpResponse] = Future()
        self.response.set_running_or_notify_cancel()
        self.wake, self.settled = threading.Event(), threading.Event()
        self.left = self.left_waiting = False
        self.timeout = http.timeout or _read_timeout(http)
        self.filter: StreamFilter = lambda chunks: chunks
        self.last_sent = real_monotonic()
        self._chunks: SimpleQueue[bytes | BaseException | None] = SimpleQueue()
        self._waiting = True
        self._lock = threading.RLock()

    @property
    def over_socket(self) -> bool:
        """Whether the client times us. In process, its timeout is applied to the provider."""
        return self.http.url is None

    @property
    def patience(self) -> float:
        """How long bytes may be held back with little risk of the client's timeout."""
        return min(self.timeout / 4, _MOST_PATIENCE) if self.timeout else _USUAL_PATIENCE

    def begin(self, head: HttpResponse) -> None:
        """Send a stream's status and headers, unless they have been sent."""
        with self._lock:
            if not self.response.done():
                self.last_sent = real_monotonic()
                stream = _Stream(self.filter(self._read()), self._close)
                self.response.set_result(replace(head, body=b"", stream=stream))

    def send(self, chunk: bytes) -> None:
        self.last_sent = real_monotonic()
        self._chunks.put(chunk)

    def end(self, error: BaseException | None = None) -> None:
        """End the stream. `error` is raised in the transport, whether or not one has begun."""
        with self._lock:
            if error is not None and not self.response.done():
                self.response.set_exception(error)
        self._chunks.put(error)

    def answer(self, response: HttpResponse) -> None:
        """Send a whole response. After a stream's headers, a failure can only be a severed one."""
        with self._lock:
            if not self.response.done():
                if response.status < 300 and is_stream(response):
                    response = replace(response, body=b"".join(self.filter(iter([response.body]))))
                self.response.set_result(response)
                return
        if response.status < 300 and response.body:
            self.send(response.body)
        failed = response.status >= 300 or response.broken
        self.end(UpstreamError("The stream was severed.") if failed else None)

    def notice_hang_up(self) -> bool:
        """Return whether the client has left, and look at its socket to find out."""
        if not self.left and self.over_socket and self.http.gave_up and self.http.gave_up():
            self.leave()
        return self.left

    def leave(self) -> None:
        if not self.left:
            self.left_waiting = self._waiting and self._chunks.empty()
            self.left = True
        self.wake.set()

    def wait_until_settled(self) -> None:
        self.settled.wait(_SETTLE_SECONDS)

    def _close(self) -> None:
        """The client may act on what it has read, so the call must be on record first."""
        self._waiting = False
        self.leave()
        self.wait_until_settled()

    def _read(self) -> Iterator[bytes]:
        while True:
            self._waiting = True
            chunk = self._chunks.get()
            self._waiting = False
            if chunk is None:
                return
            if isinstance(chunk, BaseException):
                raise chunk
            yield chunk


class _Stream:
    """Unlike a generator, it hears of `close` even if it has never been read."""

    def __init__(self, chunks: Iterator[bytes], close: Callable[[], None]) -> None:
        self._chunks = chunks
        self.close = close

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        return next(self._chunks)


def is_stream(response: HttpResponse) -> bool:
    return "stream" in response.header("content-type")


def _read_timeout(http: HttpRequest) -> float | None:
    """OpenAI's and Anthropic's SDKs state their timeout in a header."""
    for name in ("x-stainless-read-timeout", "x-stainless-timeout"):
        with suppress(KeyError, ValueError):
            return seconds if 0 < (seconds := float(http.headers[name])) < 1e9 else None
    return None
