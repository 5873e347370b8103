"""One intercepted request on its way to a service, whichever client made it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NoReturn

from chaos.core.calls import CallTarget
from chaos.core.clock import real_monotonic
from chaos.transports.harness_errors import abort_trial
from chaos.transports.http import BodyStream, HttpRequest, HttpResponse, HttpService, Sender
from chaos.transports.http_bodies import BodyReader, refusal
from chaos.transports.sending import Chunks, UpstreamError


class InterceptedCall:
    """An unexpected error here aborts the trial, so that it is never taken for the agent's.

    A client's module sets `timeout` and the senders before it asks for the answer.
    """

    def __init__(
        self,
        trial: CallTarget | None,
        service: HttpService,
        method: str,
        url: str,
        target: str,
        headers: Mapping[str, str],
    ) -> None:
        self.method, self.url, self.headers = method, url, headers
        self.timeout: float | None = None
        self.send: Sender | None = None
        self.send_detached: Sender | None = None
        self._trial, self._service, self._target = trial, service, target
        self._reader: BodyReader | None = None
        self._chunks: list[bytes] = []
        self._upstream: list[BodyStream] = []
        self._refusal: HttpResponse | None = None

    def receive(self, chunk: bytes) -> bool:
        """Read a part of the body. Return False once the body is refused."""
        if not self._refusal:
            with self._reading():
                self._reader = self._reader or BodyReader.of_request(self.headers)
                self._chunks.append(self._reader.take(chunk))
        return not self._refusal

    def refuse(self, error: ValueError) -> None:
        self._refusal = refusal(error)

    def answer(self) -> HttpResponse:
        with self.own_errors():
            http = self._finish()
            return self._guarded(
                http if isinstance(http, HttpResponse) else self._service.handle(http)
            )

    async def aanswer(self) -> HttpResponse:
        with self.own_errors():
            http = self._finish()
            return self._guarded(
                http if isinstance(http, HttpResponse) else await self._service.ahandle(http)
            )

    def close_upstream(self) -> None:
        """End the calls to a real server, where a thread may be waiting for the next chunk."""
        for upstream in self._upstream:
            upstream.close()

    @contextmanager
    def own_errors(self) -> Iterator[None]:
        try:
            yield
        except UpstreamError:
            raise
        except Exception as error:
            if self._trial is None:
                raise
            abort_trial(self._trial, error)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with self.own_errors():
            try:
                yield
            except ValueError as error:
                self.refuse(error)

    def _finish(self) -> HttpRequest | HttpResponse:
        """Return the whole request, or the response that refuses its body."""
        if self.receive(b"") and self._reader:
            with self._reading():
                self._reader.end()
        if self._refusal:
            return self._refusal
        assert self._reader
        body, self._chunks = b"".join(self._chunks), []
        return HttpRequest(
            self.method,
            self._target,
            self._reader.headers_after(self.headers),
            body,
            self.url,
            self._gave_up(),
            send=self.send and partial(_send, self.send, self._upstream),
            send_detached=self.send_detached,
            timeout=self.timeout,
            compressed=self._reader.compressed(body),
        )

    def _gave_up(self) -> Callable[[], bool] | None:
        """No socket is read, so the client's timeout has to be enforced here."""
        if self.timeout is None:
            return None
        deadline = real_monotonic() + self.timeout
        return lambda: real_monotonic() >= deadline

    def _guarded(self, response: HttpResponse) -> HttpResponse:
        if response.stream is None:
            return response
        stream: BodyStream = response.stream
        if self._trial is None:  # The service is the loopback server, on a real socket.
            self._upstream.append(stream)

        def chunks() -> Iterator[bytes]:
            with self.own_errors():
                # Not `yield from`, which would close the stream when this is collected.
                for chunk in stream:  # noqa: UP028
                    yield chunk

        def close() -> None:
            with self.own_errors():
                stream.close()
                self.close_upstream()

        if response.exception is not None or response.broken == "dropped":
            close()
            return replace(response, stream=None)
        return replace(response, stream=Chunks(chunks(), close))


def _send(send: Sender, opened: list[BodyStream], url: str, http: HttpRequest) -> HttpResponse:
    __tracebackhide__ = True  # With --showlocals, pytest would print the headers.
    response = send(url, http)
    if response.stream is not None:
        opened.append(response.stream)
    return response


def throw(error: BaseException) -> NoReturn:
    try:
        raise error
    finally:
        del error  # Otherwise the traceback makes a cycle that keeps the trial in memory.
