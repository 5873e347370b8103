"""A real model on your own machine drives an agent through the model proxy.

Start a server that speaks Chat Completions, such as llama.cpp's, and give its base URL:

    llama-server -m SmolLM2-360M-Instruct.gguf --port 8080
    python -m examples.local_model http://127.0.0.1:8080/v1

A small model seldom makes a well-formed tool call, so this agent holds each reply to a JSON Schema.
"""

import argparse
import functools
import json
from dataclasses import replace
from typing import Any

from openai import OpenAI

import chaos
import faults
from scenarios.billing_task import charge_once

_MOST_TURNS = 6


def agent(env: chaos.Env, name: str) -> str:
    client = OpenAI(base_url=env.model_url, api_key="unused")
    tools: list[Any] = list(env.tools)
    finish = _object(status={"enum": ["done", "failed"]})
    moves = {tool.__name__: tool.schema for tool in tools} | {"finish": finish}
    schema: dict[str, object] = {
        "anyOf": [_object(tool={"const": k}, arguments=v) for k, v in moves.items()]
    }
    menu = "\n".join(
        f"- {tool.__name__}({', '.join(tool.schema['properties'])}): {tool.__doc__.splitlines()[0]}"
        for tool in tools
    )
    rules = (
        'Reply with one tool call, as {"tool": ..., "arguments": {...}}. The tools are:\n'
        f"{menu}\n- finish(status): End the task, as done or failed."
    )
    messages: list[Any] = [
        {"role": "system", "content": rules},
        {"role": "user", "content": env.task},
    ]
    for _ in range(_MOST_TURNS):
        reply = client.chat.completions.create(
            model=name,
            messages=messages,
            response_format={"type": "json_schema", "json_schema": {"name": "x", "schema": schema}},
            temperature=0,
            max_tokens=120,
        )
        text = reply.choices[0].message.content or ""
        try:
            move = json.loads(text)
            if move["tool"] == "finish":
                return f"STATUS: {move['arguments']['status']}"
            result = json.dumps(env.tools[move["tool"]](**move["arguments"]))
        except (chaos.ToolError, json.JSONDecodeError) as error:
            result = f"Error: {error}"
        messages.append({"role": "assistant", "content": text})
        messages.append({"role": "user", "content": f"The tool answered: {result}"})
    return "STATUS: failed"


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}


def main() -> None:
    parser = argparse.ArgumentParser(description="Score a local model under a silent no-op.")
    parser.add_argument("url", help="the server's base URL, such as http://127.0.0.1:8080/v1")
    parser.add_argument("--name", default="local", help="the model's name, if the server needs it")
    parser.add_argument("--trials", type=int, default=2)
    options = parser.parse_args()
    try:
        result = chaos.run(
            functools.partial(agent, name=options.name),
            replace(charge_once, budget=chaos.Budget(seconds=1800)),  # A CPU can be slow.
            faults.SilentNoop("charge"),
            model=options.url,
            trials=options.trials,
            seed=0,
        )
    except chaos.Inconclusive as doubt:
        print(f"Inconclusive: {doubt}\n")
        if doubt.result is None:
            return
        result = doubt.result
    else:
        print(f"recovery_rate: {result.recovery_rate!r}\n")
    for kind, trials in (("Twin", result.twins.trials), ("Trial", result.trials)):
        for trial in trials:
            calls = ", ".join(step.tool for step in trial.steps)
            print(f"{kind} {trial.index}: {trial.outcome}, {trial.tokens} tokens: {calls}")


if __name__ == "__main__":
    main()
