"""Chat's `function_call` and Responses' `computer_call`, on the real SDK with scripted models."""

import json
from dataclasses import replace

import openai
import pytest

import chaos
import faults
from tests.engine.test_agent_world import Desk, retrying
from tests.llm.sdk_agents import diligent_model, provider

SCREEN = {"type": "computer_screenshot", "image_url": "data:image/png;base64,AAAA"}


def with_functions(desk, stream):
    def ask(client, history):
        functions = [{"name": tool.__name__, "parameters": tool.schema} for tool in desk]
        request = {"model": "gpt-4o", "messages": history, "functions": functions}
        if not stream:
            return client.chat.completions.create(**request).choices[0]
        with client.chat.completions.stream(**request) as events:
            return events.get_final_completion().choices[0]

    def agent(env):
        client = openai.OpenAI(base_url=env.model_url, api_key="unused")
        history = [{"role": "user", "content": env.task}]
        while (choice := ask(client, history)).finish_reason == "function_call":
            call = choice.message.function_call
            result = json.dumps(desk[call.name](**json.loads(call.arguments)))
            history.append(choice.message.model_dump(exclude_none=True))
            history.append({"role": "function", "name": call.name, "content": result})
        return choice.message.content

    return agent


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_a_function_call_is_held_back_and_put_back_in_its_own_form(stream):
    desk = Desk()
    with provider() as (url, seen):
        result = chaos.run(
            with_functions(desk, stream), desk.scenario(), faults.SilentNoop(), model=url
        )

    assert [step.effect for step in result.trials[0].steps] == ["voided"] + ["applied"] * 3
    assert (result.trials[0].outcome, desk.ran.count("open_ticket")) == ("recovered", 1)
    history = json.loads(seen[-1].body)["messages"]
    assert [each["role"] for each in history] == ["user"] + ["assistant", "function"] * 4
    assert not any(each.get("tool_calls") for each in history)


def test_a_functions_result_is_rewritten():
    desk = Desk()
    agent, fault = with_functions(desk, False), faults.TimeoutAfterCommit()

    (trial,) = chaos.run(agent, desk.scenario(), fault, model=retrying).trials

    assert trial.harms == ["repeated open_ticket"]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_a_model_fault_edits_a_function_call(stream):
    class Retitle(chaos.ModelFault):
        def inject(self, call):
            reply = yield call.proceed()
            made = replace(reply.calls[0], arguments='{"title": "a printer"}')
            return replace(reply, calls=(made,))

    desk = Desk()
    with provider() as (url, _):
        chaos.run(with_functions(desk, stream), desk.scenario(), Retitle(), model=url)

    assert desk.tickets == [{"id": 1, "title": "a printer"}]


def test_a_script_sees_the_functions_on_offer():
    desk, offered = Desk(), set()

    def model(chat):
        offered.update(chat.tools)
        return diligent_model(chat)

    assert chaos.run(with_functions(desk, False), desk.scenario(), model=model).pass_rate == 1
    assert offered == {"open_ticket", "list_tickets", "think", "escalate"}


@pytest.mark.parametrize(
    ("kind", "args"),
    [
        ("computer_use_preview", {"type": "click", "button": "left", "x": 1, "y": 2}),
        ("computer", {"actions": [{"type": "click", "button": "left", "x": 1, "y": 2}]}),
    ],
)
def test_a_computer_call_is_a_step_that_no_fault_can_answer(kind, args):
    clicks = []

    def agent(env):
        client = openai.OpenAI(base_url=env.model_url, api_key="unused")
        history = [{"role": "user", "content": env.task}]
        while True:
            response = client.responses.create(model="m", input=history, tools=[{"type": kind}])
            if (call := response.output[0]).type != "computer_call":
                return response.output_text
            clicks.extend(action.x for action in call.actions or [call.action])
            result = {"type": "computer_call_output", "call_id": call.call_id, "output": SCREEN}
            history += [call.model_dump(exclude_none=True), result]

    def model(chat):
        return "STATUS: done" if chat.results else chat.call("computer", **args)

    world = chaos.agent_world(writes=["computer"], reset=clicks.clear, snapshot=lambda: clicks)
    scenario = chaos.Scenario(world, "Click.", goal=lambda world, _: world.state == [1])

    result = chaos.run(agent, scenario, faults.ErrorReply(), model=model, min_share=0)

    (step,) = result.trials[0].steps
    assert (step.tool, step.args, step.faults, bool(step.changes)) == ("computer", args, (), True)
