"""The harness's own connections to real servers, for a request that has no client in process."""

import functools
import os
import socket
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from chaos.transports.http import HttpRequest, HttpResponse, header_bytes
from chaos.transports.proxy_bypass import PROXY_VARIABLES
from chaos.transports.sending import Chunks, hung_up, origin, raw_response, shut_down, unreachable

if TYPE_CHECKING:
    import ssl

    import httpx

_TIMEOUTS = {"connect": 30, "read": None, "write": None, "pool": None}
_SETTINGS = (*PROXY_VARIABLES, "no_proxy", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR")
_IDLE_KEPT = 32
_WATCH_SECONDS = 0.05

_lock = threading.Lock()
_idle: list["_Connection"] = []


@dataclass(frozen=True)
class PooledSender:
    """Sends a request on a kept connection, and waits as long as the server takes.

    Attributes:
        client_left: Once this is true, the call is ended.
        tls: A client's own settings, in place of the environment's.
        proxy: The URL and the headers of a client's own proxy.
    """

    client_left: Callable[[], bool] | None = None
    tls: "ssl.SSLContext | None" = None
    proxy: tuple[str, tuple[Any, ...]] | None = None

    def __call__(self, url: str, http: HttpRequest) -> HttpResponse:
        __tracebackhide__ = True  # With --showlocals, pytest would print the headers.
        import httpx

        call = _PooledCall(url, self._connection(url))
        # Built apart from the client, whose cookie jar would carry one trial's session on.
        request = httpx.Request(
            http.method,
            url,
            headers=header_bytes(http.headers.items()),
            content=http.body,
            extensions={"timeout": _TIMEOUTS, "trace": call.connection.trace},
        )
        if self.client_left:
            threading.Thread(
                target=call.watch, args=(self.client_left,), name="chaos-watch", daemon=True
            ).start()
        with call.reaching():
            response = call.connection.client.send(request, stream=True)

        def chunks() -> Iterator[bytes]:
            raw: Any = response.stream
            with call.reaching():
                yield from raw
                response.close()
            call.finish()

        stream = Chunks(chunks(), call.cut, call.interrupt)
        return raw_response(response.status_code, response.headers.raw, stream)

    def _connection(self, url: str) -> "_Connection":
        import httpx

        key = (origin(url), self.tls, self.proxy, *map(os.environ.get, _SETTINGS))
        with _lock:
            for connection in reversed(_idle):
                if connection.key == key:
                    _idle.remove(connection)
                    return connection
        parts = urlsplit(url)
        tls = self.tls or _default_tls(parts.scheme, *key[-2:])
        if self.proxy:
            proxy = httpx.Proxy(self.proxy[0], headers=self.proxy[1])
            transport = httpx.HTTPTransport(verify=tls, proxy=proxy)
            return _Connection(key, httpx.Client(transport=transport))
        loopback = parts.hostname in ("127.0.0.1", "localhost", "::1")
        return _Connection(key, httpx.Client(verify=tls, trust_env=not loopback))


@dataclass(eq=False)
class _Connection:
    """A client that makes one call at a time, so that the call's socket is known."""

    key: Hashable
    client: "httpx.Client"
    sock: socket.socket | None = None

    def trace(self, event: str, info: dict[str, Any]) -> None:
        if event.endswith((".connect_tcp.complete", ".start_tls.complete")):
            self.sock = info["return_value"].get_extra_info("socket")


class _PooledCall:
    def __init__(self, url: str, connection: _Connection) -> None:
        self.connection = connection
        self._url = url
        self._over = threading.Event()
        self._cut = False
        self._deciding = threading.Lock()

    def watch(self, client_left: Callable[[], bool]) -> None:
        while not self._over.wait(_WATCH_SECONDS):
            if client_left():
                self.interrupt()

    @contextmanager
    def reaching(self) -> Iterator[None]:
        import httpx

        try:
            yield
        except BaseException as error:
            was_cut = self._cut
            self.cut()
            if not isinstance(error, httpx.HTTPError):
                raise
            failure = unreachable(self._url, error, clients_own=False)
            raise hung_up(self._url) if was_cut else failure from None

    def finish(self) -> None:
        """Keep the connection for another call."""
        with self._deciding:
            if self._cut:  # A body that ends with its connection has ended early.
                raise hung_up(self._url)
            self._over.set()
        with _lock:
            _idle.append(self.connection)
            oldest = _idle.pop(0) if len(_idle) > _IDLE_KEPT else None
        if oldest:
            oldest.client.close()

    def cut(self) -> None:
        if self.interrupt():
            self._over.set()
            self.connection.client.close()

    def interrupt(self) -> bool:
        with self._deciding:
            if self._over.is_set():
                return False
            self._cut = True
        shut_down(self.connection.sock)
        return True


@functools.cache
def _default_tls(scheme: str, *variables: object) -> "ssl.SSLContext":
    import ssl

    import httpx

    # Loading the certificates takes tens of milliseconds.
    return (
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if scheme == "http" else httpx.create_ssl_context()
    )


def _forget_connections() -> None:
    """Two processes on one connection would mix up their replies."""
    global _lock
    _lock = threading.Lock()
    _idle.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_connections)
