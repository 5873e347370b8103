"""State that lives outside the harness, and the user's hooks to it."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from chaos.core import threads, validation
from chaos.core.brokers import Queues
from chaos.core.errors import blame
from chaos.core.passed_objects import PassedObjects
from chaos.core.world_copy import detached

USER_TOOL = "_chaos_user_tool"
"""On a tool's function that calls the user's own code or server: "sync" or "async"."""


@dataclass(eq=False)
class ExternalState:
    """The hooks that reset, copy and restore state such as a database or a real server's."""

    reset: Callable[[], object] | None
    snapshot: Callable[[], Any] | None
    restore: Callable[[Any], object] | None
    upstream: str | None = None
    """The base URL of a real server, all of whose routes are tools."""
    reads: Any = field(default=None, kw_only=True)
    """For a real server, the `Reads` that tell which of its requests change nothing."""
    attach: Callable[[], AbstractContextManager[object]] = nullcontext
    """A context that is entered for the length of a run."""
    responses: dict[tuple[str, str], Any] = field(default_factory=dict)
    """The server's HTTP responses to this run's writes, by route and reply."""
    unfinished: tuple[str, Callable[[], bool]] | None = None
    """A call that outlasted its trial, and a way to ask whether it still runs."""
    objects: PassedObjects = field(default_factory=PassedObjects)
    queues: Queues | None = None
    mcp_servers: tuple[Any, ...] = ()
    """The `McpConnection` of each real MCP server."""
    _initial: Any = None

    def __post_init__(self) -> None:
        for name, parameters in (("reset", ()), ("snapshot", ()), ("restore", ("state",))):
            if getattr(self, name) is not None:
                validation.function(name, getattr(self, name), *parameters, allow_async=True)
        if self.restore and not self.snapshot:
            raise TypeError("restore= needs snapshot=, to give it a state to go back to.")

    @contextmanager
    def running(self) -> Iterator[None]:
        """Bracket a run. With no `reset`, save the state first and restore it at the end."""
        if self.reset is None and self.restore:
            self._initial = self.take()
        try:
            with self.attach():
                yield
        finally:
            self.responses.clear()
            self.objects.clear()
            if self.reset is None:
                self.start_afresh()

    def check_idle(self) -> None:
        """Refuse to start a trial while an earlier one's call could still satisfy its goal."""
        if self.unfinished and self.unfinished[1]():
            raise RuntimeError(
                f"An earlier trial's call of {self.unfinished[0]} has not returned, and could "
                "still change the real state that the next trial is judged by. Give the tool a "
                "timeout of its own, or the scenario's budget more seconds."
            )
        self.unfinished = None

    def start_afresh(self) -> None:
        if self.queues:
            self.queues.clear()
        if self.reset:
            _call("reset", self.reset)
        elif self.restore:
            self.put_back(detached(self._initial))

    def take(self) -> Any:
        return detached(_call("snapshot", self.snapshot)) if self.snapshot else None

    def put_back(self, state: Any) -> None:
        assert self.restore is not None
        _call("restore", self.restore, state)


def _call(name: str, hook: Callable[..., Any], *args: Any) -> Any:
    with blame(f"the world's {name}="):
        result = hook(*args)
        return threads.run_user_coroutine(result) if inspect.iscoroutine(result) else result
