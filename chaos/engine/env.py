"""`Env`, the one argument that an agent is called with."""

import sys
from collections.abc import MutableSequence
from functools import cached_property
from typing import Any, Protocol

from chaos.core.calls import ToolRequest
from chaos.engine.endpoints import TrialEndpoints
from chaos.engine.escalation_tools import ASK
from chaos.engine.pipeline import ToolPipeline
from chaos.transports.python import Tools, unwrap


class UserSide(Protocol):
    """What a chat agent needs of its trial's `Dialogue`."""

    def begin(self) -> str: ...
    def next_message(self, reply: Any) -> str | None: ...


class Env:
    """All that an agent gets. Nothing in it holds the ground truth or names a fault.

    Attributes:
        task: What the agent is asked to do.
        tools: `tools.charge(...)` or `tools["charge"](...)`. Iterating gives plain functions.
        seed: The trial's seed, which its twin shares, for the agent's own random choices.
        nudges: Messages for the agent from the test, oldest first.
    """

    _dialogue: UserSide | None = None

    def __init__(
        self, pipeline: ToolPipeline, task: str, seed: int, endpoints: TrialEndpoints
    ) -> None:
        self.task = task
        self.seed = seed
        self.tools = Tools(pipeline, awaitable=False)
        self.nudges: MutableSequence[str] = []
        self._pipeline = pipeline
        self._endpoints = endpoints

    def __repr__(self) -> str:
        return f"<Env: {self.task!r:.80}>"

    def escalate(self, reason: object) -> str:
        """Hand the task over to a person. The trial goes on until the agent returns."""
        reply: str = self.tools.escalate(str(reason))
        return reply

    def sleep(self, seconds: float) -> None:
        """Wait on the trial's clock, which takes no real time."""
        self._pipeline.context.skip(seconds)

    def ask(self, text: str) -> str:
        """Ask the scenario's user a question. It is a step, and not a hand-over."""
        reply: str = unwrap(self._pipeline.send(_question(text)))
        return reply

    @property
    def http_url(self) -> str:
        """A loopback URL, for this trial alone, under which the `http=` routes are served."""
        return self._endpoints.url("http")

    @property
    def mcp_url(self) -> str:
        """The same tools as an MCP server, over streamable HTTP."""
        return self._endpoints.url("mcp")

    @property
    def mcp_command(self) -> list[str]:
        """A command that serves `mcp_url` over stdio, for clients that need that."""
        return [sys.executable, "-P", "-m", "chaos", "mcp-bridge", self.mcp_url]

    @property
    def model_url(self) -> str:
        """A base URL for OpenAI's and Anthropic's SDKs, behind which is the run's `model=`."""
        return self._endpoints.url("model")

    @cached_property
    def aio(self) -> "AsyncEnv":
        """The awaitable forms of `tools`, `escalate`, `ask` and `sleep`."""
        return AsyncEnv(self._pipeline)


class AsyncEnv:
    def __init__(self, pipeline: ToolPipeline) -> None:
        self.tools = Tools(pipeline, awaitable=True)
        self._pipeline = pipeline

    async def escalate(self, reason: object) -> str:
        reply: str = await self.tools.escalate(str(reason))
        return reply

    async def ask(self, text: str) -> str:
        reply: str = unwrap(await self._pipeline.asend(_question(text)))
        return reply

    async def sleep(self, seconds: float) -> None:
        import asyncio

        await asyncio.sleep(0)
        self._pipeline.context.skip(seconds)


def _question(text: str) -> ToolRequest:
    return ToolRequest(ASK.name, {"question": text}, ad_hoc=ASK)
