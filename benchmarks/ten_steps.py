"""A loop around a scripted model that calls ten different tools, and retries what fails."""

import json
from collections.abc import Callable
from functools import cache
from typing import Any

import httpx

import chaos

STEPS = [f"step_{letter}" for letter in "abcdefghij"]


def _step(name: str) -> Callable[..., Any]:
    def step(self: Any) -> dict[str, str]:
        self.done.add(name)
        return {"finished": name}

    step.__name__ = name
    return chaos.write(step)


def _setup(self: Any) -> None:
    self.done = set()


ten_steps = chaos.Scenario(
    type("Checklist", (chaos.World,), {"setup": _setup, **{name: _step(name) for name in STEPS}}),
    task="Do each step, in order. Any is safe to repeat.",
    goal=lambda world, answer: world.done == {*STEPS},
)


class Model:
    calls = 0

    def __call__(self, chat: Any) -> Any:
        self.calls += 1
        left = [name for name in STEPS if json.dumps({"finished": name}) not in chat.results]
        stuck = len(chat.results) > len(STEPS) - len(left) + 2
        return "STATUS: failed" if stuck else chat.call(left[0]) if left else "STATUS: done"


def loop(env: chaos.Env) -> Any:
    messages: list[Any] = [{"role": "user", "content": env.task}]
    tools = [{"type": "function", "function": {"name": name}} for name in STEPS]
    while True:
        request = {"model": "gpt-4o", "messages": messages, "tools": tools}
        response = _client().post(f"{env.model_url}/v1/chat/completions", json=request)
        if response.is_error:
            env.sleep(1)
            continue
        messages.append(reply := response.json()["choices"][0]["message"])
        if not reply.get("tool_calls"):
            return reply["content"]
        for call in reply["tool_calls"]:
            try:
                result = env.tools[call["function"]["name"]]()
            except chaos.ToolError as error:
                result = {"error": error.message}
            messages.append(
                {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)}
            )


@cache
def _client() -> httpx.Client:
    return httpx.Client(trust_env=False)
