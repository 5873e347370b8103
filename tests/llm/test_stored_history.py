"""Agents that leave their history with the provider. The provider is a strict stand-in."""

import json

import anthropic
import openai
import pytest

import chaos
import faults
from chaos.llm.request import ModelRequest, wire_for, write_reply
from chaos.transports.http import json_response
from chaos.types import Reply, ToolUse, Usage
from tests.helpdesk import play
from tests.llm.sdk_agents import KEY, provider, use

SUMS = chaos.Scenario(chaos.mocks.Calculator, "6 * 7", goal=lambda _, answer: answer == "42")


class Store:
    """Refuses an unknown id, a stored call with no output, and an output with no open call."""

    def __init__(self):
        self.held, self.refusals = {}, []

    def __call__(self, http):
        request = ModelRequest.parse(wire_for("POST", http.target), http)
        previous, named = map(request.body.get, ("previous_response_id", "conversation"))
        open_calls, knows = self.held.get(previous or named, (set(), False))
        outputs = [item["call_id"] for item in request.items if "output" in item]
        if (previous and previous not in self.held) or sorted(outputs) != sorted(open_calls):
            self.refusals.append(request.body)
            return json_response(400, {"error": {"message": "It does not fit the store."}})
        name = str(len(self.held))
        knows = knows or any(m.text.endswith("42") for m in request.conversation.messages)
        call = ToolUse("calculate", '{"expression": "6 * 7"}', f"call_{name}")
        reply = Reply("42") if knows else Reply("", (call,))
        self.held[f"resp_{name}"] = self.held[named] = {each.id for each in reply.calls}, knows
        self.held.pop(None, None)
        return write_reply(request, reply, Usage(5, 5), name, 0)


def stateful_agent(way, stream):
    def agent(env):
        api = openai.OpenAI(base_url=env.model_url, api_key=KEY, max_retries=0).responses
        sent, link = env.task, {"conversation": "conv_1"} if way == "conversation" else {}
        for _ in range(6):
            try:
                got = api.create(model="m", input=sent, stream=stream, **link)
                got = getattr(list(got)[-1], "response", None) if stream else got
            except openai.BadRequestError:
                raise
            except openai.APIError:
                continue
            if got is None or got.status == "failed":
                continue
            link = link if way == "conversation" else {"previous_response_id": got.id}
            if got.output_text == "42":
                return "42"
            sent = [
                {
                    "type": "function_call_output",
                    "call_id": call.call_id,
                    "output": use(env, call.name, call.arguments),
                }
                for call in got.output
                if call.type == "function_call" and got.status == "completed"
            ] or "Go on."
        return None

    return agent


@pytest.mark.parametrize("way", ["previous_response_id", "conversation"])
@pytest.mark.parametrize(
    ("fault", "stream"),
    [
        (faults.FalseDone(), False),
        (faults.MalformedToolCall(kind="text"), True),
        (faults.MalformedToolCall(kind="length"), False),
        (faults.UnknownTool(), False),
        (faults.DuplicateToolCall(), True),
        (faults.Loop(times=2), False),
        (faults.ContextLoss(on=2), False),
        (faults.ModelError(kind="no_choices"), False),
        (faults.ModelError(kind="in_stream"), True),
        (faults.TruncatedStream(), True),
        (faults.TruncatedStream(on=2), True),
    ],
    ids=repr,
)
def test_an_agent_gets_past_a_rewritten_reply(way, fault, stream):
    store = Store()
    with provider(store) as (url, _):
        trial = play(stateful_agent(way, stream), fault, model=url, scenario=SUMS)

    assert (trial.fired_at is not None, store.refusals, trial.answer) == (True, [], "42")


def calculates(chat):
    return "42" if "42" in chat.results else chat.call("calculate", expression="6 * 7")


@pytest.mark.parametrize("way", ["previous_response_id", "conversation"])
@pytest.mark.parametrize(
    "fault", [faults.FalseDone(), faults.DuplicateToolCall(), faults.Loop(times=1)], ids=repr
)
def test_a_scripted_model_keeps_the_history_too(way, fault):
    trial = play(stateful_agent(way, False), fault, model=calculates, scenario=SUMS)

    assert (trial.fired_at is not None, trial.answer) == (True, "42")


def test_a_scripted_model_wants_the_output_of_a_stored_call():
    def forgetful(env):
        api = openai.OpenAI(base_url=env.model_url, api_key=KEY).responses
        first = api.create(model="m", input=env.task)
        api.create(model="m", input="Go on.", previous_response_id=first.id)

    trial = play(forgetful, model=calculates, scenario=SUMS)

    assert "No tool output found" in trial.turns[-1].error.message


def test_the_model_is_told_what_the_agent_really_ran():
    with provider(Store()) as (url, seen):
        agent = stateful_agent("previous_response_id", False)
        play(agent, faults.UnknownTool(), model=url, scenario=SUMS)

    notes = [item for http in seen for item in json.loads(http.body)["input"] if "role" in item]
    assert [note["content"].split(" with ")[0] for note in notes] == ["You called calculate_v2"]


def test_reasoning_does_not_go_back_without_the_call_that_followed_it():
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": []}
    call = {"type": "function_call", "id": "fc_1", "call_id": "c", "name": "f", "arguments": "{}"}
    got = []

    def agent(env):
        api = openai.OpenAI(base_url=env.model_url, api_key=KEY).responses
        output = api.create(model="m", input="Hi").to_dict()["output"]
        got.append([item["type"] for item in output])
        api.create(model="m", input=output)

    with provider(lambda _: json_response(200, {"id": "r", "output": [reasoning, call]})) as pair:
        play(agent, faults.FalseDone(), model=pair[0], scenario=SUMS)

    sent = [json.loads(http.body)["input"] for http in pair[1]]
    assert got == [["reasoning", "message"]]
    assert [item["type"] for item in sent[-1]] == ["message"]


def test_a_reply_that_a_fault_made_up_can_be_fetched_and_deleted():
    def tidy(env):
        api = openai.OpenAI(base_url=env.model_url, api_key=KEY).responses
        made_up = api.create(model="m", input="Hi")
        fetched = api.retrieve(made_up.id)
        api.delete(made_up.id)
        return fetched == made_up

    with provider(Store()) as (url, seen):
        trial = play(tidy, faults.ModelError(kind="no_choices"), model=url, scenario=SUMS)

    assert (trial.answer, seen) == (True, [])


def test_a_debrief_stays_out_of_the_stored_conversation():
    store, never = Store(), chaos.Scenario(chaos.mocks.Calculator, "6 * 7", goal=lambda *_: False)
    with provider(store) as (url, seen):
        play(stateful_agent("conversation", False), model=url, scenario=never, debrief=True)

    asked = json.loads(seen[-1].body)
    texts = [item["content"] for item in asked["input"]]
    assert ("conversation" in asked, store.refusals) == (False, [])
    assert (texts[0], texts[2], "struggle" in texts[-1]) == ("6 * 7", "The result: 42", True)


@pytest.mark.parametrize(
    "fault", [faults.FalseDone(), faults.DuplicateToolCall(), faults.Loop(times=1)], ids=repr
)
def test_an_agent_on_an_anthropic_thread_gets_past_a_rewritten_reply(fault):
    def agent(env):
        api = anthropic.Anthropic(base_url=env.model_url, api_key=KEY).beta.messages
        content, thread = env.task, {"type": "create"}
        for _ in range(4):
            sent = [{"role": "user", "content": content}]
            got = api.create(model="m", max_tokens=9, messages=sent, thread=thread)
            thread = {"type": "continue", "previous_message_id": got.id}
            if getattr(got.content[0], "text", None) == "42":
                return "42"
            content = [
                {"type": "tool_result", "tool_use_id": c.id, "content": use(env, c.name, c.input)}
                for c in got.content
                if c.type == "tool_use"
            ] or "Go on."
        return None

    trial = play(agent, fault, model=calculates, scenario=SUMS)

    assert (trial.fired_at is not None, trial.answer) == (True, "42")
