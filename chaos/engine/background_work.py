"""Tracks the threads and pool jobs that an agent starts, so that its trial can wait for them.

In production their calls take effect after the agent has returned, so the verdict must see them.
"""

import contextvars
import threading
import weakref
from collections.abc import Callable
from functools import partial
from types import CodeType
from typing import TYPE_CHECKING, Any

from chaos.core.calls import CallTarget, current_trial, in_harness
from chaos.core.late_calls import is_users_code
from chaos.core.patches import SharedPatch, wrapped
from chaos.transports import python

if TYPE_CHECKING:
    from concurrent.futures import Future

WAIT_SECONDS = 1.5
"""A thread may never end, as a heartbeat does not, so the wait is short."""

_work: "weakref.WeakKeyDictionary[CallTarget, BackgroundWork]" = weakref.WeakKeyDictionary()
_thread_work: "weakref.WeakKeyDictionary[threading.Thread, weakref.ref[BackgroundWork]]" = (
    weakref.WeakKeyDictionary()
)


class BackgroundWork:
    """One trial's threads and pool jobs that run the agent's own code or a tool."""

    def __init__(self) -> None:
        self.threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        self.jobs: set[Future[Any]] = set()
        self.lock = threading.Lock()

    def is_running(self) -> bool:
        with self.lock:
            return bool(self.jobs) or any(thread.is_alive() for thread in self.threads)

    def add_job(self, job: "Future[Any]") -> None:
        self.jobs.add(job)
        job.add_done_callback(self.jobs.discard)


def is_running(trial: CallTarget) -> bool:
    """Whether a thread or a pool job of this trial's agent is still at work."""
    work = _work.get(trial)
    return work is not None and work.is_running()


def note_job(trial: CallTarget, function: Callable[..., Any], job: "Future[Any]") -> None:
    if not in_harness.get() and _may_call_tools(function):
        _work.setdefault(trial, BackgroundWork()).add_job(job)


def is_agents_code(code: CodeType) -> bool:
    """Whether this is the user's code, or one of the functions in `env.tools`."""
    return is_users_code(code) or code.co_filename == python.__file__


def _may_call_tools(function: Any) -> bool:
    while isinstance(function, partial):
        in_context = isinstance(getattr(function.func, "__self__", None), contextvars.Context)
        function = function.args[0] if in_context and function.args else function.func
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return isinstance(code, CodeType) and is_agents_code(code)


def _target(thread: threading.Thread) -> Any:
    if isinstance(thread, threading.Timer):
        return thread.function if (thread.interval or 0) < WAIT_SECONDS else None
    return getattr(thread, "_target", None) or type(thread).run


def _callers_work() -> BackgroundWork | None:
    if in_harness.get():
        return None
    if (trial := current_trial.get()) is not None:
        return _work.setdefault(trial, BackgroundWork())
    inherited = _thread_work.get(threading.current_thread())
    return inherited() if inherited else None


def _tracking_start(start: Callable[[threading.Thread], None]) -> Callable[..., None]:
    def tracking(thread: threading.Thread) -> None:
        if _may_call_tools(_target(thread)) and (work := _callers_work()):
            _thread_work[thread] = weakref.ref(work)
            with work.lock:
                work.threads.add(thread)
        start(thread)

    return tracking


tracking_threads = SharedPatch(partial(wrapped, threading.Thread, "start", _tracking_start))
