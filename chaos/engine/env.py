"""What an agent is given."""

from contextlib import ExitStack
from functools import cached_property
from threading import Lock

from chaos.doors.python import Tools
from chaos.engine.path import CallPath


class Env:
    """All that an agent gets. Nothing in it holds the ground truth or names a fault.

    Attributes:
        task: What the agent is asked to do.
        tools: `tools.charge(...)` or `tools["charge"](...)`. Iterating gives plain functions.
        seed: The trial's seed, which its twin shares, for the agent's own random choices.
        nudges: Messages for the agent from the test, oldest first.
    """

    def __init__(self, path: CallPath, task: str, seed: int, cleanup: ExitStack) -> None:
        self.task = task
        self.seed = seed
        self.tools = Tools(path, awaitable=False)
        self.nudges: list[str] = []
        self._path = path
        self._cleanup = cleanup
        self._opening = Lock()
        self._http_url: str | None = None

    def __repr__(self) -> str:
        return f"<Env: {self.task!r:.80}>"

    def escalate(self, reason: object) -> str:
        """Hand the task over to a person. The trial goes on until the agent returns."""
        reply: str = self.tools.escalate(str(reason))
        return reply

    def sleep(self, seconds: float) -> None:
        """Wait on the trial's clock, which takes no real time."""
        self._path.skip(seconds)

    @property
    def http_url(self) -> str:
        """A loopback URL, for this trial alone, under which the `http=` routes are served."""
        with self._opening:
            if self._http_url is None:
                from chaos.doors.loopback import serve

                self._path.check_open()
                try:
                    self._http_url = self._cleanup.enter_context(serve(self._path))
                except OSError as error:
                    self._path.fail(error)
                    raise
            return self._http_url

    @cached_property
    def aio(self) -> "AsyncEnv":
        """The awaitable forms of `tools`, `escalate` and `sleep`."""
        return AsyncEnv(self._path)


class AsyncEnv:
    def __init__(self, path: CallPath) -> None:
        self.tools = Tools(path, awaitable=True)
        self._path = path

    async def escalate(self, reason: object) -> str:
        reply: str = await self.tools.escalate(str(reason))
        return reply

    async def sleep(self, seconds: float) -> None:
        import asyncio

        await asyncio.sleep(0)
        self._path.skip(seconds)
