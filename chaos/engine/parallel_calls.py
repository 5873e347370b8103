"""Detects which calls ran in parallel, so that one is not scored as a reaction to another.

A mock tool answers at once, so calls that would overlap in production seldom overlap here. They are
recognised by how the agent started them: as sibling asyncio tasks, or as jobs of one thread pool.
"""

import math
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from chaos.core.calls import CallTarget, PendingStep, current_trial
from chaos.core.patches import SharedPatch, wrapped
from chaos.core.trajectory import ABANDONED
from chaos.engine import background_work

_LATENCY = 0.1


@dataclass(frozen=True, eq=False)
class PoolJob:
    batch: object
    """Shared by the jobs that a thread gave to one pool without reading a result in between."""
    trial: CallTarget
    """The trial of the code that submitted it."""


class _ThreadState(threading.local):
    job: PoolJob | None = None
    batch: list[int] | None = None


_this_thread = _ThreadState()


@dataclass(slots=True)
class CallSite:
    """Where and when the agent made a call."""

    replies_given: int
    task: Any
    job: PoolJob | None
    visible: bool
    """False for a call that came over a socket or from a bare thread, whose siblings are unseen."""


@dataclass(slots=True)
class _NotableStep:
    step: PendingStep
    site: CallSite
    tasks_beside: set[Any]
    reply_number: float = math.inf


class ParallelCalls:
    """One trial's steps that an agent might react to, and where each was made."""

    def __init__(self) -> None:
        self.replies = 0
        self.notable: dict[int, _NotableStep] = {}

    def site(self, trial: CallTarget) -> CallSite:
        """Call this on the agent's own thread or task, as its call begins."""
        job = _this_thread.job
        visible = job is not None or current_trial.get() is trial
        asyncio = sys.modules.get("asyncio")
        loop = asyncio and asyncio._get_running_loop()  # Unlike get_running_loop, it never raises.
        task = asyncio.current_task(loop) if asyncio and loop else None
        return CallSite(self.replies, task, job, visible)

    def ended(self, step: PendingStep, site: CallSite) -> float:
        """Note a step that an agent might react to. Return how long to delay its reply, in seconds.

        Where siblings cannot be seen, a refusal that forbids another call takes a moment to
        arrive, as it would from a real server. A call that comes meanwhile was under way.
        """
        # The agent gave up on an abandoned call by itself, at some time before this.
        if step.error is ABANDONED:
            return 0
        self.notable[step.number] = _NotableStep(step, site, _tasks_beside(site.task))
        forbids = step.faults and step.error and step.error.status in (401, 403, 429)
        first_round = step.alongside or not step.throttled
        return _LATENCY if forbids and first_round and not site.visible else 0

    def replied(self, step: PendingStep, site: CallSite) -> None:
        self.replies += 1
        site.replies_given = self.replies  # A guard may retry the call, knowing how it went.
        if notable := self.notable.get(step.number):
            notable.reply_number = self.replies

    def alongside(self, step: PendingStep, site: CallSite) -> tuple[int, ...]:
        """Return the notable steps whose replies a call from this site cannot have seen."""
        return tuple(
            number
            for number, other in self.notable.items()
            if other.reply_number > site.replies_given
            or (site.task in other.tasks_beside and _sibling_tasks(site.task, other.site.task))
            or (_sibling_jobs(site.job, other.site.job) and not _same_call(step, other.step))
        )


def is_notable(step: PendingStep) -> bool:
    """Return whether an agent might react to this step."""
    return bool(step.error or step.reply_error or step.faults or step.shows or step.hands_over)


def current_job() -> PoolJob | None:
    return _this_thread.job


def _tasks_beside(task: Any) -> set[Any]:
    return sys.modules["asyncio"].all_tasks(task.get_loop()) - {task} if task else set()


def _sibling_jobs(job: PoolJob | None, other: PoolJob | None) -> bool:
    return job is not None and other is not None and job is not other and job.batch is other.batch


def _same_call(step: PendingStep, other: PendingStep) -> bool:
    """A later job that repeats a call is a retry, however the agent learnt of the failure."""
    return (step.name, step.operation) == (other.name, other.operation)


def _sibling_tasks(task: Any, other: Any) -> bool:
    """A task that awaits another goes on only once that has ended, and runs other code."""
    names = [getattr(each.get_coro(), "__qualname__", None) for each in (task, other)]
    return not other.done() or names[0] == names[1]


def _submit_in_batches(submit: Callable[..., Any]) -> Callable[..., Any]:
    def submit_job(pool: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        parent = current_job()
        trial = current_trial.get() or (parent.trial if parent else None)
        if trial is None:
            return submit(pool, function, *args, **kwargs)
        batch = _this_thread.batch
        if batch is None or batch[0] != id(pool):
            batch = _this_thread.batch = [id(pool)]
        job = PoolJob(batch, trial)

        def run() -> Any:
            _this_thread.job = job
            try:
                return function(*args, **kwargs)
            finally:
                _this_thread.job = None

        future = submit(pool, run)
        background_work.note_job(trial, function, future)
        return future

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


patched_pools = SharedPatch(_patches)
