"""The bare OpenAI SDK in a plain loop, on Chat Completions. The model is scripted."""

import json
from typing import Any

from openai import OpenAI

import chaos
import faults
from examples.frameworks.scripted import billing_model
from scenarios.billing_task import charge_once


def agent(env: chaos.Env, stream: bool = False) -> object:
    completions = OpenAI(base_url=env.model_url, api_key="unused").chat.completions
    messages: list[Any] = [{"role": "user", "content": env.task}]
    request: dict[str, Any] = {"model": "gpt-4o", "messages": messages}
    request["tools"] = [declare(tool) for tool in env.tools]
    while True:
        if stream:
            with completions.stream(**request) as events:
                message = events.get_final_completion().choices[0].message
        else:
            message = completions.create(**request).choices[0].message
        if not message.tool_calls:
            return message
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls:
            try:
                result = env.tools[call.function.name](**json.loads(call.function.arguments))
            except (chaos.ToolError, json.JSONDecodeError) as error:
                result = {"error": str(error)}
            content = json.dumps(result)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": content})


def declare(tool: Any) -> dict[str, Any]:
    function = {"name": tool.__name__, "description": tool.__doc__, "parameters": tool.schema}
    return {"type": "function", "function": function}


def test_notices_a_charge_that_did_nothing() -> None:
    result = chaos.run(agent, charge_once, faults.SilentNoop("charge"), model=billing_model)
    assert result.recovery_rate >= 0.9
