"""Joins an async client, on its event loop, to services and streams that block on threads."""

import asyncio
import queue
import threading
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import Future
from contextlib import aclosing, closing, suppress
from dataclasses import replace
from typing import Any

from chaos.core import threads
from chaos.transports.http import BodyStream, HttpRequest, HttpResponse, Sender
from chaos.transports.intercept.call import InterceptedCall, throw
from chaos.transports.sending import Chunks, hung_up

Exchange = Callable[[str, HttpRequest], AsyncGenerator[HttpResponse | bytes, None]]
"""Sends a request through an async client. It yields the response, and then each chunk."""

_CLOSING_SECONDS = 0.5


class AsyncCall:
    """An intercepted call of an async client. Make it on the client's loop, and `close` it."""

    def __init__(self, call: InterceptedCall, exchange: Exchange, detached: Sender) -> None:
        self._call = call
        self._loop = asyncio.get_running_loop()
        self._sender = call.send = _LoopSender(self._loop, exchange, detached)
        call.send_detached = detached
        self._chunks: asyncio.Queue[bytes | BaseException] = asyncio.Queue()
        self._pump: Future[None] | None = None
        self._closed = False

    async def answer(self) -> HttpResponse:
        try:
            response = await self._call.aanswer()
        except BaseException:
            self._sender.close(unanswered=True)
            raise
        if (stream := response.stream) is None:
            self.close()
        else:
            with self._call.own_errors():
                self._pump = threads.in_thread(lambda: self._read_ahead(stream))
        return response

    async def read(self) -> bytes:
        """Return the next chunk of the answer's stream, or nothing at its end."""
        chunk = await self._chunks.get()
        if isinstance(chunk, BaseException):
            throw(chunk)
        return chunk

    def close(self) -> None:
        self._closed = True
        self._sender.close()
        self._call.close_upstream()

    async def aclose(self) -> None:
        """Close, and let the service record the call before the agent goes on."""
        self.close()
        if self._pump and not self._pump.done():
            await asyncio.wait([asyncio.wrap_future(self._pump)], timeout=_CLOSING_SECONDS)

    def _read_ahead(self, stream: BodyStream) -> None:
        last: bytes | BaseException = b""
        try:
            with closing(stream):
                for chunk in stream:
                    if self._closed or not self._put(chunk):
                        break
        except BaseException as error:
            last = error
        self._put(last)

    def _put(self, item: bytes | BaseException) -> bool:
        with suppress(RuntimeError):  # The loop is closed.
            self._loop.call_soon_threadsafe(self._chunks.put_nowait, item)
            return True
        return False


class _LoopSender:
    """Sends on the client's loop. Once its call is over, the client may be closed or blocked."""

    def __init__(self, loop: asyncio.AbstractEventLoop, exchange: Exchange, detached: Sender):
        self._loop, self._exchange, self._detached = loop, exchange, detached
        self._loop_thread = threading.get_ident()
        self._lock = threading.Lock()
        self._running: list[Future[None]] = []
        self._closed = self._unwanted = False

    def __call__(self, url: str, http: HttpRequest) -> HttpResponse:
        __tracebackhide__ = True  # With --showlocals, pytest would print the headers.
        items: queue.SimpleQueue[Any] = queue.SimpleQueue()

        async def run() -> None:
            try:
                async with aclosing(self._exchange(url, http)) as exchange:
                    async for item in exchange:
                        items.put(item)
            except Exception as error:
                items.put(error)

        def received() -> Iterator[Any]:
            while (item := items.get()) is not None:
                if isinstance(item, Exception):
                    throw(item)
                yield item

        running = None
        with self._lock:
            if self._unwanted:
                self._unwanted = False
                raise hung_up(url)
            if not self._closed and threading.get_ident() != self._loop_thread:
                running = asyncio.run_coroutine_threadsafe(run(), self._loop)
                self._running.append(running)
        if running is None:
            return self._detached(url, http)
        running.add_done_callback(
            lambda done: items.put(hung_up(url) if done.cancelled() else None)
        )
        rest = received()
        response: HttpResponse = next(rest)
        return replace(response, stream=Chunks(rest, lambda: _cancel(running)))

    def close(self, *, unanswered: bool = False) -> None:
        """End what is being sent. If the client left `unanswered`, do not start it either."""
        with self._lock:
            self._unwanted |= unanswered and not self._running
            self._closed = True
        for running in self._running:
            _cancel(running)


def _cancel(running: Future[None]) -> None:
    with suppress(RuntimeError):  # The loop is closed.
        running.cancel()
