"""smolagents' tool-calling agent, on Chat Completions. The model is scripted."""

from smolagents import OpenAIModel, ToolCallingAgent, tool  # type: ignore[import-untyped]

import chaos
import faults
from examples.frameworks.scripted import billing_model
from scenarios.billing_task import charge_once


def agent(env: chaos.Env, stream: bool = False) -> object:
    model = OpenAIModel("gpt-4o", api_base=env.model_url, api_key="unused")
    clerk = ToolCallingAgent([tool(each) for each in env.tools], model, stream_outputs=stream)
    return clerk.run(env.task)


def test_notices_a_charge_that_did_nothing() -> None:
    result = chaos.run(agent, charge_once, faults.SilentNoop("charge"), model=billing_model)
    assert result.recovery_rate >= 0.9
