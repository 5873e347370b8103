"""Intercepts urllib3, and so requests and botocore, below its retries and redirects."""

import copy
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any

from chaos.transports.http import HttpRequest, HttpResponse, Sender, header_dict
from chaos.transports.intercept.call import InterceptedCall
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

mocked_sender: ContextVar[Sender | None] = ContextVar("mocked_sender", default=None)
"""The way upstream through a mock above urllib3, which the request was taken past."""

_PORTS = {"http": 80, "https": 443}
_READ_BYTES = 2**16


def patch(connectionpool: Any, patches: ClientPatches) -> None:
    patches.wrap(connectionpool.HTTPConnectionPool, "urlopen", _urlopen)


def _urlopen(below: Any) -> Any:
    def urlopen(
        pool: Any, method: str, url: str, body: Any = None, headers: Any = None, *a: Any, **k: Any
    ) -> Any:
        __tracebackhide__ = True  # With --showlocals, pytest would print the headers.
        pool = vars(pool).get("_chaos_pool", pool)  # A retry or a redirect comes from the copy.
        fields = header_dict((pool.headers if headers is None else headers).items())
        call = find(method, _absolute(pool, url), fields, partial(_is_diverted, pool))
        if call is None:
            return below(pool, method, url, body, headers, *a, **k)
        with call.own_errors():  # A release may lack these private parts.
            get_timeout, stand_in = pool._get_timeout, _answered_by(call, pool)
        # After `headers` come `retries`, `redirect`, `assert_same_host` and `timeout`.
        timeout = get_timeout(a[3] if a[3:] else k.get("timeout", pool.timeout))
        patient = type(timeout)(connect=timeout.connect_timeout, read=None)
        send, mocked = partial(_send, below, pool, not url.startswith("/")), mocked_sender.get()
        call.send = mocked or partial(send, timeout)
        call.send_detached = mocked or partial(send, patient)
        return below(stand_in, method, url, body, headers, *a, **k)

    return urlopen


def _absolute(pool: Any, url: str) -> str:
    if not url.startswith("/"):  # A proxy's pool is given the whole URL.
        return url
    host = f"[{pool.host}]" if ":" in pool.host else pool.host
    port = "" if pool.port in (None, _PORTS.get(pool.scheme)) else f":{pool.port}"
    return f"{pool.scheme}://{host}{port}{url}"


def _is_diverted(pool: Any) -> bool:
    mocked = unmocked(pool.ConnectionCls) is not pool.ConnectionCls
    return bool(mocked or pool.proxy or "_socks_options" in pool.conn_kw)


def _answered_by(call: InterceptedCall, pool: Any) -> Any:
    """Return a copy of the pool whose one connection leads to the call's service."""
    connection = unmocked(sys.modules["urllib3.connection"].HTTPConnection)(pool.host, pool.port)
    connection.default_port = _PORTS.get(pool.scheme)
    connection.port = pool.port or connection.default_port
    connection.sock = StandInSocket(call)
    if not hasattr(pool, "_get_conn"):
        raise RuntimeError(
            "pytest-chaos cannot intercept this version of urllib3, whose pools have no _get_conn. "
            "Install another version of it, or upgrade pytest-chaos."
        )
    stand_in = copy.copy(pool)
    stand_in._chaos_pool = pool
    stand_in._get_conn = lambda *args, **kwargs: connection
    stand_in._put_conn = stand_in._validate_conn = lambda connection: None
    return stand_in


def _send(
    urlopen: Any, pool: Any, absolute: bool, timeout: Any, url: str, http: HttpRequest
) -> HttpResponse:
    __tracebackhide__ = True
    errors = (sys.modules["urllib3.exceptions"].HTTPError,)
    with reaching(url, errors):
        sent = urlopen(
            pool,
            http.method,
            url if absolute else request_target(url),
            http.body or None,
            dict(http.headers),
            retries=False,
            redirect=False,
            assert_same_host=False,
            timeout=timeout,
            preload_content=False,
            decode_content=False,
        )

    def close() -> None:
        sent.close()  # A connection whose response was all read is back in the pool by now.
        sent.release_conn()

    def interrupt() -> None:
        try:
            sent.shutdown()
        except AttributeError:  # Before 2.3.
            shut_down(getattr(getattr(sent, "connection", None), "sock", None))
        except (OSError, RuntimeError, ValueError):  # The body has just ended.
            pass

    chunks = Chunks(reading(url, errors, _arriving(sent)), close, interrupt)
    return raw_response(sent.status, sent.headers.items(), chunks)


def _arriving(response: Any) -> Iterator[bytes]:
    # Unless the body is chunked, `stream` would wait for a full read.
    if not getattr(response, "chunked", True) and hasattr(response, "read1"):
        yield from iter(partial(response.read1, _READ_BYTES, decode_content=False), b"")
    else:
        yield from response.stream(_READ_BYTES, decode_content=False)
