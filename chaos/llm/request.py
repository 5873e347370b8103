"""Parses model requests and responses, and writes replies in the request's wire format."""

import codecs
import hashlib
import json
import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from chaos.core import validation
from chaos.core.documents import parse_json
from chaos.core.errors import ToolError
from chaos.core.input_limits import LimitExceeded
from chaos.core.model_messages import DEFECTS, Conversation, Reply, Usage, estimate
from chaos.core.trajectory import Failure
from chaos.llm.anthropic_messages import MessagesFormat
from chaos.llm.openai_chat import ChatFormat
from chaos.llm.openai_responses import ResponsesFormat
from chaos.llm.token_estimate import prompt_tokens
from chaos.llm.wire_format import Json, ReplyMetadata, WireFormat, check_texts, decode, read_usage
from chaos.transports.http import HttpRequest, HttpResponse, json_response

WIRES = (ChatFormat(), ResponsesFormat(), MessagesFormat())

_PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError)
_STREAM = "text/event-stream"
_GATEWAY_PAGE = b"<!DOCTYPE html><html><head><title>Just a moment...</title></head></html>"


def wire_for(method: str, target: str) -> WireFormat | None:
    path = target.partition("?")[0].rstrip("/")
    return next((wire for wire in WIRES if method == "POST" and path.endswith(wire.endpoint)), None)


@dataclass(frozen=True)
class ModelRequest:
    wire: WireFormat
    http: HttpRequest
    body: Json
    conversation: Conversation
    opening: "ModelRequest | None" = None
    """If the provider holds this conversation's history, the request that began it."""

    @classmethod
    def parse(cls, wire: WireFormat, http: HttpRequest) -> Self:
        try:
            body = parse_json(http.body)
            return cls(wire, http, body, wire.conversation(body))
        except _PARSE_ERRORS as error:
            why = f"it lacks {error}." if isinstance(error, KeyError) else str(error)
            raise ToolError(f"The request is not valid for {wire.endpoint}: {why}") from None

    @property
    def stream(self) -> bool:
        return bool(self.body.get("stream"))

    @property
    def text(self) -> str:
        """The request as canonical JSON. It leaves out the headers, and so any API key."""
        return json.dumps([self.wire.name, self.body], sort_keys=True)

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()[:32]

    def with_items(self, items: list[Any]) -> Self:
        return self.with_field(self.wire.history, items)

    def with_field(self, name: str, value: Any) -> Self:
        body = json.dumps({**self.body, name: value}).encode()
        return self.parse(self.wire, replace(self.http, body=body))

    def check_results(self) -> None:
        """Refuse a tool result that answers no call, as providers do."""
        if self.wire.continues(self.body) or self.body.get("conversation"):
            return  # The calls are in the provider's own store.
        calls: set[str] = set()
        for message in self.conversation.messages:
            calls |= {call.id for call in message.calls}
            if message.answers is not None and message.answers not in calls:
                raise ToolError(
                    f"No tool call was found for the tool result with the id {message.answers}. "
                    "Each result must follow the assistant message that made its call."
                )

    @cached_property
    def _prompt_tokens(self) -> int:
        return prompt_tokens(self.conversation)

    def estimate(self, reply: Reply) -> Usage:
        return Usage(self._prompt_tokens, estimate(reply.text, reply.calls), estimated=True)


@dataclass(frozen=True)
class ModelResponse:
    """A provider's or a script's HTTP response, with its parsed reply and usage."""

    http: HttpResponse
    reply: Reply | None = None
    usage: Usage | None = None
    response: Json = field(default_factory=dict)

    @property
    def id(self) -> Any:
        return self.response.get("id")

    @property
    def failure(self) -> Failure | None:
        if self.http.status < 400:
            return None
        try:
            message = parse_json(self.http.body)["error"]["message"]
        except _PARSE_ERRORS:
            message = self.http.body.decode("utf-8", "replace")
        return Failure(self.http.status, str(message)[:500], self.http.retry_after)


def read_answer(request: ModelRequest, http: HttpResponse) -> ModelResponse:
    if http.status >= 400:
        return ModelResponse(http)
    response: Json = {}
    reply = None
    try:
        streamed = not http.body.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")
        response = request.wire.assemble(decode(http.body)) if streamed else parse_json(http.body)
        parsed = request.wire.read(response)
        check_texts(calls=parsed.calls)
        reply = parsed
    except LimitExceeded as error:
        raise LimitExceeded(f"The model's reply is refused. {error}") from None
    except _PARSE_ERRORS:
        pass  # It still goes to the agent as it came, and it still cost tokens.
    usage = Usage(*read_usage(response.get("usage")))
    if not (usage.input and usage.output):
        guess = request.estimate(reply or Reply(http.body.decode("utf-8", "replace")))
        sent, written = usage.input or guess.input, usage.output or guess.output
        usage = replace(usage, input=sent, output=written, estimated=True)
    return ModelResponse(http, reply, usage, response)


def read_other_usage(http: HttpResponse) -> tuple[str, Usage] | None:
    """Return the model and usage that a response such as an embedding reports, or None."""
    with suppress(*_PARSE_ERRORS):
        response = parse_json(http.body)
        usage = Usage(*read_usage(response["usage"]))
        return (str(response["model"]), usage) if usage.total else None
    return None


def write_reply(
    request: ModelRequest,
    reply: Reply,
    usage: Usage,
    name: str,
    created: int,
    true: ModelResponse | None = None,
) -> HttpResponse:
    """Encode a reply. New ids derive from `name`, and `true` is the response that it replaces."""
    if reply.defect is not None:
        validation.one_of("A reply's defect", reply.defect, DEFECTS)
    if reply.defect == "html":
        return HttpResponse(200, {"Content-Type": "text/html"}, _GATEWAY_PAGE)
    if reply.defect == "disconnect":
        return HttpResponse(502, {}, b"", broken="dropped")
    wire = request.wire
    calls = [replace(call, id=call.id or f"call_{name}{i}") for i, call in enumerate(reply.calls)]
    metadata = ReplyMetadata(
        name, request.conversation.model, created, _usage(wire, usage, reply.defect)
    )
    response = wire.write(replace(reply, calls=tuple(calls)), metadata)
    if true is not None and reply.defect != "no_choices":
        response = wire.carry_over(response, true.response)
    if not request.stream:
        return json_response(200, response)
    events = list(wire.stream(response, request.body))
    complete = reply.defect not in ("ended_early", "severed")
    if not complete:
        outputs = [index for index, (_, has_output) in enumerate(events) if has_output]
        events = events[: outputs[(len(outputs) - 1) // 2] + 1 if outputs else 1]
    body = wire.encode((event for event, _ in events), complete=complete)
    broken = "severed" if reply.defect == "severed" else None
    return HttpResponse(200, {"Content-Type": _STREAM}, body, broken=broken)


def write_failure(wire: WireFormat, failure: Failure) -> HttpResponse:
    http = json_response(failure.status, wire.error(failure.status, failure.message))
    if failure.retry_after is not None:
        http.headers["Retry-After"] = str(math.ceil(failure.retry_after))
        http.headers["Retry-After-Ms"] = str(math.ceil(failure.retry_after * 1000))
    return http


def _usage(wire: WireFormat, usage: Usage, defect: str | None) -> Json | None:
    if defect == "usage_absent":
        return None
    if defect == "usage_null":
        return dict.fromkeys(wire.usage(usage))
    if defect == "usage_renamed":
        return (MessagesFormat() if isinstance(wire, ChatFormat) else ChatFormat()).usage(usage)
    return wire.usage(usage)
