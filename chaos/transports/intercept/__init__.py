"""Intercepts the agent's own HTTP requests in process, with one module for each client."""

import weakref
from contextlib import ExitStack

from chaos.core.patches import SharedPatch
from chaos.transports.intercept.patching import ClientPatches
from chaos.transports.intercept.rules import InterceptRule, answering, answering_outside_trials
from chaos.transports.intercept.unsupported import watch
from chaos.transports.thread_attribution import following_threads, patched_threads

__all__ = [
    "InterceptRule",
    "answering",
    "answering_outside_trials",
    "hold",
    "hold_for_good",
    "patched_clients",
]

# For each module that is patched, the module here that does it.
_CLIENTS = {
    "httpx": "httpx_client",
    "httpx2": "httpx_client",
    "urllib3.connectionpool": "urllib3_client",
    "requests.sessions": "requests_client",
    "aiohttp.client": "aiohttp_client",
    "http.client": "stdlib_client",
    "urllib.request": "stdlib_client",
    "grpc._channel": "grpc_client",
    "grpc.aio._channel": "grpc_client",
    "websockets.asyncio.client": "websockets_client",
    "websockets.legacy.client": "websockets_client",
    "websockets.sync.client": "websockets_client",
}

patched_clients = SharedPatch(
    lambda: ClientPatches({name: f"{__name__}.{ours}" for name, ours in _CLIENTS.items()}, watch)
)
_holders: weakref.WeakSet[ExitStack] = weakref.WeakSet()


def hold(run: ExitStack) -> None:
    """Keep the patches in place until `run` closes."""
    if run not in _holders:
        run.enter_context(patched_clients)
        run.enter_context(following_threads)
        _holders.add(run)


def hold_for_good() -> None:
    """Keep the patches in place until the process ends."""
    patched_clients.__enter__()
    patched_threads.__enter__()
