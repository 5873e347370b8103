"""The bare Anthropic SDK with its own tool runner, on Messages. The model is scripted."""

import functools
import json
from collections.abc import Callable
from typing import Any

from anthropic import Anthropic, beta_tool

import chaos
import faults
from examples.frameworks.scripted import billing_model
from scenarios.billing_task import charge_once


def as_text(tool: Callable[..., Any]) -> Callable[..., str]:
    """Make a tool return JSON text, as the runner does not convert results for the API."""
    return functools.wraps(tool)(lambda **args: json.dumps(tool(**args)))


def agent(env: chaos.Env, stream: bool = False) -> object:
    client = Anthropic(base_url=env.model_url, api_key="unused")
    return client.beta.messages.tool_runner(
        model="claude-sonnet-4-6",
        max_tokens=1024,
        messages=[{"role": "user", "content": env.task}],
        tools=[beta_tool(as_text(tool)) for tool in env.tools],
        stream=stream,
    ).until_done()


def test_notices_a_charge_that_did_nothing() -> None:
    result = chaos.run(agent, charge_once, faults.SilentNoop("charge"), model=billing_model)
    assert result.recovery_rate >= 0.9
