"""Reads the messages or the tool call in a span, in each generation of the GenAI conventions."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from chaos._audit.otel_exports import TraceSpan
from chaos._audit.provider_messages import as_text
from chaos._audit.transcript_steps import parse_arguments
from chaos.llm.gemini_parts import listed
from chaos.llm.wire_format import Json, without

Exchange = tuple[list[Any], list[Any]]
"""The messages that a model was sent, and those that it answered with."""

_INDEXED = re.compile(r"gen_ai\.(prompt|completion)\.(\d+)\.(?:tool_calls\.(\d+)\.)?(.+)")
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
_ADK = "gcp.vertex.agent."
_ARGUMENTS = ("gen_ai.tool.call.arguments", "tool_arguments", f"{_ADK}tool_call_args")
_RESULTS = ("gen_ai.tool.call.result", "tool_response", f"{_ADK}tool_response")


@dataclass(frozen=True)
class ToolExecution:
    """What a tool's span records. Arguments and a result that it leaves out are None."""

    name: str
    id: str
    arguments: str | None
    result: str | None
    failed: bool


def is_tool_span(span: TraceSpan) -> bool:
    fields = span.attributes
    operation = fields.get("gen_ai.operation.name")
    named = operation is None and "gen_ai.tool.name" in fields
    return operation == "execute_tool" or named or fields.get("traceloop.span.kind") == "tool"


def execution_in(span: TraceSpan) -> ToolExecution:
    fields, events = span.attributes, dict(span.events)
    if fields.get(_ARGUMENTS[-1]) == fields.get(_RESULTS[-1]) == "{}":  # ADK's, with capture off.
        fields = without(fields, _ARGUMENTS[-1], _RESULTS[-1])
    name = fields.get("gen_ai.tool.name") or fields.get("traceloop.entity.name")
    sent = [fields.get(key) for key in (*_ARGUMENTS, "traceloop.entity.input")]
    sent.append(events.get("gen_ai.tool.message", {}).get("content"))
    told = [fields.get(key) for key in (*_RESULTS, "traceloop.entity.output")]
    told.append(_maybe_json(events.get("gen_ai.choice", {}).get("message")))
    failed = span.failed or "error.type" in fields or fields.get("gen_ai.tool.status") == "error"
    if failed:
        told += [span.status_message or None, events.get("exception", {}).get("exception.message")]
    arguments = next((each for each in sent if each is not None), None)
    return ToolExecution(
        str(name or span.name.removeprefix("execute_tool ")),
        str(fields.get("gen_ai.tool.call.id") or ""),
        arguments if arguments is None or isinstance(arguments, str) else json.dumps(arguments),
        next((as_text(each) for each in told if each is not None), None),
        failed,
    )


def exchange_in(span: TraceSpan) -> Exchange | None:
    """Return a model call's messages, or None if the span records none."""
    fields = {key: value for _, event in span.events for key, value in event.items()}
    fields |= span.attributes
    for read in (_structured, _indexed, _whole, _adk):
        if any(exchange := read(fields)):
            return exchange
    return exchange if any(exchange := _events(span)) else None


def _structured(fields: Json) -> Exchange:
    """Read the conventions from 1.37 on: messages with parts."""
    sent = _json_list(fields, "gen_ai.input.messages")
    answered = _json_list(fields, "gen_ai.output.messages")[:1]
    parts = (part for message in (*sent, *answered) for part in message.get("parts") or ())
    if {"type": "text"} in parts:  # With content capture off, pydantic-ai keeps the outline.
        return [], []
    if (sent or answered) and (system := fields.get("gen_ai.system_instructions")):
        sent = [{"role": "system", "content": as_text(system)}, *sent]
    return sent, answered


def _events(span: TraceSpan) -> Exchange:
    """Read the conventions from 1.28 to 1.36: an event for each message."""
    inline = [(each["event.name"], each) for each in _json_list(span.attributes, "events")]
    sent, answered = [], []
    for name, fields in (*span.events, *inline):
        body = (
            fields | _json_list(fields, "gen_ai.event.content", [{}])[0]
            if "gen_ai." in name
            else {}
        )
        if found := _MESSAGE_EVENT.fullmatch(name):
            message = {"role": found[1], "tool_call_id": body.get("id"), **body}
            sent.append(_with_blocks(message))
        elif name == "gen_ai.choice":
            inner = _maybe_json(body.get("message"))
            message = inner if isinstance(inner, dict) else {"content": body.get("message")}
            answered.append(
                _with_blocks({**without(body, "message"), **message, "role": "assistant"})
            )
    # With content capture off, the events hold only ids and the tools' names.
    has_content = any(each.get("content") for each in (*sent, *answered))
    return (sent, answered[:1]) if has_content else ([], [])


def _with_blocks(message: Json) -> Json:
    """Parse the calls or Bedrock blocks that an event's flat fields hold as JSON."""
    message = {**message, "tool_calls": _maybe_json(message.get("tool_calls"))}
    blocks = _maybe_json(message.get("content"))
    if not (blocks and isinstance(blocks, list) and all(isinstance(b, dict) for b in blocks)):
        return message
    if any("toolResult" in block for block in blocks):
        return {"role": "user", "content": blocks}
    return message if message["role"] == "tool" else {**message, "content": blocks}


def _whole(fields: Json) -> Exchange:
    """Read the conventions up to 1.27: the prompt and the completion, each as one text."""

    def messages(key: str, role: str) -> list[Any]:
        text = fields.get(key)
        if isinstance(text, str) and not text.lstrip().startswith(("[", "{")):
            return [{"role": role, "content": text}]
        return _json_list(fields, key)

    return messages("gen_ai.prompt", "user"), messages("gen_ai.completion", "assistant")[:1]


def _indexed(fields: Json) -> Exchange:
    """Read OpenLLMetry's numbered attributes, such as `gen_ai.prompt.2.tool_calls.0.name`."""
    messages: defaultdict[tuple[str, int], Json] = defaultdict(dict)
    calls: defaultdict[tuple[str, int], dict[int, Json]] = defaultdict(dict)
    for key, value in fields.items():
        if found := _INDEXED.fullmatch(key):
            place, name = (found[1], int(found[2])), found[4]
            holder = messages[place]
            if found[3] is not None or name.startswith("function_call."):
                holder = calls[place].setdefault(int(found[3] or 0), {})
            holder[name.rpartition(".")[2]] = value
    sides: dict[str, list[Any]] = {"prompt": [], "completion": []}
    for place, message in sorted(messages.items()):
        made = [call for _, call in sorted(calls[place].items())]
        role = "user" if place[0] == "prompt" else "assistant"
        sides[place[0]].append(_with_blocks({"role": role, **message, "tool_calls": made}))
    return sides["prompt"], sides["completion"][:1]


def _adk(fields: Json) -> Exchange:
    """Read the Gemini request and response that Google's ADK adds to its spans."""
    request = _json_list(fields, f"{_ADK}llm_request", [{}])[0]
    response = _json_list(fields, f"{_ADK}llm_response", [{}])[0]
    sent = listed(request.get("contents"))
    if config := request.get("config"):
        sent = [{"role": "system", "content": as_text(config)}, *sent]
    return sent, listed(response.get("content"))


def _json_list(fields: Json, key: str, default: list[Any] | None = None) -> list[Any]:
    value = fields.get(key)
    try:
        return (
            listed(json.loads(value) if value and isinstance(value, str) else value or None)
            or default
            or []
        )
    except (ValueError, RecursionError):
        raise ValueError(
            f"has a {key} that is not JSON. If it was cut short, raise the limit on an "
            "attribute's length."
        ) from None


def _maybe_json(value: Any) -> Any:
    return parse_arguments(value) if value and isinstance(value, str) else value
