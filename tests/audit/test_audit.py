import pytest
from anthropic.types import ToolUseBlock
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types.chat import ChatCompletionMessage
from openai.types.responses import ResponseFunctionToolCall

import chaos
from chaos.core.values import leaves
from tests.audit.transcripts import FULL, TASK, blocks, chat, legacy, responses, written

FORMS = [chat, legacy, responses, blocks]


def counts(messages, **options):
    audit = chaos.audit(messages, **options)
    return audit.tool_calls, audit.errors, audit.repeated_errors


def found(messages):
    return [(finding.name, finding.steps) for finding in chaos.audit(messages).findings]


@pytest.mark.parametrize("form", FORMS)
def test_every_format_gives_the_same_audit(form):
    messages = written(form=form)

    assert counts(messages) == counts({"messages": messages}) == (5, 4, 2)
    assert found(messages) == [("loop", (2, 3, 4))]


def test_sdk_objects_read_as_their_dicts():
    openai = [ChatCompletionMessage(**m) if "tool_calls" in m else m for m in written()]
    items = [ResponseFunctionToolCall(**m) if "name" in m else m for m in written(form=responses)]
    anthropic = [
        {**m, "content": [ToolUseBlock(**m["content"][0])]} if m["role"] == "assistant" else m
        for m in written(form=blocks)
    ]

    assert counts(openai) == counts(items) == counts(anthropic) == (5, 4, 2)


def test_a_flag_always_makes_an_error_and_the_rule_for_text_can_be_changed():
    messages = [*written([("a", {}, FULL), ("b", {}, '{"ok": false}'), ("b", {}, '{"ok": false}')])]
    messages += blocks("c", {}, "It broke.", is_error=True)

    assert counts(messages) == (4, 4, 1)
    assert counts(messages, is_error='"ok": false') == (4, 3, 1)
    assert counts(messages, is_error=lambda text: False) == (4, 1, 0)
    with pytest.raises(TypeError, match="is_error must be a function of"):
        chaos.audit(messages, is_error=True)


def test_results_find_their_calls_out_of_order_and_past_an_unanswered_one():
    def asks(**tools):
        calls = [{"id": id, "function": {"name": n, "arguments": "{"}} for id, n in tools.items()]
        return {"role": "assistant", "tool_calls": calls}

    def answers(id, text):
        return {"role": "tool", "tool_call_id": id, "content": text}

    messages = [answers("trimmed", FULL), asks(x="unanswered"), asks(x="a", y="b")]
    messages += [answers("y", "fine"), answers("x", FULL), asks(y="a"), answers("y", FULL)]

    assert counts(messages) == (4, 3, 1)


def test_a_providers_own_tools_count():
    use = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "a"}}
    failure = {"type": "web_search_tool_result_error", "error_code": "unavailable"}
    result = {"type": "web_search_tool_result", "tool_use_id": "s", "content": failure}
    hosted = {"type": "mcp_call", "id": "m", "name": "get", "arguments": "{}", "error": "Refused"}

    assert counts([{"role": "assistant", "content": [use, result]}, hosted]) == (2, 2, 0)


POLL = ("get_job", {}, '{"state": "running"}')
SAME = ("get_job", {}, "[]")


def pay(key, result):
    return ("pay", {"cents": 5, "idempotencyKey": key}, result)


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([POLL] * 3, [("loop", (1, 2, 3))]),
        ([*[POLL] * 5, ("get_job", {}, "done")], []),
        ([SAME, ("wait", {}, "")] * 3, []),
        ([("set_mode", {"on": on}, "ok") for on in (1, 0, 1, 0)], [("oscillation", (1, 2, 3, 4))]),
        ([("get_mode", {"on": on}, "ok") for on in (1, 0, 1, 0)], []),
        ([pay("a", "Error: timed out"), pay("b", "ok")], [("fresh_idempotency_key", (1, 2))]),
        ([pay("a", "Error: card declined"), pay("b", "ok")], []),
        ([("cancel", {"flight": "HAT018"}, "ok")], [("unsupported_identifier", (1,))]),
        ([("list", {}, '"next:\\nHAT018"'), ("cancel", {"flight": "HAT018"}, "ok")], []),
        ([("fly", {}, "Error: unknown tool fly")], [("unknown_tool", (1,))]),
        ([("fly", {}, "Error: flight not found")], []),
        ([SAME, ("read", {}, "word " * 20_000), SAME], [("context_growth", (2,))]),
    ],
    ids=range(12),
)
def test_a_transcript_has_the_findings_of_a_trial(calls, expected):
    assert found(written(calls)) == expected


def test_looking_again_when_the_user_asks_is_no_loop():
    assert found(written([SAME]) * 3) == []


def test_a_requests_system_prompt_and_tools_are_used():
    messages = [*written([("fly", {}, "Error")]), {"role": "assistant", "content": "See REF-991."}]
    request = {"messages": messages, "system": "Cite REF-991.", "tools": [{"name": "book"}]}

    assert found(messages) == [("unsupported_answer", (2,))]
    assert found(request) == [("unknown_tool", (1,))]


@pytest.mark.parametrize(
    ("messages", "words"),
    [
        ("log.json", "must be a list of messages"),
        ({"turns": []}, "Found the keys .'turns'"),
        ([], "no messages"),
        ([written()], "Message 1 is a whole run"),
        ([TASK, "hello"], "Message 2 must be an object"),
        ([{"type": "event", "content": ""}], "Message 1 has no role"),
        ([{"role": "model", "parts": [{"toolCall": {"args": {}}}]}], "another format, 'toolCall'"),
        ([{"role": "assistant", "parts": [{"type": "tool-book"}]}], "another format, 'tool-book'"),
        ([{"role": "assistant", "content": [{"type": "tool-call"}]}], "another format"),
        ([{"role": "assistant", "toolInvocations": [{"toolName": "a"}]}], "'toolInvocations'"),
        ([{"role": "assistant", "content": [{"toolUse": {}}]}], "Message 1 has no 'name'"),
        ([{"role": "assistant", "tool_calls": [{"id": "a"}]}], "no function name"),
        ([{"role": "assistant", "tool_calls": [{"name": "a", "with": {}}]}], "but no arguments"),
        ([*written(), {"role": "tool", "output": FULL}], "under 'output'"),
        ([*written(), {"role": "tool", "tool_call_ids": ["a", "b"]}], "for several calls"),
        ({"messages": [TASK], "later": written()}, "calls under 'later' that the messages lack"),
        ({"history": [TASK], "trajectory": [{"action": "ls"}]}, "no calls in the messages"),
        ({"simulations": [{"messages": written()}] * 2}, "There are 2 runs"),
        ([{"role": "assistant", "tool": "book"}], "another format, 'tool'"),
        ([{"parts": [{"part_kind": "tool-call"}]}], "another format, 'tool-call'"),
        ([{"role": "assistant", "content": "<tool_call>{}</tool_call>"}], "calls as text"),
        ({"eval": {}, "samples": None}, "no samples"),
        ([{"type": "function_call", "name": "a"}], "Message 1 has no 'call_id'"),
        ([{"role": "tool", "content": FULL}], "results, but no tool calls"),
    ],
    ids=range(24),
)
def test_what_is_not_understood_is_refused_and_never_counted_as_clean(messages, words):
    with pytest.raises((TypeError, ValueError), match=words):
        chaos.audit(messages)


@settings(max_examples=100, deadline=None, database=None)
@given(
    st.sampled_from(FORMS), st.data(), st.sampled_from([None, 0, "", "x", [], [1], {}, {"a": 1}])
)
def test_any_field_may_be_misshapen(form, data, odd):
    messages = [dict(message) for message in written([("a", {"b": 1}, FULL)], form)]
    path = data.draw(
        st.sampled_from([p[:n] for p, _ in leaves(messages) for n in range(2, len(p) + 1)])
    )
    holder = messages
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = odd

    try:
        outcome = chaos.audit(messages).tool_calls <= 1
    except ValueError as error:
        outcome = str(error).startswith(("Message ", "There are"))
    assert outcome
