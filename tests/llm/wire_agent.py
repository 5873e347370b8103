"""An agent's side of a conversation in each wire format, as plain JSON, with a scripted model."""

import copy
import json

import pytest

from chaos.llm.request import ModelRequest, read_answer, wire_for
from chaos.llm.sources import ScriptedModel
from chaos.transports.http import HttpRequest

TARGETS = {
    "chat": "/v1/chat/completions",
    "responses": "/v1/responses",
    "messages": "/v1/messages",
    "converse": "/model/anthropic.claude/converse",
    "gemini": "/v1beta/models/gemini-3-pro:generateContent",
    "gemini without ids": "/v1beta/models/gemini-2.5-pro:generateContent",
}
EVERY_WIRE = pytest.mark.parametrize("api", TARGETS)
TOOLS = ("bash", "write", "read")


def request_for(api, items, **more):
    functions = [{"name": name} for name in TOOLS]
    body = {
        "chat": {"messages": items, "tools": [{"function": f} for f in functions]},
        "responses": {"input": items, "tools": [{"type": "function", **f} for f in functions]},
        "messages": {"messages": items, "tools": functions},
        "converse": {
            "messages": items,
            "toolConfig": {"tools": [{"toolSpec": f} for f in functions]},
        },
        "gemini": {"contents": items, "tools": [{"functionDeclarations": functions}]},
    }[api.split()[0]]
    http = HttpRequest("POST", TARGETS[api], {}, json.dumps(body | more).encode())
    return ModelRequest.parse(wire_for("POST", TARGETS[api]), http)


def user(api, text):
    return wire_for("POST", TARGETS[api]).text_item("user", text)


def answer_to(request, *parts):
    """Have the scripted model, which runs the provider's checks, answer with these parts."""
    answer = read_answer(request, ScriptedModel(lambda _: list(parts), 0, lambda: 0)(request))
    assert answer.failure is None
    return answer


def after(api, answer, result=lambda call: f"ran {call.name}"):
    """Return what an agent adds to its history: the reply, and the result of each call."""
    body, calls = copy.deepcopy(json.loads(answer.http.body)), answer.reply.calls
    if api == "chat":
        results = [{"role": "tool", "tool_call_id": c.id, "content": result(c)} for c in calls]
        return [body["choices"][0]["message"], *results]
    if api == "responses":
        kind = "function_call_output"
        return body["output"] + [
            {"type": kind, "call_id": c.id, "output": result(c)} for c in calls
        ]
    if api == "messages":
        said, key = {"role": "assistant", "content": body["content"]}, "content"
        parts = [{"type": "tool_result", "tool_use_id": c.id, "content": result(c)} for c in calls]
    elif api == "converse":
        said, key = body["output"]["message"], "content"
        parts = [{"toolResult": {"toolUseId": c.id, key: [{"text": result(c)}]}} for c in calls]
    else:
        said, key = body["candidates"][0]["content"], "parts"
        named = [({"name": c.name} | ({"id": c.id} if c.id else {}), result(c)) for c in calls]
        parts = [{"functionResponse": {**n, "response": {"output": text}}} for n, text in named]
    return [said, {"role": "user", key: parts}] if calls else [said]
