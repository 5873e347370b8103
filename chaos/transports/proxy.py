"""Proxies HTTP requests to the user's real server, recording each as a tool call."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from chaos.core.actions import RawBody
from chaos.core.calls import CallTarget, ToolRequest, ToolResponse, failure
from chaos.core.documents import parse_json
from chaos.core.equality import canonical, same
from chaos.core.errors import ToolError
from chaos.core.external_state import USER_TOOL, ExternalState
from chaos.core.http_operations import step_name
from chaos.core.input_limits import LimitExceeded
from chaos.core.redaction import strike
from chaos.core.secrets import api_keys_in, remember_request
from chaos.core.tool import Tool
from chaos.core.trajectory import Step
from chaos.core.values import plain
from chaos.transports.apis import forms
from chaos.transports.apis.recognition import envelope_of
from chaos.transports.apis.request import ParsedRequest, parse_body
from chaos.transports.failures import failure_to_http
from chaos.transports.http import IN_PROCESS, HttpRequest, HttpResponse
from chaos.transports.routes import RouteService, reply_to_http
from chaos.transports.upstream import UpstreamError, forward

_BUILTIN_ROUTES = ("/tools/escalate", "/tools/ask")
_REQUEST_IDS = ("requestId", "RequestId", "requestID", "idempotencyKey", "clientMutationId")


@dataclass(frozen=True)
class ProxyService:
    trial: CallTarget
    server: ExternalState

    def handle(self, http: HttpRequest) -> HttpResponse:
        if http.target in _BUILTIN_ROUTES:
            return RouteService(self.trial).handle(http)
        relay = _Relay(self.server, http)
        return relay.respond(self.trial, self.trial.send(relay.request()))

    async def ahandle(self, http: HttpRequest) -> HttpResponse:
        if http.target in _BUILTIN_ROUTES:
            return await RouteService(self.trial).ahandle(http)
        relay = _Relay(self.server, http)
        return relay.respond(self.trial, await self.trial.asend(relay.request()))


def recall_responses(
    server: ExternalState, earlier: Sequence[Step], current: Sequence[Step]
) -> None:
    """Pair an earlier run's replies with the status and headers that the same writes just got."""
    for old, new in zip(_answered_writes(earlier), _answered_writes(current), strict=False):
        if response := server.responses.get((new.tool, canonical(new.told))):
            matching = replace(response, body=_encoded(old.told))
            server.responses.setdefault((old.tool, canonical(old.told)), matching)


def _answered_writes(steps: Sequence[Step]) -> list[Step]:
    return [step for step in steps if step.writes and not step.error]


@dataclass(frozen=True, eq=False)
class _RequestTool(Tool):
    incidental: tuple[str, ...] = ()

    def _operation(self, args: Mapping[str, Any]) -> str:
        kept = {name: value for name, value in args.items() if name not in self.incidental}
        return super()._operation(_without_request_ids(kept))


def _without_request_ids(data: Any, depth: int = 3) -> Any:
    """Drop the ids that differ between retries, unless such an id is the only argument."""
    if not (isinstance(data, dict) and depth):
        return data
    rest = {name: value for name, value in data.items() if name not in _REQUEST_IDS} or data
    return {
        name: _without_request_ids(v, depth - 1) if name in ("params", "variables", "input") else v
        for name, v in rest.items()
    }


class _Relay:
    def __init__(self, server: ExternalState, http: HttpRequest) -> None:
        remember_request(http.target, http.headers)  # Its query becomes the step's arguments.
        self._server = server
        self._http = http
        self._parsed = parsed = ParsedRequest(http)
        self._envelope = envelope = envelope_of(parsed)
        operations = [name for each in envelope.operations for name in each.names]
        self._name = step_name(http.method, parsed.path, operations)
        body = envelope.open_body()
        self._has_fields = isinstance(body, dict)
        self._fields = body if isinstance(body, dict) else {"body": body} if http.body else {}
        self._args = {**parsed.query, **self._fields}
        if "idempotency-key" in http.headers:
            self._args["idempotency_key"] = http.headers["idempotency-key"]
        self._writes = not server.reads.include(envelope, self._args)
        self._responses: dict[str, HttpResponse] = {}
        """The server's responses to this request, by reply, also as a fault altered it."""
        self._unaltered: set[str] = set()

    def request(self) -> ToolRequest:
        def call(world: object, /, **args: Any) -> Any:
            return self._send(args)

        def keyed(world: object, /, idempotency_key: Any, **args: Any) -> Any:
            return self._send({**args, "idempotency_key": idempotency_key})

        function = keyed if "idempotency_key" in self._args else call
        setattr(function, USER_TOOL, "sync")
        required = [name for name in self._envelope.fields if name in self._args]
        schema = {"type": "object", "required": required, "additionalProperties": True}
        tool = _RequestTool(
            self._name,
            function,
            self._writes,
            given_schema=schema if required else None,
            incidental=self._envelope.incidental,
        )
        too_large = self._parsed.too_large
        refusal = ToolError(str(too_large)) if too_large else None
        return ToolRequest(self._name, self._args, refusal, tool, self._http.gave_up)

    def respond(self, trial: CallTarget, response: ToolResponse) -> HttpResponse:
        """Return the server's own response, headers included, unless a fault changed the reply."""
        told, envelope = canonical(response.failure or response.value), self._envelope
        if told in self._unaltered:
            return self._responses[told]
        if response.failure:
            return self._responses.get(told) or failure_to_http(
                trial, envelope, response, detail=True
            )
        # A voided write that was never sent has its twin's reply, and must look just like it.
        if known := self._responses.get(told) or self._server.responses.get((self._name, told)):
            return envelope.fit(replace(known, body=self._reused_body(known, response.value)))
        return self._made_up(response.value)

    def _reused_body(self, known: HttpResponse, reply: Any) -> bytes:
        """A batch's answers are recorded in its calls' order, and may have come in another."""
        is_batch = isinstance(reply, list) and self._envelope.operations
        return _encoded(reply) if is_batch else known.body

    def _made_up(self, reply: Any) -> HttpResponse:
        if isinstance(reply, RawBody):
            return reply_to_http(reply)
        if isinstance(reply, dict) and reply.keys() == {"ok", "error"} and reply["ok"] is False:
            reply = self._envelope.error_body(503, str(reply["error"])) or reply
        reply = self._envelope.close_reply(reply)
        real = next(iter(self._responses.values()), None)
        kind = real.header("content-type") if real else ""
        if isinstance(reply, str) and ("xml" in kind or (not real and reply.startswith("<"))):
            return HttpResponse(200, {"Content-Type": kind or "text/xml"}, _encoded(reply))
        return reply_to_http(reply)

    def _send(self, args: dict[str, Any]) -> Any:
        as_sent = same(args, self._args)
        http = self._http if as_sent else self._rewritten(args)
        headers = {name: value for name, value in http.headers.items() if name != IN_PROCESS}
        # The step must say what the server did, even if the client has stopped waiting.
        detached = replace(http, headers=headers, send=http.send_detached)
        try:
            response = forward(f"{self._server.upstream}{http.target}", detached)
        except UpstreamError as cause:
            raise ConnectionError(
                f"{cause} This is the test's error, so it is not charged to the agent."
            ) from None
        text = strike(response.body.decode("utf-8", "replace"), api_keys_in(http.headers))
        reply: Any
        if response.status >= 400:
            reply = ToolError(text[:2000], min(response.status, 599), response.retry_after)
        else:
            reply = self._reply_in(text)
        key = canonical(failure(reply) if isinstance(reply, ToolError) else reply)
        if self._responses.setdefault(key, response) is response and as_sent:
            self._unaltered.add(key)
        if isinstance(reply, ToolError):
            raise reply
        if self._writes:
            self._server.responses[self._name, key] = response
        return reply

    def _reply_in(self, text: str) -> Any:
        """Return the reply in a successful response's text, or the error that it reports."""
        try:
            reply = self._envelope.open_reply(parse_body(text.encode()))
        except LimitExceeded as error:
            raise LimitExceeded(f"The server's reply to {self._name} is refused. {error}") from None
        return self._envelope.error_in(reply) or reply

    def _rewritten(self, args: dict[str, Any]) -> HttpRequest:
        """Return the request with a fault's arguments, each placed as the agent had placed it."""
        http, parsed = self._http, self._parsed
        headers = {**http.headers}
        if "idempotency-key" in headers and "idempotency_key" not in self._fields:
            headers["idempotency-key"] = str(args.get("idempotency_key"))
            args = {name: value for name, value in args.items() if name != "idempotency_key"}
        in_query = parsed.query.keys() - self._fields.keys() if http.body else args.keys()
        query = {name: value for name, value in parsed.query.items() if name in self._fields}
        query |= {name: value for name, value in args.items() if name in in_query}
        fields = {name: value for name, value in args.items() if name not in in_query}
        target = f"{parsed.raw_path}?{forms.rewrite(parsed.raw_query, query)}".removesuffix("?")
        body = http.body if same(fields, self._fields) else self._body(plain(fields))
        return replace(http, target=target, headers=headers, body=body)

    def _body(self, fields: dict[str, Any]) -> bytes:
        if not (self._has_fields or "body" in fields):
            return b""
        body: Any = fields if self._has_fields else fields["body"]
        if _is_json(self._http.body) or not (self._has_fields or isinstance(body, str)):
            return json.dumps(self._envelope.close_body(body)).encode()
        sent = self._http.body.decode("utf-8", "replace")
        return _encoded(forms.rewrite(sent, body) if self._has_fields else body)


def _encoded(reply: Any) -> bytes:
    text = reply if isinstance(reply, str) else json.dumps(plain(reply))
    return text.encode("utf-8", "replace")


def _is_json(body: bytes) -> bool:
    try:
        parse_json(body.decode("utf-8", "replace"))
    except ValueError:
        return False
    return True
