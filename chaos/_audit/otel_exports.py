"""Reads spans from OTLP JSON, Tempo's and Jaeger's exports and the Python SDK, as traces."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from chaos.llm.wire_format import PARSE_ERRORS, Json

_OTLP = ("resourceSpans", "batches", "resourceLogs")
_SCOPES = ("scopeSpans", "instrumentationLibrarySpans", "scopeLogs")
_FAILED = (2, "2", "STATUS_CODE_ERROR", "ERROR")


@dataclass
class TraceSpan:
    """A span. Its `events` are names and fields, and include the log records that name it."""

    trace: str
    id: str
    parent: str | None
    name: str
    start: float
    attributes: Json
    events: list[tuple[str, Json]] = field(default_factory=list)
    failed: bool = False
    status_message: str = ""


@dataclass(frozen=True)
class Trace:
    """The spans of one run, in the order of their starts."""

    spans: list[TraceSpan]


def span_data(item: Any) -> Any:
    """Return one of the Python SDK's spans as data, or None for anything else."""
    return json.loads(item.to_json()) if hasattr(item, "get_span_context") else None


def is_export(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and isinstance(value[0], dict) and is_export(value[0])
    if not isinstance(value, dict) or value.keys() & {"role", "messages"}:
        return False
    if value.keys() & {*_OTLP, "spans", "spanId", "spanID"} or {"context", "name"} <= value.keys():
        return True
    return is_export(value.get("data") or value.get("trace"))


def traces_in(exports: Iterable[Any]) -> list[Trace]:
    """Return each run: the traces that share a conversation's id, or else one trace."""
    spans: dict[tuple[str, str], TraceSpan] = {}
    try:
        found = [span for export in exports for span in _spans(export)]
    except PARSE_ERRORS as error:
        cause = f"has no {error}" if isinstance(error, KeyError) else "has a misshapen field"
        raise ValueError(f"A span of this trace {cause}.") from None
    for span in sorted(found, key=lambda span: not span.name):  # Log records have no name.
        if (known := spans.setdefault((span.trace, span.id), span)) is not span and not span.name:
            known.events += span.events
    traces: defaultdict[str, list[TraceSpan]] = defaultdict(list)
    for span in sorted(spans.values(), key=lambda span: span.start):
        traces[span.trace].append(span)
    runs: defaultdict[str, list[TraceSpan]] = defaultdict(list)
    for trace, members in traces.items():
        if any(map(_is_gen_ai, members)):
            named = (span.attributes.get("gen_ai.conversation.id") for span in members)
            runs[str(next(filter(None, named), trace))] += members
    if not runs:
        raise ValueError("No span follows OpenTelemetry's GenAI conventions (gen_ai.*).")
    return [Trace(sorted(members, key=lambda span: span.start)) for members in runs.values()]


def _is_gen_ai(span: TraceSpan) -> bool:
    names = (*span.attributes, *(name for name, _ in span.events))
    return any(name.startswith("gen_ai.") for name in names)


def _spans(value: Any) -> Iterator[TraceSpan]:
    if isinstance(value, list):
        for each in value:
            yield from _spans(each)
    elif "spanID" in value:
        yield _jaeger_span(value)
    elif "spanId" in value:
        yield _otlp_span(value)
    elif "context" in value:
        yield _sdk_span(value)
    else:
        yield from map(_log_record, value.get("logRecords") or ())
        keys = value.keys() & {*_OTLP, *_SCOPES, "spans", "data", "trace"}
        if not keys and value.keys() - {"resource", "scope", "schemaUrl", "logRecords"}:
            raise KeyError("spanId")
        for key in sorted(keys):
            yield from _spans(value[key] or [])


def _otlp_span(span: Json) -> TraceSpan:
    status = span.get("status") or {}
    return TraceSpan(
        str(span["traceId"]),
        str(span["spanId"]),
        span.get("parentSpanId") or None,
        str(span.get("name") or "span"),
        int(span.get("startTimeUnixNano") or 0),
        _fields(span.get("attributes")),
        [(str(each["name"]), _fields(each.get("attributes"))) for each in span.get("events") or ()],
        status.get("code") in _FAILED,
        str(status.get("message") or ""),
    )


def _log_record(record: Json) -> TraceSpan:
    fields, body = _fields(record.get("attributes")), _value(record.get("body"))
    name = str(record.get("eventName") or fields.get("event.name"))
    fields |= body if isinstance(body, dict) else {"gen_ai.event.content": body}
    start = int(record.get("timeUnixNano") or record.get("observedTimeUnixNano") or 0)
    trace, span = str(record.get("traceId")), str(record.get("spanId"))
    return TraceSpan(trace, span, None, "", start, {}, [(name, fields)])


def _jaeger_span(span: Json) -> TraceSpan:
    tags = _fields(span.get("tags"))
    logs = [_fields(log.get("fields")) for log in span.get("logs") or ()]
    return TraceSpan(
        str(span["traceID"]),
        str(span["spanID"]),
        next((str(each["spanID"]) for each in span.get("references") or ()), None),
        str(span.get("operationName") or "span"),
        int(span.get("startTime") or 0) * 1000,
        tags,
        [(str(log.get("event")), log) for log in logs],
        tags.get("error") in (True, "true") or tags.get("otel.status_code") in _FAILED,
        str(tags.get("otel.status_description") or ""),
    )


def _sdk_span(span: Json) -> TraceSpan:
    status = span.get("status") or {}
    return TraceSpan(
        str(span["context"]["trace_id"]),
        str(span["context"]["span_id"]),
        span.get("parent_id"),
        str(span["name"] or "span"),
        datetime.fromisoformat(span["start_time"]).timestamp() * 1e9,
        _fields(span.get("attributes")),
        [(str(each["name"]), _fields(each.get("attributes"))) for each in span.get("events") or ()],
        status.get("status_code") in _FAILED,
        str(status.get("description") or ""),
    )


def _fields(pairs: Any) -> Json:
    if isinstance(pairs, dict):
        return dict(pairs)
    return {str(pair["key"]): _value(pair.get("value")) for pair in pairs or ()}


def _value(value: Any) -> Any:
    """Unwrap OTLP's `AnyValue`."""
    if not isinstance(value, dict):
        return value
    if "arrayValue" in value:
        return [_value(each) for each in value["arrayValue"].get("values") or ()]
    if "kvlistValue" in value:
        return _fields(value["kvlistValue"].get("values"))
    return int(value["intValue"]) if "intValue" in value else next(iter(value.values()), None)
