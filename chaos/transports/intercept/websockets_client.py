"""Hands a handshake of the `websockets` package to the service that wants it, which refuses it."""

import sys
from collections.abc import Generator
from http.client import responses
from typing import Any

from chaos.transports.http import HttpResponse, header_dict
from chaos.transports.intercept.call import InterceptedCall, throw
from chaos.transports.intercept.patching import ClientPatches
from chaos.transports.intercept.rules import find
from chaos.transports.upstream import read_whole


def patch(client: Any, patches: ClientPatches) -> None:
    if client.__name__ != "websockets.sync.client":
        patches.wrap(client.connect, "__await__", _await)
    elif hasattr(client, "reconnect"):
        patches.wrap(client.reconnect, "connect", _connect)
    else:  # The function `connect` is imported by name, so patch the first thing that it calls.
        patches.wrap(client, "parse_uri", _parse_uri)


def _connect(below: Any) -> Any:
    def connect(self: Any) -> Any:
        _refuse(self.uri, self.additional_headers)
        return below(self)

    return connect


def _parse_uri(below: Any) -> Any:
    def parse_uri(uri: str) -> Any:
        parsed = below(uri)
        _refuse(uri, sys._getframe(1).f_locals.get("additional_headers"))
        return parsed

    return parse_uri


def _await(below: Any) -> Any:
    async def refuse(self: Any) -> None:
        legacy = hasattr(self, "_uri")
        headers = getattr(self, "additional_headers", None)
        if call := _find(self._uri if legacy else getattr(self, "uri", ""), headers):
            throw(_rejection(read_whole(await call.aanswer()), legacy=legacy))

    def connect(self: Any) -> Generator[Any, None, Any]:
        yield from refuse(self).__await__()
        return (yield from below(self))

    return connect


def _refuse(uri: str, headers: Any) -> None:
    if call := _find(uri, headers):
        throw(_rejection(read_whole(call.answer())))


def _find(uri: str, extra: Any) -> InterceptedCall | None:
    given = sys.modules["websockets.datastructures"].Headers(extra or {})
    headers = {**header_dict(given.raw_items()), "connection": "Upgrade", "upgrade": "websocket"}
    return find("GET", uri.replace("ws", "http", 1), headers)


def _rejection(http: HttpResponse, *, legacy: bool = False) -> BaseException:
    exceptions = sys.modules["websockets.exceptions"]
    headers = sys.modules["websockets.datastructures"].Headers(http.header_lines())
    error: BaseException
    if http.exception is not None:
        error = http.exception
    elif http.broken == "dropped":
        error = exceptions.InvalidMessage("did not receive a valid HTTP response")
    elif legacy:
        error = sys.modules["websockets.legacy.client"].InvalidStatusCode(http.status, headers)
    else:
        reason = responses.get(http.status, "")
        response = sys.modules["websockets.http11"].Response(
            http.status, reason, headers, http.body
        )
        error = exceptions.InvalidStatus(response)
    return error
