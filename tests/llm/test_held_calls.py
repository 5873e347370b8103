"""Calls that are kept from the agent stay in what the model is sent. The model is scripted."""

import json
import re
from itertools import combinations

import pytest

from chaos.core.model_messages import ToolUse
from chaos.llm import sse
from chaos.llm.request import read_answer
from chaos.llm.tool_history import HeldCalls, results_in
from chaos.transports.http import HttpResponse, json_response
from tests.llm.wire_agent import EVERY_WIRE, after, answer_to, request_for, user

BASH, READ = ToolUse("bash", '{"command": "make"}'), ToolUse("read", '{"path": "a"}')
WRITE = ToolUse("write", '{"path": "a"}')
HELD = ("held", False)


class Agent:
    """One conversation through a proxy that holds every call of `write`."""

    def __init__(self, api, task="Go", held=None):
        self.api, self.held, self.items = api, held or HeldCalls(), [user(api, task)]

    @property
    def request(self):
        request = self.held.restore(request_for(self.api, self.items))
        assert request.refusal() is None
        return request

    @property
    def model_sees(self):
        return [(result.name, result.text) for result in results_in(self.request)]

    def turn(self, *replies):
        request = self.request
        for reply in replies:
            answer = answer_to(request, *(reply if isinstance(reply, list) else [reply]))
            told = {i: HELD for i, call in enumerate(answer.reply.calls) if call.name == "write"}
            if shown := self.held.hold(request, answer, told):
                self.items += after(self.api, shown)
                return shown.reply
            request = self.held.follow_up(request, answer, told)
        return None


RAN_BASH, RAN_READ, WROTE = ("bash", "ran bash"), ("read", "ran read"), ("write", "held")


@EVERY_WIRE
def test_any_choice_of_parallel_calls_is_put_back_as_the_model_made_it(api):
    request = request_for(api, [user(api, "Go")])
    answer = answer_to(request, "Three at once.", BASH, WRITE, READ)
    whole = request.items + after(api, answer)
    for chosen in [*combinations(range(3), 1), *combinations(range(3), 2)]:
        held = HeldCalls()
        told = {i: (f"ran {answer.reply.calls[i].name}", False) for i in chosen}
        shown = held.hold(request, answer, told)
        assert len(shown.reply.calls) == 3 - len(chosen)
        assert held.restore(request_for(api, request.items + after(api, shown))).items == whole


@EVERY_WIRE
def test_calls_held_in_a_row_keep_their_place_among_repeats(api):
    agent = Agent(api)
    agent.turn(BASH)
    assert [call.name for call in agent.turn(WRITE, WRITE, [WRITE, BASH]).calls] == ["bash"]
    agent.turn(BASH)
    agent.turn(WRITE, "Done.")
    agent.items.append(user(api, "Again"))
    agent.turn(BASH)
    assert agent.model_sees == [RAN_BASH, *[WROTE] * 3, RAN_BASH, RAN_BASH, WROTE, RAN_BASH]
    assert "write" not in json.dumps(agent.items)


@EVERY_WIRE
def test_a_retry_after_a_failed_follow_up_has_the_exchange_once(api):
    agent = Agent(api)
    assert agent.turn(WRITE) is None
    assert agent.model_sees == [WROTE]
    agent.turn(BASH)
    assert agent.model_sees == [WROTE, RAN_BASH]


@EVERY_WIRE
def test_an_exchange_stays_before_the_complaint_about_a_dropped_reply(api):
    agent = Agent(api)
    agent.turn(WRITE, "No call here.")
    agent.items[1:] = [user(api, "Call a tool.")]
    said = [message.text for message in agent.request.conversation.messages]
    assert said == ["Go", "", "held", "Call a tool."]


@EVERY_WIRE
def test_an_exchange_outlives_trimming_and_goes_with_compaction(api):
    agent = Agent(api)
    for replies in [(READ,), (READ,), (WRITE, BASH)]:
        agent.turn(*replies)
    agent.items[:3] = [user(api, "So far you have read a.")]
    assert agent.model_sees == [RAN_READ, WROTE, RAN_BASH]
    agent.items = [user(api, "So far you have read, written and built.")]
    agent.turn(BASH)
    assert agent.model_sees == [RAN_BASH]


@EVERY_WIRE
def test_an_agent_may_rename_ids_respace_arguments_and_add_reminders(api):
    agent = Agent(api)
    agent.turn(READ)
    agent.turn(WRITE, [BASH, WRITE])
    text = re.sub(r"call_\w+(\w{6})", r"own_\1", json.dumps(agent.items))
    agent.items = json.loads(text.replace('\\": \\"', '\\":\\"'))
    agent.items[0] = user(api, "<reminder>Be brief.</reminder>\nGo")
    assert agent.model_sees == [RAN_READ, WROTE, RAN_BASH, WROTE]


def test_a_cache_marker_stays_where_the_agent_has_moved_it():
    agent = Agent("messages")
    agent.turn([WRITE, BASH])
    agent.items[-1]["content"][-1]["cache_control"] = {"type": "ephemeral"}
    assert ["cache_control" in block for block in agent.request.items[-1]["content"]] == [
        False,
        True,
    ]


@EVERY_WIRE
@pytest.mark.parametrize("task", ["Look around", "Go and look around"])
def test_a_sub_agent_that_makes_the_same_calls_gets_nothing_of_its_parents(api, task):
    parent = Agent(api)
    parent.turn(WRITE, READ)
    parent.turn([BASH, WRITE])
    child = Agent(api, task, parent.held)
    child.turn(READ)
    child.turn(BASH)
    assert child.model_sees == [RAN_READ, RAN_BASH]
    assert parent.model_sees == [WROTE, RAN_READ, RAN_BASH, WROTE]


@EVERY_WIRE
def test_an_agent_that_starts_over_has_a_clean_history(api):
    first = Agent(api)
    first.turn(WRITE, "Done.")
    second = Agent(api, held=first.held)
    second.turn(BASH)
    assert second.model_sees == [RAN_BASH]


def test_a_server_that_numbers_every_replys_calls_from_zero():
    agent = Agent("chat")
    for replies in [(BASH,), (WRITE, BASH), (BASH,)]:
        agent.turn(*replies)
        agent.items = json.loads(re.sub(r"call_[0-9a-f]{21}", "call_0", json.dumps(agent.items)))
    assert agent.model_sees == [RAN_BASH, WROTE, RAN_BASH, RAN_BASH]


def reasoned(request, *names, encrypted=True):
    output = []
    for name in names:
        secret = {"encrypted_content": f"why {name}"} if encrypted else {}
        call = {"id": f"fc_{name}", "call_id": f"call_of_{name}", "name": name, "arguments": "{}"}
        output += [
            {"type": "reasoning", "id": f"rs_{name}", "summary": [], **secret},
            {"type": "function_call", **call},
        ]
    return read_answer(request, json_response(200, {"id": "resp_1", "output": output}))


@pytest.mark.parametrize("place", [0, 1])
def test_each_call_goes_back_after_its_own_reasoning_or_without_its_id(place):
    request, held = request_for("responses", [user("responses", "Go")]), HeldCalls()
    shown = held.hold(request, reasoned(request, "bash", "write"), {place: HELD})
    sent = request.items + after("responses", shown)
    ids = [item.get("id") for item in held.restore(request_for("responses", sent)).items]
    assert ids == [None, "rs_bash", "fc_bash", "rs_write", "fc_write", None, None]
    bare = [item for item in sent if item.get("type") != "reasoning"]
    call = held.restore(request_for("responses", bare)).items[1 + place]
    assert (call["name"], call.get("id")) == (["bash", "write"][place], None)


@pytest.mark.parametrize("place", [0, 1])
def test_thinking_between_calls_stays_between_them(place):
    request, held = request_for("messages", [user("messages", "Go")]), HeldCalls()
    content = []
    for name in ("bash", "write"):
        content += [
            {"type": "thinking", "thinking": name, "signature": name},
            {"type": "tool_use", "id": f"toolu_of_{name}", "name": name, "input": {}},
        ]
    answer = read_answer(request, json_response(200, {"content": content}))
    sent = request.items + after("messages", held.hold(request, answer, {place: HELD}))
    assert held.restore(request_for("messages", sent)).items[1]["content"] == content


@EVERY_WIRE
def test_an_agent_may_drop_the_text_beside_the_calls(api):
    agent = Agent(api)
    agent.turn(["Both.", WRITE, BASH])
    said = agent.items[1]
    if api == "responses":
        agent.items.remove(said)
    elif api != "chat":
        del said.get("parts", said.get("content"))[0]
    assert agent.model_sees == [WROTE, RAN_BASH]


def test_a_follow_up_refers_to_no_reasoning_that_was_not_stored():
    request = request_for("responses", [user("responses", "Go")], store=False)
    answer = reasoned(request, "write", encrypted=False)
    items = HeldCalls().follow_up(request, answer, {0: HELD}).items[1:]
    assert [(item["type"], item.get("id")) for item in items] == [
        ("function_call", None),
        ("function_call_output", None),
    ]


def test_a_chat_streams_reasoning_is_in_the_follow_up():
    request = request_for("chat", [user("chat", "Go")], stream=True)
    detail = {"type": "reasoning.text", "index": 0}
    call = {"index": 0, "id": "c", "function": {"name": "write", "arguments": "{}"}}
    deltas = [
        {"reasoning_content": "I ", "reasoning_details": [{**detail, "text": "I "}]},
        {"reasoning_content": "must.", "reasoning_details": [{**detail, "text": "must."}]},
        {"reasoning_details": [{**detail, "signature": "signed"}], "tool_calls": [call]},
    ]
    stream = sse.encode([{"choices": [{"delta": delta}]} for delta in deltas], done=True)
    answer = read_answer(request, HttpResponse(200, {}, stream))
    said = HeldCalls().follow_up(request, answer, {0: HELD}).items[1]
    assert said["reasoning_content"] == "I must."
    assert said["reasoning_details"] == [{**detail, "text": "I must.", "signature": "signed"}]
