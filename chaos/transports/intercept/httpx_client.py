"""Intercepts httpx and httpx2 at their network transports, below any retrying transport."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from chaos.transports.connection_pool import PooledSender
from chaos.transports.http import TIMED_OUT, HttpRequest, HttpResponse, header_bytes, header_dict
from chaos.transports.intercept.call import InterceptedCall, throw
from chaos.transports.intercept.patching import ClientPatches, defined_in
from chaos.transports.intercept.rules import find
from chaos.transports.sending import (
    Chunks,
    UpstreamError,
    raw_response,
    reaching,
    reading,
    shut_down,
)

if TYPE_CHECKING:
    from chaos.transports.intercept.event_loop import AsyncCall

_NO_RESPONSE = "Server disconnected without sending a response."
_SEVERED = "peer closed connection without sending complete message body"


def patch(httpx: Any, patches: ClientPatches) -> None:
    patches.keep_on_top(
        httpx.HTTPTransport,
        "handle_request",
        partial(_sync_transport, httpx),
        (httpx.Client, "_send_single_request"),
    )
    patches.keep_on_top(
        httpx.AsyncHTTPTransport,
        "handle_async_request",
        partial(_async_transport, httpx),
        (httpx.AsyncClient, "_send_single_request"),
    )


def _sync_transport(httpx: Any, below: Any) -> Any:
    def handle_request(transport: Any, request: Any) -> Any:
        if (call := _find(httpx, transport, below, request)) is None:
            return below(transport, request)

        def send(url: str, http: HttpRequest) -> HttpResponse:
            __tracebackhide__ = True  # With --showlocals, pytest would print the headers.
            with reaching(url, (httpx.RequestError,)):
                sent = below(transport, _outgoing(httpx, request, url, http))
            chunks = Chunks(
                reading(url, (httpx.RequestError,), sent.stream),
                sent.close,
                partial(_interrupt, sent),
            )
            return raw_response(sent.status_code, sent.headers.raw, chunks)

        call.send, call.send_detached = send, partial(_send_detached, transport)
        for chunk in request.stream:  # This may run the agent's own generator.
            if not call.receive(chunk):
                break
        return _for_client(httpx, call, call.answer(), None)

    return handle_request


def _async_transport(httpx: Any, below: Any) -> Any:
    async def handle_async_request(transport: Any, request: Any) -> Any:
        if (call := _find(httpx, transport, below, request)) is None:
            return await below(transport, request)
        from chaos.transports.intercept.event_loop import AsyncCall

        async def exchange(url: str, http: HttpRequest) -> AsyncGenerator[Any, None]:
            with reaching(url, (httpx.RequestError,)):
                sent = await below(transport, _outgoing(httpx, request, url, http))
                try:
                    yield raw_response(sent.status_code, sent.headers.raw)
                    async for chunk in sent.stream:
                        yield chunk
                finally:
                    await sent.aclose()

        async for chunk in request.stream:
            if not call.receive(chunk):
                break
        on_loop = AsyncCall(call, exchange, partial(_send_detached, transport))
        return _for_client(httpx, call, await on_loop.answer(), on_loop)

    return handle_async_request


def _find(httpx: Any, transport: Any, below: Any, request: Any) -> InterceptedCall | None:
    def diverted() -> bool:
        pool = getattr(transport, "_pool", None)
        # respx patches the connection pool.
        handler = getattr(pool, "handle_request", None) or getattr(pool, "handle_async_request", 0)
        return (
            hasattr(pool, "_proxy_url")
            or defined_in(below) != httpx.__name__
            or not defined_in(handler).startswith("httpcore")
        )

    call = find(request.method, str(request.url), header_dict(request.headers.raw), diverted)
    if call:
        call.timeout = request.extensions.get("timeout", {}).get("read")
    return call


def _outgoing(httpx: Any, original: Any, url: str, http: HttpRequest) -> Any:
    headers = header_bytes(http.headers.items())
    return httpx.Request(
        http.method, url, headers=headers, content=http.body, extensions=dict(original.extensions)
    )


def _interrupt(response: Any) -> None:
    connection = response.extensions.get("network_stream")
    if connection and response.http_version != "HTTP/2":  # There, other calls share the socket.
        shut_down(connection.get_extra_info("socket"))


def _send_detached(transport: Any, url: str, http: HttpRequest) -> HttpResponse:
    __tracebackhide__ = True
    pool, proxy = getattr(transport, "_pool", None), None
    if address := getattr(pool, "_proxy_url", None):
        headers = tuple(getattr(pool, "_proxy_headers", ()))
        proxy = (bytes(address).decode(), headers)
    return PooledSender(tls=getattr(pool, "_ssl_context", None), proxy=proxy)(url, http)


def _for_client(
    httpx: Any, call: InterceptedCall, http: HttpResponse, on_loop: "AsyncCall | None"
) -> Any:
    """Convert a response for the caller's httpx package, as an SDK retries only its exceptions."""
    if http.exception is not None or http.broken == "dropped":
        throw(_error(httpx, http, _NO_RESPONSE))
    with call.own_errors():
        whole = http.stream is None and not http.broken
        stream = httpx.ByteStream(http.body) if whole else _body_class(httpx)(httpx, http, on_loop)
        headers = header_bytes(http.header_lines())
        return httpx.Response(http.status, headers=headers, stream=stream)


def _error(httpx: Any, failure: HttpResponse, message: str) -> BaseException:
    if failure.exception is not None:
        return failure.exception
    error: Exception = (
        httpx.ReadTimeout("timed out")
        if failure is TIMED_OUT
        else httpx.RemoteProtocolError(message)
    )
    return error


class _Body:
    """A body that is streamed, severed, or both."""

    def __init__(self, httpx: Any, http: HttpResponse, on_loop: "AsyncCall | None") -> None:
        self._httpx, self._http, self._on_loop = httpx, http, on_loop

    def __iter__(self) -> Iterator[bytes]:
        failure = self._http if self._http.broken else None
        try:
            yield from self._http.stream or [self._http.body]
        except UpstreamError as error:
            failure = error.response
        if failure:
            throw(_error(self._httpx, failure, _SEVERED))

    async def __aiter__(self) -> AsyncIterator[bytes]:
        assert self._on_loop
        failure = self._http if self._http.broken else None
        try:
            if self._http.stream is None:
                yield self._http.body
            while self._http.stream and (chunk := await self._on_loop.read()):
                yield chunk
        except UpstreamError as error:
            failure = error.response
        finally:
            self._on_loop.close()
        if failure:
            throw(_error(self._httpx, failure, _SEVERED))

    def close(self) -> None:
        if self._http.stream:
            self._http.stream.close()

    async def aclose(self) -> None:
        assert self._on_loop
        await self._on_loop.aclose()


@cache
def _body_class(httpx: Any) -> Any:
    return type("Body", (_Body, httpx.SyncByteStream, httpx.AsyncByteStream), {})
