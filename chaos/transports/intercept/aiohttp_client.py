"""Intercepts aiohttp at its connector, below its timeouts, middlewares and redirects."""

import asyncio
import inspect
import ssl
import sys
from collections.abc import AsyncGenerator, Iterable
from functools import partial
from typing import Any

from chaos.transports import http_wire
from chaos.transports.connection_pool import PooledSender
from chaos.transports.http import TIMED_OUT, HttpRequest, HttpResponse, header_dict
from chaos.transports.intercept.call import InterceptedCall
from chaos.transports.intercept.event_loop import AsyncCall
from chaos.transports.intercept.patching import ClientPatches, defined_in
from chaos.transports.intercept.rules import find
from chaos.transports.intercept.stand_in_socket import RequestParser
from chaos.transports.sending import UpstreamError, raw_response, reaching


def patch(client: Any, patches: ClientPatches) -> None:
    patches.wrap(client.BaseConnector, "connect", partial(_connect, client))
    # vcrpy replaces `_request`, so each way into that has to check for it.
    for caller in ("request", "get", "post", "put", "patch", "delete", "head", "options"):
        session = client.ClientSession
        patches.keep_on_top(session, "_request", _past_cassette, (session, caller))


def _past_cassette(below: Any) -> Any:
    mocked = defined_in(below) == "vcr"

    async def request(session: Any, method: str, url: Any, **options: Any) -> Any:
        __tracebackhide__ = True  # With --showlocals, pytest would print the headers.
        if mocked:
            headers = header_dict(session._prepare_headers(options.get("headers")).items())
            if find(method.upper(), str(session._build_url(url)), headers, lambda: True):
                return await inspect.unwrap(below)(session, method, url, **options)
        return await below(session, method, url, **options)

    return request


def _connect(client: Any, below: Any) -> Any:
    async def connect(connector: Any, req: Any, traces: Any, timeout: Any) -> Any:
        call = find(req.method, str(req.url), header_dict(req.headers.items()), lambda: req.proxy)
        if call is None:
            return await below(connector, req, traces, timeout)
        call.timeout = timeout.sock_read
        exchange = partial(_exchange, client, connector, req, timeout)
        on_loop = AsyncCall(call, exchange, partial(_send_detached, connector, req))
        with call.own_errors():  # A release may lack these private parts.
            protocol = connector._factory()
            protocol.connection_made(_StandInTransport(call, on_loop, protocol))
            protocol.force_close()  # Or the connector would keep it for the next request.
            kind = sys.modules["aiohttp.connector"].Connection
            return kind(connector, req.connection_key, protocol, asyncio.get_running_loop())

    return connect


class _StandInTransport(asyncio.Transport):
    """A connection with a service at its other end, so aiohttp raises its own errors by itself."""

    def __init__(self, call: InterceptedCall, on_loop: AsyncCall, protocol: Any) -> None:
        super().__init__()
        self._call, self._on_loop, self._protocol = call, on_loop, protocol
        self._loop = asyncio.get_running_loop()
        self._request = RequestParser(call)
        self._must_continue = call.headers.get("expect", "").lower() == "100-continue"
        self._serving: asyncio.Task[None] | None = None
        self._reading = asyncio.Event()
        self._reading.set()
        self._closed = False

    def write(self, data: Any) -> None:
        # The service applies this timeout to the real server, and may hold a reply back for longer.
        self._protocol.read_timeout = None
        if self._must_continue:
            self._must_continue = False
            self._loop.call_soon(self._protocol.data_received, b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            self._request.feed(data)
        except BaseException as error:  # This may be aiohttp's own task, and not the agent's.
            self._fail(error)
            return
        if self._request.complete and not self._serving and not self._closed:
            self._serving = self._loop.create_task(self._serve())

    def writelines(self, list_of_data: Iterable[Any]) -> None:
        self.write(b"".join(list_of_data))

    def pause_reading(self) -> None:
        self._reading.clear()

    def resume_reading(self) -> None:
        self._reading.set()

    def get_write_buffer_size(self) -> int:
        return 0

    def is_closing(self) -> bool:
        return self._closed

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._loop.call_soon(self._protocol.connection_lost, None)
            if self._serving and self._serving is not asyncio.current_task(self._loop):
                self._serving.cancel()

    abort = close

    async def _serve(self) -> None:
        try:
            last = await self._respond()
            if last.exception is not None:
                self._fail(last.exception)
            elif last is TIMED_OUT:
                self._protocol._on_read_timeout()
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            self._fail(error)
        finally:
            self._on_loop.close()
            self.close()

    async def _respond(self) -> HttpResponse:
        """Feed aiohttp the response. Return it, or the failure that ended its stream."""
        response, method = await self._on_loop.answer(), self._call.method
        if response.exception is not None or response.broken == "dropped":
            return response
        with self._call.own_errors():
            head = http_wire.head(response, method)
        await self._feed(head)
        if http_wire.is_chunked(response, method):
            try:
                while chunk := await self._on_loop.read():
                    await self._feed(http_wire.frame(chunk))
            except UpstreamError as error:
                return error.response
            if not response.broken:
                await self._feed(http_wire.frame(b""))
        return response

    async def _feed(self, data: bytes) -> None:
        self._protocol.data_received(data)
        # An error hides what aiohttp has buffered, so let the client read it first.
        await asyncio.sleep(0)
        await self._reading.wait()

    def _fail(self, error: BaseException) -> None:
        if (body := self._protocol._payload) is not None:
            body.set_exception(error)
            self._protocol._payload = None  # Or losing the connection would replace the error.
        self._protocol.set_exception(error)


async def _exchange(
    client: Any, connector: Any, req: Any, timeout: Any, url: str, http: HttpRequest
) -> AsyncGenerator[HttpResponse | bytes, None]:
    """Send through the client's connector. Its session would run its middlewares a second time."""
    session = client.ClientSession(
        connector=connector,
        connector_owner=False,
        skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding", "Content-Type"),
    )
    with reaching(url, (client.ClientError, TimeoutError)):
        async with (
            session,
            session.request(
                http.method,
                client.URL(url, encoded=True),
                headers={name: _as_text(value) for name, value in http.headers.items()},
                data=http.body or None,
                allow_redirects=False,
                timeout=timeout,
                ssl=req.ssl,
                server_hostname=req.server_hostname,
                proxy=req.proxy,
                proxy_auth=req.proxy_auth,
                proxy_headers=req.proxy_headers,
            ) as sent,
        ):
            headers = getattr(sent, "raw_headers", None) or sent.headers.items()
            yield raw_response(sent.status, headers, decompressed=True)
            async for chunk in sent.content.iter_any():
                yield chunk


def _as_text(value: str) -> str:
    """aiohttp writes a header as UTF-8, and ours hold a character for each byte."""
    return value.encode("latin-1").decode("utf-8", "replace")


def _send_detached(connector: Any, req: Any, url: str, http: HttpRequest) -> HttpResponse:
    __tracebackhide__ = True
    tls: ssl.SSLContext | None = None
    if url.startswith("https") and hasattr(connector, "_get_ssl_context"):
        tls = connector._get_ssl_context(req)
    proxy = None
    if req.proxy:
        headers = {**(req.proxy_headers or {})}
        if req.proxy_auth:
            headers["Proxy-Authorization"] = req.proxy_auth.encode()
        proxy = (str(req.proxy), tuple(headers.items()))
    return PooledSender(tls=tls, proxy=proxy)(url, http)
