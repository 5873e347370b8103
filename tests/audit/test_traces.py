"""OpenTelemetry traces, in each generation of the GenAI conventions and each kind of export."""

import json

import pytest

import chaos
from chaos.cli.main import main
from tests.audit.test_formats import COUNTS, SEATS, counts, gemini, history
from tests.audit.transcripts import FULL, TASK


def exchanges(ids):
    """Yield what the model is sent and what it answers, as Chat Completions messages."""
    sent = [TASK]
    for n, seats in enumerate(SEATS):
        function = {"name": "book", "arguments": json.dumps({"seats": seats})}
        reply = {"role": "assistant", "tool_calls": [{"id": ids(n), "function": function}]}
        yield sent, reply
        result = {"role": "tool", "tool_call_id": ids(n), "content": FULL if seats > 1 else "ok"}
        sent = [*sent, reply, result]
    yield sent, {"role": "assistant", "content": "Done."}


def structured(sent, reply):
    def convert(message):
        part = {"type": "text", "content": message.get("content")}
        if message["role"] == "tool":
            part = {"type": "tool_call_response", "id": message["tool_call_id"]}
            part["response"] = message["content"]
        for call in message.get("tool_calls", ()):
            part = {"type": "tool_call", "id": call["id"], **call["function"]}
        return {"role": message["role"], "parts": [part]}

    sides = {"gen_ai.input.messages": sent, "gen_ai.output.messages": [reply]}
    return {key: json.dumps([*map(convert, side)]) for key, side in sides.items()}, []


def events(sent, reply):
    def fields(message):
        calls = json.dumps(message.get("tool_calls"))
        own = {"content": message.get("content"), "id": message.get("tool_call_id")}
        return {**own, "tool_calls": calls}

    history = [(f"gen_ai.{message['role']}.message", fields(message)) for message in sent]
    return {}, [*history, ("gen_ai.choice", {"message": json.dumps(reply)})]


def whole(sent, reply):
    prompt = ("gen_ai.content.prompt", {"gen_ai.prompt": json.dumps(sent)})
    return {}, [prompt, ("gen_ai.content.completion", {"gen_ai.completion": json.dumps([reply])})]


def indexed(sent, reply):
    fields = {}
    for side, messages in (("prompt", sent), ("completion", [reply])):
        for n, message in enumerate(messages):
            flat = {key: value for key, value in message.items() if key != "tool_calls"}
            for call in message.get("tool_calls", ()):
                named = {"id": call["id"], **call["function"]}
                flat |= {f"tool_calls.0.{key}": value for key, value in named.items()}
            fields |= {f"gen_ai.{side}.{n}.{key}": value for key, value in flat.items()}
    return fields, []


def pairs(fields):
    return [{"key": k, "value": {"stringValue": v}} for k, v in fields.items() if v is not None]


def span(time, fields, happened=(), **more):
    return {
        **{"traceId": "t", "spanId": str(time), "name": "s", "startTimeUnixNano": str(time)},
        "attributes": pairs(fields),
        "events": [{"name": name, "attributes": pairs(each)} for name, each in happened],
        **more,
    }


def tool_span(time, call_id, seats=None, **more):
    fields = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "book"}
    fields["gen_ai.tool.call.arguments"] = json.dumps({"seats": seats}) if seats else None
    return span(time, {**fields, "gen_ai.tool.call.id": call_id}, **more)


def otlp(spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans[::-1]}]}]}


def model_spans(generation=structured, ids=str):
    return [span(10 * n + 2, *generation(*each)) for n, each in enumerate(exchanges(ids))]


@pytest.mark.parametrize("ids", [str, lambda n: "same", lambda n: None], ids=["new", "one", "no"])
@pytest.mark.parametrize("generation", [structured, events, whole, indexed])
def test_each_call_counts_once_however_often_it_is_recorded(generation, ids):
    spans = model_spans(generation, ids)
    tools = [tool_span(10 * n + 3, ids(n)) for n in range(4)]
    inner = [{**s, "spanId": f"in{s['spanId']}", "parentSpanId": s["spanId"]} for s in spans]

    for trace in (spans, spans[-1:], spans + tools, spans + inner + tools):
        assert counts(otlp(trace)) == COUNTS
    assert [f.steps for f in chaos.audit(otlp(spans)).findings] == [(1, 2, 3)]


def test_tool_spans_are_enough():
    spans = [tool_span(n, None, s, status={"code": 2 * (s > 1)}) for n, s in enumerate(SEATS)]

    assert counts(otlp(spans)) == COUNTS
    assert chaos.audit(otlp([tool_span(n, None) for n in range(3)])).findings == []


def test_adks_request_and_response_are_read():
    *sent, reply, _ = history(gemini)
    fields = {
        "gen_ai.system": "gcp.vertex.agent",
        "gcp.vertex.agent.llm_request": json.dumps({"contents": sent}),
        "gcp.vertex.agent.llm_response": json.dumps({"content": reply}),
    }

    assert counts(otlp([span(1, fields)])) == COUNTS


def test_the_traces_of_one_conversation_are_one_run():
    spans = [{**each, "traceId": each["spanId"]} for each in model_spans()]
    with pytest.raises(ValueError, match="There are 5 runs"):
        chaos.audit(otlp(spans))
    for each in spans:
        each["attributes"] += pairs({"gen_ai.conversation.id": "c"})

    assert counts(otlp(spans)) == COUNTS


def test_jaegers_and_tempos_exports_are_read():
    def jaeger(each):
        tags = [{"key": a["key"], "value": a["value"]["stringValue"]} for a in each["attributes"]]
        return {"traceID": "t", "spanID": each["spanId"], "startTime": each["spanId"], "tags": tags}

    assert counts({"data": [{"spans": [*map(jaeger, model_spans())]}]}) == COUNTS
    assert (
        counts({"batches": [{"instrumentationLibrarySpans": [{"spans": model_spans()}]}]}) == COUNTS
    )


def test_a_collectors_file_joins_spans_and_logs_by_trace(tmp_path, capsys):
    spans = model_spans(events)
    records = [
        {"traceId": "t", "spanId": each["spanId"], "eventName": event["name"]}
        | {"body": {"kvlistValue": {"values": event["attributes"]}}}
        for each in spans
        for event in each.pop("events")
    ]
    others = [tool_span(90, "x", 1, traceId="u"), span(91, {"url.path": "/"}, traceId="v")]
    logs = {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}
    lines = [otlp(spans[:2]), logs, otlp(spans[2:] + others)]
    (tmp_path / "out").write_text("\n".join(map(json.dumps, lines)))

    assert main(["audit", str(tmp_path / "out")]) == 0
    assert "2 runs: 5 tool calls, 3 errors, 2 repeated" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("spans", "words"),
    [
        ([span(1, {"url.path": "/"})], "No span follows"),
        ([span(1, {"gen_ai.operation.name": "chat"})], "records no messages"),
        ([span(1, {"gen_ai.input.messages": '[{"role": "us'})], "cut short"),
        ([tool_span(n, None, status={"code": 2}) for n in (1, 2)], "lacks the arguments"),
        ([{"spanId": "1"}], "has no 'traceId'"),
    ],
)
def test_a_trace_that_cannot_be_counted_is_refused(spans, words):
    with pytest.raises(ValueError, match=words):
        chaos.audit(otlp(spans))


@pytest.mark.slow
def test_the_sdks_spans_of_a_real_agent_are_read():
    pytest.importorskip("pydantic_ai")
    pytest.importorskip("opentelemetry.sdk")
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    from tests.audit.pydantic_run import booking_run

    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    booking_run(tracer_provider=provider)

    assert counts(exporter.get_finished_spans()) == COUNTS

    exporter.clear()
    booking_run(tracer_provider=provider, include_content=False)
    with pytest.raises(ValueError, match="lacks the arguments"):
        chaos.audit(exporter.get_finished_spans())
