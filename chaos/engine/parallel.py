"""Which calls ran side by side, so that one cannot be a reaction to the other.

A mock tool answers at once, so calls that would overlap in production seldom overlap here. They are
recognised by how the agent started them: as sibling asyncio tasks, or as jobs of one thread pool.
"""

import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from chaos.core.patching import Shared, wrapped
from chaos.core.stage import Draft, Path, current_path
from chaos.core.trajectory import ABANDONED

_this_thread = threading.local()


@dataclass(frozen=True, eq=False)
class PoolJob:
    batch: object
    """Shared by the jobs that a thread gave to one pool without reading a result in between."""
    path: Path | None
    """The trial of the code that submitted it."""


@dataclass(slots=True)
class CallSite:
    """Where and when the agent made a call."""

    steps_ended: int
    task: Any
    job: PoolJob | None


class ParallelCalls:
    """One trial's steps that an agent might react to, and where each was made."""

    def __init__(self) -> None:
        self._ended = 0
        self._notable: list[tuple[int, int, CallSite, set[Any]]] = []

    def site(self) -> CallSite:
        """Call this on the agent's own thread or task, as its call begins."""
        return CallSite(self._ended, _current_task(), current_job())

    def note(self, step: Draft, site: CallSite | None) -> None:
        """Call this when a step ends."""
        self._ended += 1
        notable = step.error or step.reply_error or step.faults or step.shows or step.hands_over
        if site is None:  # A guard's own call.
            return
        site.steps_ended = self._ended  # A guard may retry the call, knowing how it went.
        # The agent gave up on an abandoned call by itself, at some time before this.
        if notable and step.error is not ABANDONED:
            self._notable.append((step.number, self._ended, site, _tasks_beside(site.task)))

    def alongside(self, site: CallSite | None) -> tuple[int, ...]:
        """The notable steps whose replies a call from this site cannot have seen."""
        if site is None or not self._notable:
            return ()
        return tuple(
            number
            for number, ended, other, tasks in self._notable
            if ended > site.steps_ended
            or _sibling_jobs(site.job, other.job)
            or (site.task in tasks and _sibling_tasks(site.task, other.task))
        )


def current_job() -> PoolJob | None:
    job: PoolJob | None = getattr(_this_thread, "job", None)
    return job


def _current_task() -> Any:
    asyncio = sys.modules.get("asyncio")
    loop = asyncio and asyncio._get_running_loop()  # It is exported, and unlike the other, quiet.
    return asyncio.current_task(loop) if asyncio and loop else None


def _tasks_beside(task: Any) -> set[Any]:
    return sys.modules["asyncio"].all_tasks(task.get_loop()) - {task} if task else set()


def _sibling_jobs(job: PoolJob | None, other: PoolJob | None) -> bool:
    return job is not None and other is not None and job is not other and job.batch is other.batch


def _sibling_tasks(task: Any, other: Any) -> bool:
    """A task that awaits another goes on only once that has ended, and runs other code."""
    names = [getattr(each.get_coro(), "__qualname__", None) for each in (task, other)]
    return not other.done() or names[0] == names[1]


def _submit_in_batches(submit: Callable[..., Any]) -> Callable[..., Any]:
    def submit_job(pool: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        parent = current_job()
        path = current_path.get() or (parent.path if parent else None)
        if path is None:
            return submit(pool, function, *args, **kwargs)
        batch = getattr(_this_thread, "batch", None)
        if batch is None or batch[0] != id(pool):
            batch = _this_thread.batch = [id(pool)]
        job = PoolJob(batch, path)

        def run() -> Any:
            _this_thread.job = job
            try:
                return function(*args, **kwargs)
            finally:
                _this_thread.job = None

        return submit(pool, run)

    return submit_job


def _ending_the_batch(method: Callable[..., Any]) -> Callable[..., Any]:
    def ending(*args: Any, **kwargs: Any) -> Any:
        _this_thread.batch = None
        return method(*args, **kwargs)

    return ending


def _patches() -> ExitStack:
    from concurrent.futures import Future, ThreadPoolExecutor

    patches = ExitStack()
    patches.enter_context(wrapped(ThreadPoolExecutor, "submit", _submit_in_batches))
    for owner, name in (
        (Future, "result"),
        (Future, "exception"),
        (ThreadPoolExecutor, "shutdown"),
    ):
        patches.enter_context(wrapped(owner, name, _ending_the_batch))
    return patches


patched_pools = Shared(_patches)
