"""Tracks the threads and pool jobs that an agent starts, so that its trial can wait for them.

In production their calls take effect after the agent has returned, so the verdict must see them.
"""

import contextvars
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

from chaos.core.calls import CallTarget, current_trial, in_harness
from chaos.core.clock import real_monotonic
from chaos.core.late_calls import is_users_code
from chaos.core.patches import SharedPatch, wrapped
from chaos.transports import python

if TYPE_CHECKING:
    from concurrent.futures import Future

WAIT_SECONDS = 1.5
"""A thread may never end, as a heartbeat does not, so the wait is short."""
_SETTLE_SECONDS = 0.01
"""How long idle work is still watched, as it may just have been handed something to do."""

Position = tuple[tuple[CodeType, int], ...]
"""Where a thread or a task stands in the agent's own code. It is empty if that is not known."""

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

    def positions(self) -> list[Position]:
        with self.lock:
            alive = [thread.ident for thread in self.threads if thread.is_alive()]
        frames = sys._current_frames() if alive else {}
        return [()] * len(self.jobs) + [_thread_position(frames.get(each or 0)) for each in alive]

    def add_job(self, job: "Future[Any]") -> None:
        self.jobs.add(job)
        job.add_done_callback(self.jobs.discard)


class IdleWork:
    """Where a run's leftover work has sat out a whole wait with no call, as a heartbeat does.

    A later trial that went the same way does not wait again for work that stands there.
    """

    def __init__(self) -> None:
        self._idle: dict[Hashable, set[Position]] = {}
        self._has_called: set[Hashable] = set()

    def wait(
        self,
        course: Hashable,
        running: Callable[[], list[Position]],
        wind_down: Callable[[Callable[[], bool], float], None],
        calls: Callable[[], int],
    ) -> None:
        """Wait for the `running` work. `course` is equal for trials that went the same way."""
        idle = set() if course in self._has_called else self._idle.get(course, set())
        before, start = calls(), real_monotonic()
        busy_at = start
        seen: set[Position] = set()

        def is_busy() -> bool:
            nonlocal busy_at
            now, found = real_monotonic(), running()
            if now - start > WAIT_SECONDS * 0.9:  # Work that ended before then is not idle.
                seen.update(filter(None, found))
            if not idle.issuperset(found):
                busy_at = now
            return bool(found) and now - busy_at < _SETTLE_SECONDS

        wind_down(is_busy, WAIT_SECONDS)
        if calls() != before:
            self._has_called.add(course)
        elif real_monotonic() - start >= WAIT_SECONDS:
            self._idle[course] = idle | seen


def positions(trial: CallTarget) -> list[Position]:
    """Return where each thread and pool job of this trial's agent stands, if still at work."""
    work = _work.get(trial)
    return work.positions() if work else []


def position_of(frames: Iterable[FrameType]) -> Position:
    return tuple((each.f_code, each.f_lineno) for each in frames if is_agents_code(each.f_code))


def _thread_position(frame: FrameType | None) -> Position:
    if frame and frame.f_code is threading.Condition.wait.__code__:
        names = frame.f_locals
        if names.get("waiter") not in names["self"]._waiters:
            return ()  # It has been woken, as by an item in its queue, and has yet to run.
    return position_of(each for each, _ in traceback.walk_stack(frame)) if frame else ()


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
