"""The HTTP door in front of a real server: each request is a call of a tool made for it."""

import json
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode

from chaos.core.data import canonical, plain, same
from chaos.core.documents import parse_json
from chaos.core.errors import ToolError
from chaos.core.limits import PastLimit
from chaos.core.outside import Outside
from chaos.core.secrets import redact, secrets_in
from chaos.core.stage import Path, Request, Response, failure
from chaos.core.tool import Tool
from chaos.doors.forwarding import forward
from chaos.doors.http import HttpRequest, HttpResponse, Routes, to_http

_READS = ("GET", "HEAD", "OPTIONS")
_OWN = ("/tools/escalate", "/tools/ask")


@dataclass(frozen=True)
class Proxy:
    path: Path
    server: Outside

    def handle(self, http: HttpRequest) -> HttpResponse:
        if http.target in _OWN:
            return Routes(self.path).handle(http)
        relay = _Relay(self.server, http)
        return relay.respond(self.path.send(relay.request()))

    async def ahandle(self, http: HttpRequest) -> HttpResponse:
        if http.target in _OWN:
            return await Routes(self.path).ahandle(http)
        relay = _Relay(self.server, http)
        return relay.respond(await self.path.asend(relay.request()))


class _Relay:
    def __init__(self, server: Outside, http: HttpRequest) -> None:
        self._server = server
        self._http = http
        self._route, _, query = http.target.partition("?")
        self._name = f"{http.method} {unquote(self._route) or '/'}"
        self._query = dict(parse_qsl(query, keep_blank_values=True))
        self._refusal = body = None
        try:
            body = _parse(http.body, http.headers.get("content-type", ""))
        except PastLimit as error:
            self._refusal = ToolError(str(error))
        fields = body if isinstance(body, dict) else {"body": body} if http.body else {}
        self._args = {**self._query, **fields}
        if "idempotency-key" in http.headers:
            self._args["idempotency_key"] = http.headers["idempotency-key"]
        self._responses: dict[str, HttpResponse] = {}

    def request(self) -> Request:
        def call(world: object, /, **args: Any) -> Any:
            return self._send(args)

        def keyed(world: object, /, idempotency_key: Any, **args: Any) -> Any:
            return self._send({**args, "idempotency_key": idempotency_key})

        function = keyed if "idempotency_key" in self._args else call
        tool = Tool(self._name, function, writes=self._http.method not in _READS)
        return Request(self._name, self._args, self._refusal, tool, self._http.gave_up)

    def respond(self, response: Response) -> HttpResponse:
        """The server's own response, with its status and headers, unless a fault changed it."""
        told = canonical(response.failure or response.value)
        # A voided write that was never sent has its twin's reply, and must look just like it.
        like_it = self._server.responses.get((self._name, told))
        return self._responses.get(told) or like_it or to_http(response)

    def _send(self, args: dict[str, Any]) -> Any:
        http = self._http if same(args, self._args) else self._rewritten(args)
        response = forward(f"{self._server.upstream}{http.target}", http)
        text = redact(response.body.decode("utf-8", "replace"), secrets_in(http.headers))
        if response.status >= 400:
            error = ToolError(text[:2000], min(response.status, 599), response.retry_after)
            self._responses.setdefault(canonical(failure(error)), response)
            raise error
        try:
            reply = _parse(text.encode(), "")
        except PastLimit as error:
            raise PastLimit(f"The server's reply to {self._name} is refused. {error}") from None
        self._responses.setdefault(canonical(reply), response)
        if self._http.method not in _READS:
            self._server.responses[self._name, canonical(reply)] = response
        return reply

    def _rewritten(self, args: dict[str, Any]) -> HttpRequest:
        in_query = self._query if self._http.body else args.keys() - {"idempotency_key"}
        query = urlencode({name: value for name, value in args.items() if name in in_query})
        in_header = "idempotency_key" if "idempotency-key" in self._http.headers else None
        fields = {k: v for k, v in args.items() if k not in in_query and k != in_header}
        return replace(
            self._http,
            target=self._route + (f"?{query}" if query else ""),
            headers={**self._http.headers, "content-type": "application/json"},
            body=json.dumps(plain(fields)).encode() if fields else b"",
        )


def _parse(body: bytes, content_type: str) -> Any:
    text = body.decode("utf-8", "replace")
    try:
        return parse_json(text)
    except PastLimit:
        raise
    except ValueError:
        return (
            dict(parse_qsl(text, keep_blank_values=True)) if "urlencoded" in content_type else text
        )
