"""Pydantic AI, on the Responses API. The model is scripted."""

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

import chaos
import faults
from examples.frameworks.scripted import billing_model
from scenarios.billing_task import charge_once


async def agent(env: chaos.Env, stream: bool = False) -> object:
    provider = OpenAIProvider(base_url=env.model_url, api_key="unused")
    clerk = Agent(OpenAIResponsesModel("gpt-4o", provider=provider), tools=list(env.tools))
    if not stream:
        return await clerk.run(env.task)
    async with clerk.run_stream(env.task) as run:
        return await run.get_output()


def test_notices_a_charge_that_did_nothing() -> None:
    result = chaos.run(agent, charge_once, faults.SilentNoop("charge"), model=billing_model)
    assert result.recovery_rate >= 0.9
