"""The wire formats' readers on arbitrary and damaged input."""

import gzip
import io
import json
from contextlib import suppress
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from chaos import ToolError
from chaos.llm.call_cost import cost_of_turn
from chaos.llm.request import WIRES, ModelRequest, read_answer, write_reply
from chaos.report.serialization import from_json, to_json
from chaos.sandbox.inside.request_body import read_body
from chaos.transports.http import HttpRequest, HttpResponse
from chaos.transports.http_bodies import BodyReader
from chaos.types import Reply, ToolUse, Usage
from tests.audit import transcripts
from tests.damage import SEEDED, damaged, misshapen
from tests.fuzz.conftest import draws_depend_on_the_seed_alone  # noqa: F401

FORMS = {
    "chat": transcripts.chat,
    "responses": transcripts.responses,
    "messages": transcripts.blocks,
}
REPLY = Reply("Café ☕", (ToolUse("book", '{"seats": 1}', "c1"),))
wires = st.sampled_from(WIRES)
sse_wires = st.sampled_from([wire for wire in WIRES if not hasattr(wire, "stream_endpoint")])


def body_for(wire, stream):
    tool = {"name": "book", "parameters": {"type": "object"}}
    if wire.name not in FORMS:
        spec = {"toolSpec": {"name": "book", "inputSchema": {"json": {"type": "object"}}}}
        tools = {
            "gemini": {"tools": [{"functionDeclarations": [tool]}]},
            "converse": {"toolConfig": {"tools": [spec]}},
        }
        return {wire.history: [wire.text_item("user", "Book it.")], **tools[wire.name]}
    return {
        "model": "m",
        wire.history: transcripts.written(transcripts.RUN[:1], FORMS[wire.name]),
        "tools": [{"type": "function", "function": tool} if wire.name == "chat" else tool],
        "stream": stream,
        "stream_options": {"include_usage": True},
    }


def target_for(wire, stream):
    if wire.name == "gemini":
        return "/models/m:streamGenerateContent?alt=sse" if stream else "/models/m:generateContent"
    if hasattr(wire, "stream_endpoint"):
        return f"/model/anthropic.claude{wire.stream_endpoint if stream else wire.endpoint}"
    return wire.endpoint


def parse(wire, stream, body):
    return ModelRequest.parse(wire, HttpRequest("POST", target_for(wire, stream), {}, body))


def exchange(wire, stream, reply=REPLY):
    request = parse(wire, stream, json.dumps(body_for(wire, stream)).encode())
    return request, write_reply(request, reply, Usage(7, 3), "id", 0).body


def as_sent(wire, reply):
    """Gemini's calls have no ids."""
    calls = tuple(replace(call, id="") for call in reply.calls)
    return replace(reply, calls=calls) if wire.name == "gemini" else reply


def read(request, body):
    answer = read_answer(request, HttpResponse(200, {}, body))
    return replace(answer, usage=cost_of_turn(request, answer, None).usage)


@SEEDED
@given(wires, st.booleans(), st.data())
def test_a_request_is_refused_or_can_be_answered(wire, stream, data):
    whole = body_for(wire, stream)
    body = data.draw(
        misshapen(whole).map(json.dumps).map(str.encode) | damaged(json.dumps(whole).encode())
    )

    with suppress(ToolError):
        request = parse(wire, stream, body)
        assert request.refusal() is None or request.refusal().status == 400
        response = write_reply(request, REPLY, request.estimate(REPLY), request.key, 0)
        assert read_answer(request, response).reply == as_sent(wire, REPLY)


@SEEDED
@given(wires, st.booleans(), st.data())
def test_any_reply_is_counted_and_what_is_read_of_it_can_be_stored_and_rewritten(
    wire, stream, data
):
    request, whole = exchange(wire, stream)
    if stream and hasattr(wire, "stream_endpoint"):
        reshaped = st.nothing()  # Binary frames, which are only damaged here.
    elif stream:
        events = misshapen(wire.decode(whole)).filter(lambda each: isinstance(each, list))
        reshaped = events.map(lambda each: "".join(f"data: {json.dumps(e)}\n\n" for e in each))
    else:
        reshaped = misshapen(json.loads(whole)).map(json.dumps)

    answer = read(request, data.draw(reshaped.map(str.encode) | damaged(whole)))

    assert answer.usage.total > 0
    if answer.reply:
        assert from_json(to_json(answer.reply), Reply, "reply") == answer.reply
        changed = replace(answer.reply, text="Changed")
        again = write_reply(request, changed, answer.usage, "id", 0, answer)
        assert read_answer(request, again).reply.text == "Changed"


@SEEDED
@given(sse_wires, st.text(), st.sampled_from([b"\n", b"\r\n", b"\r"]), st.booleans(), st.data())
def test_a_stream_cut_into_chunks_anywhere_reads_the_same(wire, text, newline, packed, data):
    reply = replace(REPLY, text=text)
    request, stream = exchange(wire, True, reply)
    sent = stream.replace(b"\r\n", b"\n").replace(b"\n", newline).replace(b"\\u2615", "☕".encode())
    sent = gzip.compress(sent, mtime=0) if packed else sent
    cuts = sorted(data.draw(st.sets(st.integers(1, len(sent) - 1))))
    chunks = [sent[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    framed = b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in (*chunks, b""))

    taken = BodyReader({"content-encoding": "gzip" * packed}, 2**20, "It").whole(chunks)

    assert read_body({"Transfer-Encoding": "chunked"}, io.BytesIO(framed), 2**20) == sent
    assert (read(request, taken).reply, read(request, taken).usage) == (
        as_sent(wire, reply),
        Usage(7, 3),
    )
