"""Nudges. Every model here is scripted."""

import json

import httpx
import pytest

import chaos
import faults
from chaos.fixes import GO_BACK, NUDGES, RESTATE_GOAL, Nudge

HINT = Nudge("Look again.")
ENDPOINTS = {"chat": "chat/completions", "responses": "responses", "messages": "messages"}


class Counter(chaos.World):
    def __init__(self):
        self.total = 0

    @chaos.write
    def add(self) -> int:
        self.total += 1
        return self.total


COUNT = chaos.Scenario(Counter, "Count to 4.", goal=lambda world, answer: world.total == 4)


def counting(seen, at_once=1):
    def model(conversation):
        seen.append([m.text if m.text == HINT.text else m.role for m in conversation.messages])
        return "Done." if len(conversation.results) >= 4 else [conversation.call("add")] * at_once

    return model


def turn(api, reply, add):
    """What a client of this format adds to its history."""
    if api == "chat":
        said = reply["choices"][0]["message"]
        ids = [call["id"] for call in said.get("tool_calls", ())]
        return [said], [{"role": "tool", "tool_call_id": i, "content": add()} for i in ids]
    if api == "responses":
        ids = [item["call_id"] for item in reply["output"] if "call_id" in item]
        kind = "function_call_output"
        return reply["output"], [{"type": kind, "call_id": i, "output": add()} for i in ids]
    ids = [block["id"] for block in reply["content"] if "id" in block]
    results = [{"type": "tool_result", "tool_use_id": i, "content": add()} for i in ids]
    said = {"role": "assistant", "content": reply["content"]}
    return [said], [{"role": "user", "content": results}] if ids else []


CLIENT = httpx.Client(base_url="http://model.test/v1/")


def looping(api, *, stored=False, keep=99):
    def agent(env):
        opening, turns, more = [{"role": "user", "content": env.task}], [], {}
        while True:
            history = opening + [item for each in turns[-keep:] for item in each]
            body = {"model": "m", "input" if api == "responses" else "messages": history, **more}
            response = CLIENT.post(ENDPOINTS[api], json=body)
            if response.is_error:
                continue
            said, results = turn(api, response.json(), lambda: json.dumps(env.tools.add()))
            if not results:
                return "Done."
            turns.append(said + results)
            if stored:
                opening, turns, more = results, [], {"previous_response_id": response.json()["id"]}

    return agent


@pytest.mark.parametrize(
    "agent", [*map(looping, ENDPOINTS), looping("responses", stored=True)], ids=[*ENDPOINTS, "kept"]
)
def test_a_nudge_arrives_after_its_step_and_stays_there(agent, start_at):
    start_at(2)
    seen = []

    result = chaos.run(agent, COUNT, model=counting(seen), fixes=[HINT])

    step = ["assistant", "tool"]
    assert seen[1] == ["user", *step]
    assert seen[2:] == [["user", *step * 2, HINT.text, *step * n] for n in range(3)]
    assert result.trials[0]._trajectory.fixes == ('Nudge("Look again.")',)
    assert result.trials[0]._trajectory.undelivered == ()


@pytest.mark.parametrize("api", ENDPOINTS)
def test_a_nudge_never_comes_between_a_call_and_its_result(api, start_at):
    start_at(1)
    seen = []

    chaos.run(looping(api), COUNT, model=counting(seen, at_once=2), fixes=[HINT])

    assert seen[1][-3:] == ["tool", "tool", HINT.text]
    assert seen[2][: len(seen[1])] == seen[1]


def test_a_nudge_outlasts_the_turn_that_it_followed(start_at):
    start_at(1)
    seen = []

    def model(conversation):
        counting(seen)(conversation)
        return "Done." if len(seen) > 4 else conversation.call("add")

    chaos.run(looping("chat", keep=1), COUNT, model=model, fixes=[HINT])

    assert seen[1] == ["user", "assistant", "tool", HINT.text]
    assert seen[2:] == [["user", HINT.text, "assistant", "tool"]] * 3


def test_a_recording_made_without_the_nudge_does_not_answer_for_it(tmp_path):
    chaos.run(looping("chat"), COUNT, model=counting([]), record=tmp_path / "tape")

    with pytest.raises(LookupError, match="not in the recording"):
        chaos.run(looping("chat"), COUNT, replay=tmp_path / "tape", fixes=[HINT])


def test_an_agent_with_no_model_proxy_reads_the_nudges_as_they_fall_due(start_at):
    start_at(3)
    seen = []

    def agent(env):
        nudges = env.nudges
        for _ in range(4):
            seen.append(nudges[:])
            env.tools.add()

    chaos.run(agent, COUNT, fixes=[RESTATE_GOAL])

    assert seen == [[], [], [], ["Remember your goal: Count to 4."]]


def test_a_nudge_that_the_agent_passes_on_itself_is_not_sent_twice():
    seen = []

    def agent(env):
        messages = [{"role": "user", "content": text} for text in env.nudges]
        CLIENT.post("chat/completions", json={"model": "m", "messages": messages})

    chaos.run(agent, COUNT, model=counting(seen), fixes=[HINT])

    assert seen == [[HINT.text]]


def test_reading_too_early_is_no_delivery(start_at):
    start_at(1)

    def agent(env):
        assert not env.nudges
        env.tools.add()

    with pytest.raises(chaos.Inconclusive, match="GO_BACK reached 0 of 2 trials") as caught:
        chaos.run(agent, COUNT, fixes=[GO_BACK], trials=2)

    assert caught.value.result.trials[0]._trajectory.undelivered == ("GO_BACK",)


def test_a_nudge_can_fix_a_trial_and_goes_to_its_twin_too():
    def agent(env):
        for _ in range(4):
            total = env.tools.add()
        while total < 4 and any("go back" in text for text in env.nudges):
            total = env.tools.add()
        return "Done."

    fault = faults.SilentNoop("add")
    results = [chaos.run(agent, COUNT, fault, fixes=[nudge]) for nudge in NUDGES]

    assert [result.trials[0].correct for result in results] == [False, True, False]
    assert results[1].twins.trials[0]._trajectory.fixes == ("GO_BACK",)


@pytest.mark.parametrize(
    ("fixes", "message"),
    [
        (HINT, "must be a list"),
        ([Nudge], "not its class"),
        (["Try harder"], "wrap it in chaos.fixes.Nudge"),
        ([NUDGES], "Unpack"),
        ([faults.SilentNoop("add")], "Expected a Nudge or a Guard"),
        ([HINT, HINT], "twice"),
    ],
)
def test_bad_fixes_are_refused_before_any_trial(fixes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        chaos.run(lambda env: pytest.fail("It ran."), COUNT, fixes=fixes)
