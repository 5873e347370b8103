"""A scripted model refuses the requests that a provider would, and a provider is always asked."""

import anthropic
import httpx
import openai
import pytest

from chaos.transports.http import json_response
from tests.helpdesk import anything, play
from tests.llm.sdk_agents import KEY, provider

ASK = {"role": "user", "content": "Hello"}
FUNCTION = {"name": "f", "arguments": "{}"}
CALLS = {"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": FUNCTION}]}
RESULT = {"role": "tool", "tool_call_id": "c", "content": "1"}
CALL = {"type": "function_call", "call_id": "c", **FUNCTION}
OUTPUT = {"type": "function_call_output", "call_id": "c", "output": "1"}
USE = {"type": "tool_use", "id": "c", "name": "f", "input": {}}
ANSWER = {"type": "tool_result", "tool_use_id": "c", "content": "1"}
TEXT = {"type": "text", "text": "Here."}


def chat(*history, **fields):
    return "chat/completions", {"messages": [ASK, *history], **fields}


def responses(*history, **fields):
    return "responses", {"input": [ASK, *history], **fields}


def messages(*history, **fields):
    return "messages", {"messages": [ASK, *history], "max_tokens": 9, **fields}


def said(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


REFUSED = [
    (chat(CALLS, ASK), "did not have response messages: c"),
    (chat(CALLS, ASK, RESULT), "did not have response messages: c"),
    (chat(RESULT), "must be a response to a"),
    (chat(CALLS, {**RESULT, "tool_call_id": "d"}), "'d' not found"),
    (chat(CALLS, {**RESULT, "content": {"a": 1}}), "Invalid type for 'messages[2].content'"),
    (chat({"role": "assistant", "content": None}), "expected a string, got null"),
    (chat({"role": "model", "content": "Hi"}), "Invalid value: 'model'"),
    (chat(messages=[]), "empty array"),
    (chat(messages="Hello"), "messages must be a list"),
    (chat(tools=[{"type": "function", "function": {"name": "a.b"}}]), "does not match pattern"),
    (chat(tools=[{"type": "function", "name": "f"}]), "'tools[0].function'"),
    (chat(tool_choice="auto"), "only allowed when 'tools'"),
    (chat(stream_options={"include_usage": True}), "only allowed when 'stream'"),
    (responses(CALL, ASK), "No tool output found for function call c"),
    (responses(OUTPUT), "No tool call found for function call output with call_id c"),
    (responses(CALL, {**OUTPUT, "output": 1}), "Invalid type for 'input[2].output'"),
    (responses(RESULT), "Invalid value: 'tool'"),
    (responses(CALLS), "Unknown parameter: 'input[1].tool_calls'"),
    (responses(tools=[{"type": "function", "function": {"name": "f"}}]), "'tools[0].name'"),
    (responses(previous_response_id="r", conversation="c"), "Mutually exclusive"),
    (messages(said(USE), ASK), "without `tool_result` blocks immediately after: c"),
    (messages(said(USE), user(TEXT, ANSWER)), "without `tool_result` blocks immediately after: c"),
    (messages(said(TEXT), user(ANSWER)), "unexpected `tool_use_id`"),
    (messages(said(USE), user(ANSWER, ANSWER)), "single result"),
    (messages(said(USE, USE), user(ANSWER)), "ids must be unique"),
    (messages(said({**USE, "input": "{}"}), user(ANSWER)), "valid dictionary"),
    (messages(said(), ASK), "non-empty content"),
    (messages(said({**TEXT, "text": ""}), ASK), "must be non-empty"),
    (messages(RESULT), 'Unexpected role "tool"'),
    (messages(tools=[{"name": "f"}, {"name": "f"}]), "names must be unique"),
]
TAKEN = [
    chat(CALLS, RESULT, ASK),
    chat(CALLS, RESULT, CALLS, RESULT),
    chat({"role": "assistant", "content": "Hi", "tool_calls": []}, ASK),
    chat(tools=[{"function": {"name": "f"}}, {"type": "custom", "custom": {"name": "g"}}]),
    responses(CALL, ASK, OUTPUT),
    responses({"type": "item_reference", "id": "fc_1"}, OUTPUT),
    responses(CALL, {"id": "fco_1"}),
    responses({"type": "tool_search_call", "call_id": "c", "arguments": {}}, OUTPUT),
    responses({"type": "function_call_output", "name": "f", "output": "1"}),
    responses(OUTPUT, previous_response_id="resp_of_yesterday"),
    responses(OUTPUT, conversation={"id": "conv_1"}),
    messages(said(USE), user(ANSWER, TEXT), said(USE), user(ANSWER), ASK),
    messages(
        said(TEXT),
        said(USE, {**USE, "id": "d"}),
        user(ANSWER),
        user({**ANSWER, "tool_use_id": "d"}),
    ),
    messages(said({**USE, "type": "server_tool_use"}), ASK),
    messages({"role": "system", "content": "Be brief."}, said()),
]


def post_all(requests, model):
    def agent(env):
        with httpx.Client(base_url=env.model_url, trust_env=False) as http:
            got = [http.post(path, json={"model": "m", **body}) for path, body in requests]
        return [(each.status_code, each.json()) for each in got]

    return play(agent, model=model, scenario=anything()).answer


def test_a_scripted_model_refuses_what_a_provider_would():
    answers = post_all([request for request, _ in REFUSED], lambda chat: "Hi")

    for (status, body), (request, reason) in zip(answers, REFUSED, strict=True):
        assert status == 400, request
        assert body["error"]["type"] == "invalid_request_error"
        assert reason in body["error"]["message"]


def test_a_scripted_model_takes_what_a_provider_would():
    answers = post_all(TAKEN, lambda chat: "Hi")

    assert [body for status, body in answers if status != 200] == []


def test_a_provider_is_asked_whatever_we_think_of_the_request():
    requests = [request for request, _ in REFUSED] + [chat({"no": "role"}), chat(tools=7)]

    with provider(lambda http: json_response(200, {})) as (url, seen):
        answers = post_all(requests, url)

    assert ({status for status, _ in answers}, len(seen)) == ({200}, len(requests))


def test_the_sdks_read_a_refusal():
    def agent(env):
        options = {"base_url": env.model_url, "api_key": KEY}
        with pytest.raises(openai.BadRequestError) as one:
            openai.OpenAI(**options).chat.completions.create(model="m", messages=[])
        with pytest.raises(anthropic.BadRequestError) as other:
            anthropic.Anthropic(**options).messages.create(model="m", messages=[], max_tokens=9)
        return [one.value.param, one.value.code, other.value.body["type"]]

    trial = play(agent, model=lambda chat: "Hi", scenario=anything())

    assert trial.answer == ["messages", "empty_array", "error"]
