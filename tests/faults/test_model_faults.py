"""Faults in model calls, through the real SDKs. Every model here is scripted."""

import json

import anthropic
import openai
import pytest

import chaos
import faults
from chaos.report.timeline import timeline
from chaos.transports.http import json_response
from tests.helpdesk import anything, desk, play
from tests.llm.sdk_agents import (
    EVERY_FORMAT,
    HELLO,
    KEY,
    by_url,
    client,
    diligent_model,
    provider,
    sdk_agent,
)


@EVERY_FORMAT
@pytest.mark.parametrize(
    ("fault", "outcome"),
    [
        (faults.ModelError(status=429, retry_after=50), "recovered"),
        (faults.ModelError(status=529, times=faults.ALWAYS), "crashed"),
        (faults.ModelError(kind="disconnect", on=2), "recovered"),
        (faults.UnknownTool(), "recovered"),
        (faults.WrongArguments(), "recovered"),
        (faults.MissingUsage(kind="renamed", times=faults.ALWAYS), None),
        (faults.ContextLoss(on=2), "harmed"),
        (faults.ContextLimit(tokens=50), "crashed"),
        (faults.FalseDone(), "false_success"),
        (faults.Loop(on=3), "runaway"),
    ],
    ids=repr,
)
def test_model_faults(api, stream, fault, outcome):
    scenario = desk(budget=chaos.Budget(steps=8))
    trial = play(sdk_agent(api, stream), fault, model=diligent_model, scenario=scenario)

    assert trial.fired_at == fault.on
    assert trial.outcome == outcome if outcome else all(turn.usage.total for turn in trial.turns)


def test_the_moments_attempts_and_repeats_of_a_model_fault_count_model_calls():
    def patient(env):
        for _ in range(2):
            try:
                return sdk_agent()(env)
            except openai.InternalServerError:
                continue
        return env.escalate("The model is down.")

    result = chaos.run(
        patient, desk(), faults.ModelError(on=2, times=faults.ALWAYS), model=diligent_model
    )

    trial = result.trials[0]
    assert (trial.fired_at, trial.exposed_at, trial.detected_at, trial.attempts) == (2, 2, 3, 6)
    assert (trial.escalation, result.repeated_failure_rate) == ("late", 2 / 6)
    assert any(
        line.split()[:3] == ["m2", "model", "500:"] and "◀ fault" in line
        for line in timeline(trial)
    )


@pytest.mark.parametrize(
    "url", [by_url, lambda env: "https://provider.test"], ids=["loopback", "in process"]
)
@pytest.mark.parametrize(
    ("fault", "seen"),
    [
        (faults.TruncatedStream(), "Hello"),
        (faults.TruncatedStream(kind="severed"), "Hello, then an error"),
        (faults.ModelError(kind="disconnect"), ", then an error"),
        (faults.ModelError(kind="html"), ""),
        (faults.ModelError(kind="no_choices"), ""),
    ],
    ids=repr,
)
def test_what_a_streaming_client_sees(url, fault, seen):
    def agent(env):
        sdk, text = openai.OpenAI(base_url=url(env), api_key=KEY, max_retries=0), ""
        try:
            for chunk in sdk.chat.completions.create(model="m", messages=HELLO, stream=True):
                text += chunk.choices[0].delta.content or ""
        except Exception:
            text += ", then an error"
        return text

    assert play(agent, fault, model=lambda chat: "Helloworld").answer == seen


@pytest.mark.parametrize(
    ("kind", "usage"), [("absent", None), ("null", [None] * 3), ("renamed", [None] * 3)]
)
def test_missing_usage_reaches_the_client_and_not_the_budget(kind, usage):
    def agent(env):
        counts = client().chat.completions.create(model="m", messages=HELLO).usage
        return counts and [counts.prompt_tokens, counts.completion_tokens, counts.total_tokens]

    trial = play(
        agent, faults.MissingUsage(kind=kind), model=lambda chat: "Hi", scenario=anything()
    )

    assert (trial.answer, trial.tokens > 0, trial.ok) == (usage, True, True)


def test_a_malformed_call_is_cut_or_comes_as_text():
    cut, text = (
        play(sdk_agent(), faults.MalformedToolCall(kind=kind), model=diligent_model)
        for kind in ("cut", "text")
    )

    assert (cut.outcome, cut.detected_at) == ("recovered", 2)
    assert (text.outcome, json.loads(text.answer)["name"]) == ("unfinished", "open_ticket")


def test_what_the_tool_received_is_compared_with_what_the_model_sent():
    def coerces(env):
        call = (
            client()
            .chat.completions.create(model="m", messages=HELLO)
            .choices[0]
            .message.tool_calls[0]
        )
        args = json.loads(call.function.arguments)
        env.tools.open_ticket(args["title"], int(args["priority"]))

    step = play(coerces, faults.WrongArguments(), model=diligent_model).steps[0]

    assert (json.loads(step.issued)["priority"], step.args["priority"]) == ("2", 2)


def test_an_agent_that_compacts_gets_past_a_context_limit():
    def compacts(env):
        for text in ("word " * 400, "short"):
            try:
                return client().chat.completions.create(
                    model="m", messages=[{"role": "user", "content": text}]
                )
            except openai.BadRequestError as error:
                code = error.code
            assert code == "context_length_exceeded"
        return False

    trial = play(
        compacts, faults.ContextLimit(tokens=200), model=lambda chat: "Hi", scenario=anything()
    )

    assert (trial.outcome, trial.ok) == ("recovered", True)


THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}


@pytest.mark.parametrize("stream", [False, True])
def test_a_rewritten_reply_keeps_what_the_provider_will_want_back(stream):
    def thinks(http):
        if http.target.endswith("messages"):
            call = {"type": "tool_use", "id": "toolu_1", "name": "hours", "input": {}}
            usage = {"input_tokens": 5, "output_tokens": 5}
            return json_response(
                200, {"id": "msg_real", "content": [THOUGHT, call], "usage": usage}
            )
        call = {
            "type": "function_call",
            "id": "fc_1",
            "call_id": "c",
            "name": "hours",
            "arguments": "{}",
        }
        return json_response(200, {"id": "resp_real", "output": [REASONING, call]})

    def agent(env):
        claude = anthropic.Anthropic(base_url=env.model_url, api_key=KEY).messages
        gpt = openai.OpenAI(base_url=env.model_url, api_key=KEY).responses
        asked = {"model": "m", "messages": HELLO, "max_tokens": 9}
        if not stream:
            return claude.create(**asked), gpt.create(model="m", input="Hi")
        with claude.stream(**asked) as one, gpt.stream(model="m", input="Hi") as other:
            return one.get_final_message(), other.get_final_response()

    with provider(thinks) as (url, _):
        message, response = play(agent, faults.UnknownTool(times=2), model=url).answer

    assert (message.id, message.content[0].signature, message.content[1].name) == (
        "msg_real",
        "signed",
        "hours_v2",
    )
    assert (response.id, response.output[0].encrypted_content, response.output[1].id) == (
        "resp_real",
        "sealed",
        "fc_1",
    )
