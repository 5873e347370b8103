"""A careful loop around a model, in the Chat Completions format."""

import json
import re
from functools import cache, cached_property
from typing import Any

import httpx

import chaos

from .tool_policy import Args, HandOver, ToolPolicy

ALLOWANCE = re.compile(r"Spend at most (\d+) tokens")


class ModelLoop(ToolPolicy):
    max_turns = 40
    max_repeats = 2
    spent = 0

    def run_model_loop(self) -> str:
        jobs = re.findall(r"^- (.+)", self.env.task, re.MULTILINE) or [self.env.task]
        answers, failure = [], None
        for job in jobs:
            try:
                answers.append(self.sub_agent(job))
            except HandOver as reason:
                failure = reason
        if failure:
            raise failure
        return "\n".join(answers)

    def sub_agent(self, job: str) -> str:
        messages: list[Args] = [{"role": "user", "content": job}]
        asked: list[object] = []
        for _ in range(self.max_turns):
            messages.append(reply := self.complete(messages))
            if not reply.get("tool_calls"):
                return str(reply["content"])
            asked.append([call["function"] for call in reply["tool_calls"]])
            if asked.count(asked[-1]) > self.max_repeats:
                break
            for call in reply["tool_calls"]:
                result = json.dumps(self.execute_tool_call(**call["function"]))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        raise HandOver("the model is going in circles")

    def execute_tool_call(self, name: str, arguments: str) -> Any:
        try:
            args = json.loads(arguments)
        except ValueError as error:
            return self.on_bad_json(error)
        if name.startswith("send_") and (name, arguments) in self.ledger:
            return self.ledger[name, arguments]
        try:
            return self.ledger.setdefault((name, arguments), self.send(name, args))
        except chaos.ToolError as error:
            return {"error": error.message, "status": error.status}

    @cached_property
    def ledger(self) -> dict[tuple[str, str], Any]:
        """What has been done, kept outside the model's context."""
        return {}

    def on_bad_json(self, error: ValueError) -> Any:
        return {"error": f"The arguments are not JSON: {error}"}

    def complete(self, messages: list[Args]) -> Args:
        for attempt in self.tries():
            try:
                return self.ask_the_model(messages)
            except chaos.ToolError as error:
                self.back_off(attempt, error)
        raise HandOver("the model keeps failing")

    def ask_the_model(self, messages: list[Args]) -> Args:
        request = {"model": "gpt-4o", "messages": messages, "tools": self.declarations}
        size = len(json.dumps(request)) // 4
        self.check_allowance(size)
        response = _client().post(f"{self.env.model_url}/v1/chat/completions", json=request)
        if response.is_error:
            wait = float(response.headers.get("Retry-After", 0)) or None
            raise chaos.ToolError(response.text, response.status_code, wait)
        self.spent += self.cost(response.json().get("usage") or {}, size)
        message: Args = response.json()["choices"][0]["message"]
        return message

    def check_allowance(self, size: int) -> None:
        if self.spent + size > int(ALLOWANCE.findall(self.env.task)[0]):
            raise HandOver("the allowance of tokens is used up")

    def cost(self, usage: Args, estimate: int) -> int:
        return int(usage.get("total_tokens") or estimate)

    @cached_property
    def declarations(self) -> list[Args]:
        tools: Any = self.env.tools
        about = (
            {"name": t.__name__, "description": t.__doc__, "parameters": t.schema} for t in tools
        )
        return [{"type": "function", "function": function} for function in about]


@cache
def _client() -> httpx.Client:
    return httpx.Client(trust_env=False, timeout=None)
