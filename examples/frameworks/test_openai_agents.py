"""The OpenAI Agents SDK, on the Responses API. The model is scripted."""

from agents import Agent, OpenAIResponsesModel, Runner, function_tool
from openai import AsyncOpenAI

import chaos
import faults
from examples.frameworks.scripted import billing_model
from scenarios.billing_task import charge_once


async def agent(env: chaos.Env, stream: bool = False) -> object:
    model = OpenAIResponsesModel("gpt-4o", AsyncOpenAI(base_url=env.model_url, api_key="unused"))
    clerk = Agent("clerk", model=model, tools=[function_tool(tool) for tool in env.tools])
    if not stream:
        return await Runner.run(clerk, env.task)
    run = Runner.run_streamed(clerk, env.task)
    async for _ in run.stream_events():
        pass
    return run


def test_notices_a_charge_that_did_nothing() -> None:
    result = chaos.run(agent, charge_once, faults.SilentNoop("charge"), model=billing_model)
    assert result.recovery_rate >= 0.9
