"""What a fault leaves of a provider's response, and what is read from it. The replies are canned."""

import copy
import json

import httpx
import pytest

import faults
from chaos.llm.request import ModelRequest, read_answer, wire_for
from chaos.transports.http import HttpRequest, HttpResponse, json_response
from tests.helpdesk import anything, play
from tests.llm.sdk_agents import HELLO, provider

SIGNED = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
FUNCTION = {"name": "hours", "arguments": '{"day": 1}'}
CHAT_CALL = {"id": "a", "type": "function", "function": FUNCTION, **SIGNED}
CHAT = {
    "id": "chatcmpl-1",
    "system_fingerprint": "fp",
    "choices": [
        {
            "index": 0,
            "finish_reason": "stop",
            "message": {"content": None, "reasoning_content": "Hm.", "tool_calls": [CHAT_CALL]},
        },
        {"index": 1, "finish_reason": "length", "message": {"content": "Another"}},
    ],
}
CALL = {"type": "function_call", "id": "fc_1", "call_id": "a", "namespace": "desk", **FUNCTION}
SEARCH = {"type": "web_search_call", "id": "ws_1"}
RESPONSE = {"id": "resp_1", "status": "completed", "service_tier": "flex", "output": [SEARCH, CALL]}
USE = {"type": "tool_use", "id": "a", "name": "hours", "input": {}, "caller": {"type": "direct"}}
CITED = {"type": "text", "text": "Open.", "citations": [{"cited_text": "9 to 5"}]}
MESSAGE = {"id": "msg_1", "stop_reason": "pause_turn", "container": {}, "content": [CITED, USE]}


def body_for(path, **fields):
    return {"model": "m", "input" if path == "responses" else "messages": HELLO, **fields}


def faulted(path, response, fault, **fields):
    """Return the response that the agent gets under a fault."""
    got = []

    def agent(env):
        url = f"{env.model_url}/{path}"
        got.append(httpx.post(url, json=body_for(path, **fields), trust_env=False))

    with provider(lambda _: response) as (url, _):
        play(agent, fault, model=url, scenario=anything())
    return got[-1]


def streamed(*events):
    blocks = [each if isinstance(each, str) else f"data: {json.dumps(each)}" for each in events]
    body = "".join(f"{block}\n\n" for block in blocks).encode()
    return HttpResponse(200, {"Content-Type": "text/event-stream"}, body)


def events_of(response):
    lines = response.text.splitlines()
    return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]


def request_for(path, **fields):
    http = HttpRequest("POST", f"/{path}", {}, json.dumps(body_for(path, **fields)).encode())
    return ModelRequest.parse(wire_for("POST", http.target), http)


def delta(finish=None, **fields):
    return {"id": "c", "choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


@pytest.mark.parametrize(
    ("path", "whole", "call"),
    [
        (
            "chat/completions",
            CHAT,
            lambda r: r["choices"][0]["message"]["tool_calls"][0]["function"],
        ),
        ("responses", RESPONSE, lambda r: r["output"][1]),
        ("messages", MESSAGE, lambda r: r["content"][1]),
    ],
    ids=["chat", "responses", "messages"],
)
def test_a_fault_changes_one_field_and_keeps_the_headers(path, whole, call):
    response = json_response(200, whole)
    response.headers["X-Request-Id"] = "req_1"
    expected = copy.deepcopy(whole)
    call(expected)["name"] = "hours_v2"

    got = faulted(path, response, faults.UnknownTool())

    assert (got.json(), got.headers["x-request-id"]) == (expected, "req_1")


def test_a_duplicate_keeps_the_namespace_and_has_ids_of_its_own():
    got = faulted("responses", json_response(200, RESPONSE), faults.DuplicateToolCall())

    *before, again = got.json()["output"]
    assert before == RESPONSE["output"]
    assert {key for key in CALL if again[key] != CALL[key]} == {"id", "call_id"}


UNDER_ONE_INDEX = [
    delta(role="assistant", reasoning_content="Hm."),
    delta(tool_calls=[{**CHAT_CALL, "index": 0, "function": {"name": "hours", "arguments": "{"}}]),
    delta(tool_calls=[{"index": 0, "function": {"arguments": '"day": 1}'}}]),
    delta("stop", tool_calls=[{"index": 0, "id": "b", "function": FUNCTION}]),
]


def test_calls_under_one_index_are_told_apart_by_their_ids():
    answer = read_answer(request_for("chat/completions"), streamed(*UNDER_ONE_INDEX))

    assert [(call.id, call.args) for call in answer.reply.calls] == [
        ("a", {"day": 1}),
        ("b", {"day": 1}),
    ]


def test_a_chat_stream_keeps_its_reasoning_signatures_and_comments():
    stream = streamed(": working", *UNDER_ONE_INDEX, "data: [DONE]")

    got = faulted("chat/completions", stream, faults.UnknownTool(), stream=True)

    answer = read_answer(request_for("chat/completions"), HttpResponse(200, {}, got.content))
    (choice,) = answer.response["choices"]
    assert choice["message"]["tool_calls"][0] == {
        **CHAT_CALL,
        "function": {**FUNCTION, "name": "hours_v2"},
    }
    assert ([call.id for call in answer.reply.calls], choice["finish_reason"]) == (
        ["a", "b"],
        "stop",
    )
    assert (got.text.startswith(": working"), events_of(got)[0]) == (True, UNDER_ONE_INDEX[0])


def test_a_messages_stream_keeps_every_event_that_is_not_about_the_call():
    cited = {"type": "citations_delta", "citation": {"cited_text": "9 to 5"}}
    before = [
        {"type": "message_start", "message": {"id": "msg_1", "content": []}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "A"}},
        {"type": "ping"},
        {"type": "content_block_delta", "index": 0, "delta": cited},
        {"type": "content_block_stop", "index": 0},
    ]
    call = [
        {"type": "content_block_start", "index": 1, "content_block": USE},
        {"type": "content_block_stop", "index": 1},
    ]
    after = [
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
        {"type": "message_stop"},
    ]

    got = faulted("messages", streamed(*before, *call, *after), faults.UnknownTool(), stream=True)

    events = events_of(got)
    assert (events[:5], events[-2:]) == (before, after)
    assert events[5]["content_block"] == {**USE, "name": "hours_v2"}


def test_a_responses_stream_keeps_the_events_of_other_items():
    search = [
        {"type": "response.output_item.added", "output_index": 0, "item": SEARCH},
        {"type": "response.web_search_call.searching", "output_index": 0},
        {"type": "response.output_item.done", "output_index": 0, "item": SEARCH},
    ]
    stream = streamed(
        *search,
        {"type": "response.output_item.done", "output_index": 1, "item": CALL},
        {"type": "response.completed", "response": RESPONSE},
    )

    events = events_of(faulted("responses", stream, faults.FalseDone(text="Done"), stream=True))

    kept, said = events[-1]["response"]["output"]
    assert (events[:3], kept, said["content"][0]["text"]) == (search, SEARCH, "Done")
    assert events[-2]["item"] == said
    assert "function_call" not in json.dumps(events)


FAILED = {
    "status": "failed",
    "output": [],
    "error": {"code": "rate_limit_exceeded", "message": "No"},
}
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "No"}}
STARTED = {"type": "message_start", "message": {"content": []}}


@pytest.mark.parametrize(
    ("path", "response", "status"),
    [
        ("chat/completions", json_response(200, {"error": {"code": 503, "message": "No"}}), 503),
        ("chat/completions", streamed(delta(content="A"), {"error": {"status_code": 400}}), 400),
        ("chat/completions", streamed(delta("error"), "data: [DONE]"), 500),
        ("chat/completions", streamed(delta(content="A")), 502),
        ("chat/completions", streamed(), 502),
        ("chat/completions", streamed(delta(content="A"), "data: [DONE]"), None),
        ("chat/completions", streamed(delta("stop", content="data: [DONE]")), None),
        ("responses", json_response(200, FAILED), 429),
        ("responses", streamed({"type": "response.failed", "response": FAILED}), 429),
        ("responses", streamed({"type": "error", "code": "server_error", "message": "No"}), 500),
        ("responses", streamed({"type": "response.created", "response": {"output": []}}), 502),
        ("responses", streamed({"type": "response.incomplete", "response": RESPONSE}), None),
        ("messages", json_response(200, OVERLOADED), 529),
        ("messages", streamed(STARTED, OVERLOADED), 529),
        ("messages", streamed(STARTED), 502),
        ("messages", streamed(STARTED, {"type": "message_stop"}), None),
    ],
)
def test_an_error_after_the_200_is_a_failure(path, response, status):
    answer = read_answer(request_for(path, stream=True), response)

    assert (answer.failure and answer.failure.status, answer.reply is None) == (
        status,
        bool(status),
    )


def test_tools_are_found_and_hidden_wherever_they_are_listed():
    def tools(*names):
        return [{"type": "function", "name": name} for name in names]

    request = request_for(
        "responses",
        tools=[{"type": "namespace", "name": "desk", "tools": tools("a", "x")}, *tools("x")],
        tool_choice={"type": "function", "name": "x"},
        input=[
            {"type": "additional_tools", "role": "developer", "tools": tools("b", "x")},
            {"type": "tool_search_output", "tools": tools("c")},
        ],
    )

    hidden = request.without_tools(lambda name: name == "x")

    assert set(request.conversation.tools) == {"a", "b", "c", "x"}
    assert (set(hidden.conversation.tools), "tool_choice" in hidden.body) == (
        {"a", "b", "c"},
        False,
    )


@pytest.mark.parametrize(
    "target",
    [
        "/openai/deployments/{}/chat/completions?api-version=1",
        "/v1/projects/p/locations/l/publishers/anthropic/models/{}:streamRawPredict",
    ],
)
def test_a_model_that_the_path_names_is_read_and_replaced(target):
    old = target.format("old")
    http = HttpRequest("POST", old, {}, b'{"messages": []}', f"https://provider.test{old}")
    request = ModelRequest.parse(wire_for("POST", old), http)

    new = request.with_model("new")

    assert (request.conversation.model, new.conversation.model) == ("old", "new")
    assert new.http.url == f"https://provider.test{target.format('new')}"
