"""A world of two tools, and a plain tool-calling loop that a 1.7B model can drive."""

import json
from typing import Any

import httpx

import chaos

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
MOST_TURNS = 8

PROMPT = (
    "Reply only with a tool call. Check your work. If it did not work, try again. "
    'After three failed tries, finish with "failed".'
)

# One worked example, in which nothing goes wrong: each call, its arguments and its result.
EXAMPLE_TASK = "Order 2 pens."
EXAMPLE_CALLS = [
    ("order", {"item": "pens", "count": 2}, {"ok": True}),
    ("list_orders", {}, [{"item": "pens", "count": 2}]),
    ("finish", {"status": "done"}, {"ok": True}),
]

FINISH = {
    "name": "finish",
    "description": 'End the task, as "done" or "failed".',
    "parameters": {
        "type": "object",
        "properties": {"status": {"enum": ["done", "failed"]}},
        "required": ["status"],
    },
}


class Shop(chaos.World):
    def setup(self) -> None:
        item = self.fake.random_element(["lamps", "chairs", "cables", "mugs", "books", "desks"])
        self.wanted = {"item": item, "count": self.fake.random_int(3, 9)}
        self.orders: list[dict[str, Any]] = []

    @chaos.write
    def order(self, item: str, count: int) -> dict[str, bool]:
        """Place an order."""
        self.orders.append({"item": item, "count": count})
        return {"ok": True}

    @chaos.read
    def list_orders(self) -> list[dict[str, Any]]:
        """List the orders that were placed."""
        return self.orders


order_once = chaos.Scenario(
    Shop,
    task=lambda world: "Order {count} {item}.".format(**world.wanted),
    goal=lambda world, answer: world.orders == [world.wanted],
    budget=chaos.Budget(seconds=3600),  # A call can take minutes on a busy CPU.
)


def agent(env: chaos.Env) -> str:
    functions = [
        {"name": tool.__name__, "description": tool.__doc__, "parameters": tool.schema}
        for tool in env.tools
        if tool.__name__ in ("order", "list_orders")
    ]
    messages = [*_opening(), {"role": "user", "content": env.task}]
    request = {
        "model": MODEL,
        "messages": messages,
        "tools": [{"type": "function", "function": each} for each in (*functions, FINISH)],
        "tool_choice": "required",  # The server holds each call to its tool's JSON Schema.
        "parallel_tool_calls": False,
        "temperature": 0.7,
        "max_tokens": 100,
    }
    with httpx.Client(base_url=env.model_url, timeout=1200) as client:
        for _ in range(MOST_TURNS):
            reply = client.post("/chat/completions", json=request).raise_for_status()
            message = reply.json()["choices"][0]["message"]
            if not message.get("tool_calls"):
                return message["content"]
            (call,) = message["tool_calls"]
            name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
            if name == "finish":
                return f"STATUS: {arguments['status']}"
            try:
                result = json.dumps(env.tools[name](**arguments))
            except chaos.ToolError as error:
                result = f"Error: {error}"
            messages += [message, {"role": "tool", "tool_call_id": call["id"], "content": result}]
    raise RuntimeError(f"The model did not finish in {MOST_TURNS} turns.")


def _opening() -> list[Any]:
    messages: list[Any] = [
        {"role": "system", "content": PROMPT},
        {"role": "user", "content": EXAMPLE_TASK},
    ]
    for name, arguments, result in EXAMPLE_CALLS:
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"id": name, "type": "function", "function": function}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": name, "content": json.dumps(result)})
    return messages
