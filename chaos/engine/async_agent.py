"""Runs an async agent as a task on an event loop, from the thread that runs its trial."""

import asyncio
import contextvars
import threading
from collections.abc import Awaitable, Iterator
from contextlib import suppress
from types import FrameType
from typing import Any

from chaos.core.calls import CallTarget, current_trial, in_harness
from chaos.core.late_calls import is_users_code
from chaos.core.threads import EventLoop, task_owners
from chaos.engine.background_work import Position, is_agents_code, position_of


class AgentTask:
    def __init__(self, awaitable: Awaitable[Any], on: EventLoop, trial: CallTarget) -> None:
        self.on = on
        self._trial = trial
        self._awaitable = awaitable
        self._task: asyncio.Task[None] | None = None  # The loop holds it only weakly.
        self._done = threading.Event()
        self._answer: Any = None
        self._error: BaseException | None = asyncio.CancelledError()
        on.loop.call_soon_threadsafe(self._start, context=contextvars.copy_context())

    def result(self) -> Any:
        """Wait for the agent, and return its answer. If it raised, cancel its other tasks."""
        self._done.wait()
        if self._error is not None:
            self.cancel()
            raise self._error
        return self._answer

    def leftovers(self) -> list[str]:
        """Return the names of the agent's own coroutines that are still running as tasks."""
        tasks = [task for task in asyncio.all_tasks(self.on.loop) if not task.cancelling()]
        owned = (task.get_coro() for task in tasks if task_owners.get(task) is self._trial)
        codes = (getattr(coroutine, "cr_code", None) for coroutine in owned)
        return sorted({code.co_qualname for code in codes if code and is_users_code(code)})

    def positions(self) -> list[Position]:
        """Return where each of the agent's tasks stands, if it runs its own code or a tool."""
        found = []
        for task in asyncio.all_tasks(self.on.loop):
            code = getattr(task.get_coro(), "cr_code", None)
            if code and self._owns(task) and not task.cancelling() and is_agents_code(code):
                found.append(position_of(_frames(task.get_coro())))
        return found

    def _owns(self, task: "asyncio.Task[Any]") -> bool:
        if task in task_owners:
            return task_owners[task] is self._trial
        # The caller's own loop notes no owners. Before Python 3.12 a task hides its context.
        context: Any = getattr(task, "get_context", dict)()
        return context.get(current_trial) is self._trial and not context.get(in_harness)

    def cancel(self) -> None:
        with suppress(RuntimeError):  # The caller's loop may have closed.
            self.on.loop.call_soon_threadsafe(self._cancel)

    def is_running(self) -> bool:
        """Return whether one of this trial's tasks has the loop now."""
        return self._running_trial() is self._trial

    def is_blocked_by_another_trial(self) -> bool:
        """Return whether another trial, which still has time, has the loop now."""
        other = self._running_trial()
        return other is not None and other is not self._trial and not other.is_over

    def _running_trial(self) -> CallTarget | None:
        running = asyncio.current_task(self.on.loop)
        return None if running is None else task_owners.get(running)

    def _start(self) -> None:
        self._task = self.on.loop.create_task(self._run())
        task_owners[self._task] = self._trial
        self._task.add_done_callback(lambda _: self._done.set())

    async def _run(self) -> None:
        try:
            self._answer = await self._awaitable
            self._error = None
        except BaseException as error:
            self._error = error

    def _cancel(self) -> None:
        for task in asyncio.all_tasks(self.on.loop):
            if task_owners.get(task) is self._trial:
                task.cancel()


def _frames(coroutine: Any) -> Iterator[FrameType]:
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = coroutine.cr_await
