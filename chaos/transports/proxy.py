"""Proxies HTTP requests to the user's real server, recording each as a tool call."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import parse_qs, unquote, urlencode

from chaos.core.calls import CallTarget, ToolRequest, ToolResponse, failure
from chaos.core.documents import parse_json
from chaos.core.errors import ToolError
from chaos.core.external_state import USER_TOOL, ExternalState
from chaos.core.http_route import READING_METHODS
from chaos.core.input_limits import LimitExceeded
from chaos.core.redaction import strike
from chaos.core.secrets import api_keys_in, remember_request
from chaos.core.tool import Tool
from chaos.core.trajectory import Step
from chaos.core.values import canonical, plain, same
from chaos.transports.http import HttpRequest, HttpResponse, RouteService, to_http
from chaos.transports.upstream import forward

_BUILTIN_ROUTES = ("/tools/escalate", "/tools/ask")


@dataclass(frozen=True)
class ProxyService:
    trial: CallTarget
    server: ExternalState

    def handle(self, http: HttpRequest) -> HttpResponse:
        if http.target in _BUILTIN_ROUTES:
            return RouteService(self.trial).handle(http)
        relay = _Relay(self.server, http)
        return relay.respond(self.trial.send(relay.request()))

    async def ahandle(self, http: HttpRequest) -> HttpResponse:
        if http.target in _BUILTIN_ROUTES:
            return await RouteService(self.trial).ahandle(http)
        relay = _Relay(self.server, http)
        return relay.respond(await self.trial.asend(relay.request()))


def recall_responses(
    server: ExternalState, earlier: Sequence[Step], current: Sequence[Step]
) -> None:
    """Pair an earlier run's replies with the status and headers that the same writes just got."""
    for old, new in zip(_answered_writes(earlier), _answered_writes(current), strict=False):
        if response := server.responses.get((new.tool, canonical(new.told))):
            text = old.told if isinstance(old.told, str) else json.dumps(plain(old.told))
            matching = replace(response, body=text.encode("utf-8", "replace"))
            server.responses.setdefault((old.tool, canonical(old.told)), matching)


def _answered_writes(steps: Sequence[Step]) -> list[Step]:
    return [step for step in steps if step.writes and not step.error]


class _Relay:
    def __init__(self, server: ExternalState, http: HttpRequest) -> None:
        remember_request(http.target, http.headers)  # Its query becomes the step's arguments.
        self._server = server
        self._http = http
        self._route, _, query = http.target.partition("?")
        self._name = f"{http.method} {unquote(self._route) or '/'}"
        self._query = _form(query)
        self._refusal = body = None
        try:
            body = _parse(http.body, http.headers.get("content-type", ""))
        except LimitExceeded as error:
            self._refusal = ToolError(str(error))
        self._has_fields = isinstance(body, dict)
        self._fields = body if isinstance(body, dict) else {"body": body} if http.body else {}
        self._args = {**self._query, **self._fields}
        if "idempotency-key" in http.headers:
            self._args["idempotency_key"] = http.headers["idempotency-key"]
        self._responses: dict[str, HttpResponse] = {}

    def request(self) -> ToolRequest:
        def call(world: object, /, **args: Any) -> Any:
            return self._send(args)

        def keyed(world: object, /, idempotency_key: Any, **args: Any) -> Any:
            return self._send({**args, "idempotency_key": idempotency_key})

        function = keyed if "idempotency_key" in self._args else call
        setattr(function, USER_TOOL, "sync")
        tool = Tool(self._name, function, writes=self._http.method not in READING_METHODS)
        return ToolRequest(self._name, self._args, self._refusal, tool, self._http.gave_up)

    def respond(self, response: ToolResponse) -> HttpResponse:
        """Return the server's own response, headers included, unless a fault changed the reply."""
        told = canonical(response.failure or response.value)
        # A voided write that was never sent has its twin's reply, and must look just like it.
        matching = self._server.responses.get((self._name, told))
        return self._responses.get(told) or matching or to_http(response)

    def _send(self, args: dict[str, Any]) -> Any:
        http = self._http if same(args, self._args) else self._rewritten(args)
        response = forward(f"{self._server.upstream}{http.target}", http)
        text = strike(response.body.decode("utf-8", "replace"), api_keys_in(http.headers))
        if response.status >= 400:
            error = ToolError(text[:2000], min(response.status, 599), response.retry_after)
            self._responses.setdefault(canonical(failure(error)), response)
            raise error
        try:
            reply = _parse(text.encode(), "")
        except LimitExceeded as error:
            raise LimitExceeded(f"The server's reply to {self._name} is refused. {error}") from None
        self._responses.setdefault(canonical(reply), response)
        if self._http.method not in READING_METHODS:
            self._server.responses[self._name, canonical(reply)] = response
        return reply

    def _rewritten(self, args: dict[str, Any]) -> HttpRequest:
        """Return the request with a fault's arguments, each placed as the agent had placed it."""
        http = self._http
        if "idempotency-key" in http.headers and "idempotency_key" not in self._fields:
            args = {name: value for name, value in args.items() if name != "idempotency_key"}
        in_query = self._query.keys() - self._fields.keys() if http.body else args.keys()
        query = {name: value for name, value in self._query.items() if name in self._fields}
        query |= {name: value for name, value in args.items() if name in in_query}
        fields = {name: value for name, value in args.items() if name not in in_query}
        return replace(
            http,
            target=self._route + (f"?{urlencode(query, doseq=True)}" if query else ""),
            body=http.body if same(fields, self._fields) else self._body(plain(fields)),
        )

    def _body(self, fields: dict[str, Any]) -> bytes:
        if not (self._has_fields or "body" in fields):
            return b""
        body: Any = fields if self._has_fields else fields["body"]
        if _is_json(self._http.body) or not (self._has_fields or isinstance(body, str)):
            return json.dumps(body).encode()
        text: str = urlencode(body, doseq=True) if self._has_fields else body
        return text.encode("utf-8", "replace")


def _is_json(body: bytes) -> bool:
    try:
        parse_json(body.decode("utf-8", "replace"))
    except ValueError:
        return False
    return True


def _form(text: str) -> dict[str, Any]:
    """Parse a query string or a form. A repeated name gets a list of values."""
    fields = parse_qs(text, keep_blank_values=True)
    return {name: values if values[1:] else values[0] for name, values in fields.items()}


def _parse(body: bytes, content_type: str) -> Any:
    text = body.decode("utf-8", "replace")
    try:
        return parse_json(text)
    except LimitExceeded:
        raise
    except ValueError:
        return _form(text) if "urlencoded" in content_type else text
