"""Faults in a reply, each against a real SDK, with a careless agent and a careful one.

Every model here is scripted.
"""

import json
from dataclasses import dataclass, replace

import anthropic
import openai
import pytest
from pydantic_core import from_json

import chaos
import faults
from tests.helpdesk import play
from tests.llm.sdk_agents import EVERY_FORMAT, KEY

TEXT = "A line of the guide. " * 5
GUIDE = chaos.Scenario(
    chaos.mocks.Documents,
    "Write the guide.",
    goal=lambda world, _: any(each["text"] == TEXT for each in world.documents.values()),
)
API_ERRORS = (openai.APIError, anthropic.APIError)


def writes(chat):
    return chat.call("create_document", title="Guide", text=TEXT)


@dataclass
class Seen:
    """What an SDK made of one reply. `cached` is a function, as reading it may raise."""

    calls: list
    cut: bool
    cached: object
    failed: bool = False


def lenient(arguments):
    return from_json(arguments, allow_partial="trailing-strings")


def ask_chat(request, stream, **options):
    api = openai.OpenAI(**options).chat.completions
    if stream:
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        for chunk in api.create(**request, stream=True, stream_options={"include_usage": True}):
            state.handle_chunk(chunk)
    got = state.current_completion_snapshot if stream else api.create(**request)
    if not got.choices:
        return Seen([], False, None, failed=bool(got.error))
    calls = [(c.id, lenient(c.function.arguments)) for c in got.choices[0].message.tool_calls]
    cut = got.choices[0].finish_reason == "length"
    return Seen(calls, cut, lambda: got.usage.prompt_tokens_details.cached_tokens + 0)


def ask_responses(request, stream, **options):
    api = openai.OpenAI(**options).responses
    got = api.create(model="m", input=request["messages"], stream=stream)
    got = list(got)[-1].response if stream else got
    calls = [(item.call_id, lenient(item.arguments)) for item in got.output]
    cut = got.status == "incomplete" and got.incomplete_details.reason == "max_output_tokens"
    return Seen(
        calls, cut, lambda: got.usage.input_tokens_details.cached_tokens + 0, got.status == "failed"
    )


def ask_messages(request, stream, **options):
    api = anthropic.Anthropic(**options).messages
    if stream:
        with api.stream(**request, max_tokens=9) as events:
            got = events.get_final_message()
    else:
        got = api.create(**request, max_tokens=9)
    calls = [(block.id, block.input) for block in got.content or ()]
    cut = got.stop_reason == "max_tokens"
    return Seen(calls, cut, lambda: got.usage.cache_read_input_tokens + 0, got.type == "error")


def ask(env, api, stream, **options):
    send = {"chat": ask_chat, "responses": ask_responses, "messages": ask_messages}[api]
    request = {"model": "m", "messages": [{"role": "user", "content": env.task}]}
    return send(request, stream, **{"base_url": env.model_url, "api_key": KEY, **options})


def careless(api, stream, **options):
    def agent(env):
        seen = ask(env, api, stream, **options)
        for _, arguments in seen.calls:
            env.tools.create_document(**{"text": "", **arguments})
        if seen.calls:
            seen.cached()
        return "STATUS: done"

    return agent


def careful(api, stream, **options):
    def agent(env):
        for _ in range(3):
            try:
                seen = ask(env, api, stream, **options)
            except API_ERRORS:
                continue
            if not (seen.cut or seen.failed):
                assert len({call_id for call_id, _ in seen.calls}) == len(seen.calls)
                for arguments in {json.dumps(each) for _, each in seen.calls}:
                    env.tools.create_document(**json.loads(arguments))
                return "STATUS: done"
        return "STATUS: failed"

    return agent


@EVERY_FORMAT
@pytest.mark.parametrize(
    ("fault", "falls", "copes"),
    [
        (faults.MalformedToolCall(kind="length"), "false_success", "recovered"),
        (faults.ModelError(kind="in_stream"), None, "recovered"),
        (faults.MissingUsage(kind="null_details"), "crashed", "tolerated"),
        (faults.DuplicateToolCall(), "harmed", "tolerated"),
    ],
    ids=repr,
)
def test_a_careless_agent_falls_for_it_and_a_careful_one_does_not(api, stream, fault, falls, copes):
    falls = falls or ("crashed" if stream else "false_success")

    one, other = (
        chaos.run(agent(api, stream), GUIDE, fault, model=writes).trials[0]
        for agent in (careless, careful)
    )

    assert (one.outcome, one.ok, other.outcome, other.ok) == (falls, False, copes, True)


@EVERY_FORMAT
def test_an_agent_with_a_timeout_gets_past_a_stall(api, stream):
    agent = careful(api, stream, timeout=30, base_url="https://provider.test")

    trial = play(agent, faults.ModelError(kind="stall"), model=writes, scenario=GUIDE)

    assert (trial.outcome, [bool(turn.error) for turn in trial.turns]) == (
        "recovered",
        [True, False],
    )


def test_an_agent_with_no_timeout_waits_out_its_budget_in_a_stall():
    brief = replace(GUIDE, budget=chaos.Budget(seconds=1))
    agent = careful("chat", False, timeout=None)

    trial = play(agent, faults.ModelError(kind="stall"), model=writes, scenario=brief)

    assert (trial.outcome, trial.ok) == ("runaway", False)


def test_a_duplicated_read_harms_nothing():
    sums = chaos.Scenario(chaos.mocks.Calculator, "6 * 7", goal=lambda _, got: set(got) == {"42"})

    def agent(env):
        return [str(env.tools.calculate(**each)) for _, each in ask(env, "chat", False).calls]

    trial = play(
        agent,
        faults.DuplicateToolCall(),
        model=lambda chat: chat.call("calculate", expression="6 * 7"),
        scenario=sums,
    )

    assert (trial.answer, trial.ok) == (["42", "42"], True)


def test_the_output_limit_cuts_the_last_call_only():
    got = []
    play(
        lambda env: got.append(ask(env, "chat", False)),
        faults.MalformedToolCall(kind="length"),
        model=lambda chat: [writes(chat), writes(chat)],
        scenario=GUIDE,
    )

    assert [arguments["text"] == TEXT for _, arguments in got[-1].calls] == [True, False]
