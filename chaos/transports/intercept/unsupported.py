"""Stops a trial that uses a release of a client which lacks the method that we patch.

Each client is watched at a public method instead, where only the request's host may be known.
"""

import pkgutil
from collections.abc import Callable
from functools import partial
from typing import Any

from chaos.transports.intercept.patching import ClientPatches
from chaos.transports.intercept.rules import refuse_every_trial, refuse_uncaught
from chaos.transports.intercept.stand_in_socket import StandInSocket

_HostOf = Callable[..., str | None]


def _httpx_host(client: Any, request: Any, *args: Any, **kwargs: Any) -> str | None:
    return str(request.url.raw_host.decode())


def _aiohttp_host(request: Any, method: Any, url: Any, *args: Any, **kwargs: Any) -> str | None:
    return str(url.raw_host)


def _manager_host(manager: Any, host: Any, *args: Any, **kwargs: Any) -> str | None:
    return str(host)


def _own_host(connection: Any, *args: Any, **kwargs: Any) -> str | None:
    caught = isinstance(getattr(connection, "sock", None), StandInSocket)
    return None if caught else str(getattr(connection, "_tunnel_host", None) or connection.host)


def _websocket_host(protocol: Any, uri: Any, *args: Any, **kwargs: Any) -> str | None:
    return str(uri.host)


def _grpc_host(channel: Any, target: Any, *args: Any, **kwargs: Any) -> str | None:
    return str(target).rpartition("/")[2].partition(":")[0]


_WEBSOCKETS = {"websockets.client:ClientProtocol.__init__": _websocket_host}
_WATCHED: dict[str, dict[str, _HostOf]] = {
    **{
        name: {f"{name}:Client.send": _httpx_host, f"{name}:AsyncClient.send": _httpx_host}
        for name in ("httpx", "httpx2")
    },
    "urllib3.connectionpool": {
        "urllib3.connectionpool:HTTPConnectionPool.request": _own_host,
        "urllib3.poolmanager:PoolManager.connection_from_host": _manager_host,
        "urllib3.poolmanager:ProxyManager.connection_from_host": _manager_host,
    },
    "aiohttp.client": {"aiohttp.client:ClientRequest.__init__": _aiohttp_host},
    "http.client": {"http.client:HTTPConnection.endheaders": _own_host},
    "websockets.asyncio.client": _WEBSOCKETS,
    "websockets.sync.client": _WEBSOCKETS,
    "websockets.legacy.client": {
        "websockets.legacy.client:WebSocketClientProtocol.handshake": _websocket_host
    },
    "grpc._channel": {"grpc._channel:Channel.__init__": _grpc_host},
    "grpc.aio._channel": {"grpc.aio._channel:Channel.__init__": _grpc_host},
    # These are patched only to get past a mock. Their requests are caught further down.
    "requests.sessions": {},
    "urllib.request": {},
}


def watch(name: str, missing: AttributeError, patches: ClientPatches) -> None:
    problem = (
        f"pytest-chaos cannot intercept this version of {name.partition('.')[0]} ({missing}), so "
        "its calls would go to the real host. Install another version of it, upgrade "
        "pytest-chaos, or give the client env.http_url or env.model_url."
    )
    try:
        for path, host_of in _WATCHED[name].items():
            owner, _, method = path.rpartition(".")
            patches.wrap(pkgutil.resolve_name(owner), method, partial(_watching, host_of, problem))
    except (AttributeError, ImportError):  # Its use cannot even be seen.
        patches.enter(refuse_every_trial(problem))


def _watching(host_of: _HostOf, problem: str, below: Any) -> Any:
    def watched(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True  # With --showlocals, pytest would print the headers.
        if host := host_of(*args, **kwargs):
            refuse_uncaught(host.strip("[]").lower(), problem)
        return below(*args, **kwargs)

    return watched
