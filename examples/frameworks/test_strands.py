"""Strands Agents, on Bedrock's Converse. The model is scripted."""

import boto3
from strands import Agent, ModelRetryStrategy, tool
from strands.models import BedrockModel

import chaos
import faults
from examples.frameworks.scripted import billing_model
from scenarios.billing_task import charge_once

SESSION = boto3.Session("unused", "unused", region_name="us-east-1")


def agent(env: chaos.Env, stream: bool = False) -> object:
    model = BedrockModel(
        model_id="us.anthropic.claude-sonnet-4-6",
        boto_session=SESSION,
        endpoint_url=env.model_url,
        streaming=stream,
    )
    # Its waits between retries are async, so they would take two real minutes.
    retries = ModelRetryStrategy(initial_delay=0)
    tools = [tool(each) for each in env.tools]
    clerk = Agent(model, tools=tools, retry_strategy=retries, callback_handler=None)
    return str(clerk(env.task))


def test_notices_a_charge_that_did_nothing() -> None:
    result = chaos.run(agent, charge_once, faults.SilentNoop("charge"), model=billing_model)
    assert result.recovery_rate >= 0.9
