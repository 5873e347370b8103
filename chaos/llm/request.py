"""Parses model requests and responses, and writes replies in the request's wire format."""

import json
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from chaos.core import validation
from chaos.core.documents import parse_json
from chaos.core.errors import ToolError
from chaos.core.input_limits import LimitExceeded
from chaos.core.model_messages import DEFECTS, Conversation, Message, Reply, Usage, estimate
from chaos.core.trajectory import Failure
from chaos.llm.anthropic_messages import MessagesFormat
from chaos.llm.bedrock_converse import ConverseFormat
from chaos.llm.bedrock_invoke import BedrockMessagesFormat
from chaos.llm.gemini import GeminiFormat
from chaos.llm.openai_chat import ChatFormat
from chaos.llm.openai_responses import ResponsesFormat
from chaos.llm.reply_defects import (
    CUTS_A_STREAM,
    damage_response,
    damage_stream,
    response_in_place_of,
)
from chaos.llm.reply_edit import ReplyEdit
from chaos.llm.request_key import NormalRequest
from chaos.llm.token_estimate import prompt_tokens
from chaos.llm.wire_format import (
    PARSE_ERRORS,
    Json,
    Refusal,
    ReplyMetadata,
    StatefulFormat,
    StoredCalls,
    WireFormat,
    check_texts,
    without,
)
from chaos.transports.http import HttpRequest, HttpResponse, json_response

WIRES: tuple[WireFormat, ...] = (
    ChatFormat(),
    ResponsesFormat(),
    MessagesFormat(),
    GeminiFormat(),
    ConverseFormat(),
    BedrockMessagesFormat(),
)

ENDED_EARLY = Failure(502, "the stream ended early")
_ABOUT_THE_BYTES = ("content-length", "content-md5", "digest", "etag", "x-amz-crc32")


def wire_for(method: str, target: str) -> WireFormat | None:
    path = target.partition("?")[0].rstrip("/")
    return next((wire for wire in WIRES if wire.matches(method, path)), None)


@dataclass(frozen=True)
class ModelRequest:
    """A request for a model, with as much of its conversation as we can read.

    Attributes:
        problem: Why some of it could not be read. A provider may still take it.
        opening: If the provider holds this conversation's history, the request that began it.
        stored: The calls that the provider holds for it, or None if we cannot know them.
        conversation_id: The stored conversation that the agent named.
    """

    wire: WireFormat
    http: HttpRequest
    body: Json
    conversation: Conversation
    problem: str | None = None
    opening: "ModelRequest | None" = None
    stored: StoredCalls | None = None
    conversation_id: str | None = None

    @classmethod
    def parse(cls, wire: WireFormat, http: HttpRequest) -> Self:
        """Raise `ToolError` only if the body is not a JSON object."""
        try:
            body = parse_json(http.body)
        except ValueError as error:
            raise ToolError(_not_valid(wire, error)) from None
        if not isinstance(body, dict):
            raise ToolError(_not_valid(wire, TypeError("it must be a JSON object.")))
        conversation, problem = _read_conversation(wire, body, http.target)
        named = previous = None
        if isinstance(wire, StatefulFormat):
            named, previous = wire.conversation_id(body), wire.continues(body)
        stored = None if named or previous else StoredCalls()
        return cls(wire, http, body, conversation, problem, stored=stored, conversation_id=named)

    @property
    def stream(self) -> bool:
        return self.wire.streams(self.body, self.http.target)

    @property
    def continues_stored(self) -> bool:
        """Whether the provider holds the earlier history."""
        wire = self.wire
        return isinstance(wire, StatefulFormat) and bool(
            wire.continues(self.body) or self.conversation_id
        )

    @property
    def items(self) -> list[Any]:
        """The history in the format's own shape. It is empty if the request has none."""
        with suppress(*PARSE_ERRORS):
            return self.wire.items(self.body)
        return []

    def read_item(self, item: Any) -> list[Message]:
        with suppress(*PARSE_ERRORS):
            return list(self.wire.messages(item))
        return []

    @property
    def text(self) -> str:
        """The request as canonical JSON. It leaves out the headers, and so any API key."""
        return json.dumps([self.wire.name, self.body], sort_keys=True)

    @cached_property
    def normal(self) -> NormalRequest:
        read = without(self.body, *self.wire.unread_fields)
        read |= {"model": self.conversation.model, "stream": self.stream}
        return NormalRequest.of_turn(self.wire.name, self.http, read)

    @property
    def key(self) -> str:
        return self.normal.key

    def with_body(self, body: Json, target: str | None = None) -> Self:
        http = replace(self.http, body=json.dumps(body).encode(), target=target or self.http.target)
        if http.url and http.target != self.http.target:
            base = http.url.removesuffix(self.http.target)
            http = replace(http, url=base + http.target if base != http.url else http.url)
        return self.parse(self.wire, replace(http, changed=True))

    def with_items(self, items: list[Any]) -> Self:
        """Replace the history, unless the request has none that we can read."""
        with suppress(*PARSE_ERRORS):
            self.wire.items(self.body)
            return self.with_body(self.wire.with_items(self.body, items))
        return self

    def with_model(self, name: str) -> Self:
        return self.with_body(*self.wire.with_model(self.body, self.http.target, name))

    def without_tools(self, hidden: Callable[[str], bool]) -> Self:
        with suppress(*PARSE_ERRORS):
            body = self.wire.without_tools(self.body, hidden)
            return self if body == self.body else self.with_body(body)
        return self

    def without_history(self) -> Self:
        """Return the request without the history that the provider holds for it."""
        if not (isinstance(self.wire, StatefulFormat) and self.continues_stored):
            return self
        return self.with_body(self.wire.continuing(self.body, None))

    def refusal(self) -> HttpResponse | None:
        """Return the 400 that a provider would answer with, or None if it would take this."""
        refusal = Refusal(self.problem) if self.problem else None
        try:
            self.wire.check(self.body, self.stored)
            self.wire.check_for_model(self.body, self.conversation.model)
        except Refusal as found:
            refusal = found
        except PARSE_ERRORS as error:
            refusal = refusal or Refusal(_not_valid(self.wire, error))
        return None if refusal is None else _error(self.wire, 400, self.wire.refusal(refusal))

    @cached_property
    def _prompt_tokens(self) -> int:
        return prompt_tokens(self.conversation)

    def estimate(self, reply: Reply) -> Usage:
        return Usage(self._prompt_tokens, estimate(reply.text, reply.calls), estimated=True)


def _read_conversation(
    wire: WireFormat, body: Json, target: str
) -> tuple[Conversation, str | None]:
    """Read what can be read of a request. Also return the first reason that the rest cannot."""
    messages: list[Message] = []
    items, tools, errors = [], {}, []
    try:
        items = wire.items(body)
        messages += [Message("system", system)] if (system := wire.system(body)) else []
        check_texts(*(offered := wire.tools(body)))
        tools = offered
    except PARSE_ERRORS as error:
        errors.append(error)
    for item in items:
        try:
            read = list(wire.messages(item))
            for each in read:
                check_texts(
                    each.role, "" if each.answers is None else each.answers, calls=each.calls
                )
            messages += read
        except PARSE_ERRORS as error:
            errors.append(error)
    conversation = Conversation(tuple(wire.link_results(messages)), tools, wire.model(body, target))
    return conversation, _not_valid(wire, errors[0]) if errors else None


def _not_valid(wire: WireFormat, error: Exception) -> str:
    why = f"it lacks {error}." if isinstance(error, KeyError) else str(error)
    return f"The request is not valid for {wire.endpoint}: {why}"


@dataclass(frozen=True)
class ModelResponse:
    """A provider's or a script's HTTP response, with its parsed reply.

    The metering layer fills in `usage` and `dollars`.

    Attributes:
        reply: None if the response is an error, or cannot be read.
        response: The body, or what a stream adds up to.
        events: A stream's events, or None if it is no stream.
        error: The error inside a 200, or the early end of its stream.
    """

    http: HttpResponse
    reply: Reply | None = None
    response: Json = field(default_factory=dict)
    usage: Usage | None = None
    dollars: float | None = None
    id: Any = None
    events: list[Json] | None = field(default=None, repr=False)
    error: Failure | None = None

    @property
    def failure(self) -> Failure | None:
        if self.http.status < 400:
            return self.error
        return Failure(self.http.status, _error_message(self.http.body), self.http.retry_after)


def _error_message(body: bytes) -> str:
    with suppress(*PARSE_ERRORS):
        data = parse_json(body)
        data = data[0] if isinstance(data, list) else data
        return str(data.get("error", data)["message"])[:500]
    return body.decode("utf-8", "replace")[:500]


def read_answer(request: ModelRequest, http: HttpResponse) -> ModelResponse:
    """Parse a whole response. One that cannot be read still goes to the agent, and costs tokens."""
    if http.status >= 400:
        return ModelResponse(http)
    wire = request.wire
    response: Json = {}
    events = reply = error = None
    try:
        if wire.is_stream(http.body):
            events = wire.decode(http.body)
            error = _stream_failure(request, events, http)
            response = wire.assemble(events)
        else:
            response = dict(parse_json(http.body))
            error = _failure_in(wire, response)
        if error is None and events != []:
            parsed = wire.read(response)
            check_texts(calls=parsed.calls)
            reply = parsed
    except LimitExceeded as limit:
        raise LimitExceeded(f"The model's reply is refused. {limit}") from None
    except PARSE_ERRORS:
        pass
    return ModelResponse(
        http, reply, response, id=wire.response_id(response), events=events, error=error
    )


def _failure_in(wire: WireFormat, document: Json) -> Failure | None:
    with suppress(*PARSE_ERRORS):
        return wire.failure(document)
    return None


def _stream_failure(
    request: ModelRequest, events: list[Json], http: HttpResponse
) -> Failure | None:
    for event in events:
        if failure := _failure_in(request.wire, event):
            return failure
    if not events and not request.stream:
        return None  # Such as a web page.
    return None if request.wire.is_complete(events, http.body) else ENDED_EARLY


def write_reply(
    request: ModelRequest,
    reply: Reply,
    usage: Usage,
    name: str,
    created: int,
    true: ModelResponse | None = None,
) -> HttpResponse:
    """Encode a reply, as an edit of `true` if that has one. New ids derive from `name`."""
    if reply.defect is not None:
        validation.one_of("A reply's defect", reply.defect, DEFECTS)
    if lost := response_in_place_of(reply.defect):
        return lost
    wire, target, defect = request.wire, request.http.target, reply.defect
    if true is None or true.reply is None or defect == "no_choices":
        calls = (replace(c, id=c.id or f"call_{name}{i}") for i, c in enumerate(reply.calls))
        reply = replace(reply, calls=tuple(calls))
        metadata = ReplyMetadata(name, request.conversation.model, created, wire.usage(usage))
        written = wire.write(reply, metadata)
        with suppress(*PARSE_ERRORS):
            written = wire.as_offered(written, request.body)
        true = ModelResponse(HttpResponse(200, {}, b""), reply, written)
    edit = ReplyEdit.between(true.reply or reply, reply, name)
    if (events := true.events) is not None:
        events = list(wire.edit_stream(events, edit)) if edit.changes_anything else events
        content_type = true.http.header("content-type") or wire.stream_type(target)
    else:
        response = wire.edit(true.response, edit) if edit.changes_anything else true.response
        if not request.stream:
            body = json.dumps(damage_response(wire, response, defect, usage)).encode()
            return _with_body(
                true.http, body, true.http.header("content-type") or "application/json"
            )
        events, content_type = list(wire.stream(response, request.body)), wire.stream_type(target)
    events = damage_stream(wire, events, defect, usage)
    body = wire.encode(events, target, complete=defect not in CUTS_A_STREAM)
    broken = "severed" if defect == "severed" else None
    return replace(_with_body(true.http, body, content_type), broken=broken)


def _with_body(http: HttpResponse, body: bytes, content_type: str) -> HttpResponse:
    stale = (name for name in http.headers if name.lower() in ("content-type", *_ABOUT_THE_BYTES))
    headers = {**without(http.headers, *stale), "Content-Type": content_type}
    return HttpResponse(http.status, headers, body)


def write_failure(wire: WireFormat, failure: Failure) -> HttpResponse:
    http = _error(wire, failure.status, wire.error(failure.status, failure.message))
    if failure.retry_after is not None:
        http.headers["Retry-After"] = str(math.ceil(failure.retry_after))
        http.headers["Retry-After-Ms"] = str(math.ceil(failure.retry_after * 1000))
    return http


def _error(wire: WireFormat, status: int, body: Json) -> HttpResponse:
    http = json_response(status, body)
    http.headers.update(wire.error_headers(status))
    return http
