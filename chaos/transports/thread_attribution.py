"""Tracks which trial a thread belongs to, even where context variables are not inherited."""

import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, NamedTuple

from chaos.core.calls import CallTarget, RunningTool, current_trial, in_harness, running_tool
from chaos.core.late_calls import is_users_code
from chaos.core.patches import SharedPatch, wrapped


class Caller(NamedTuple):
    trial: CallTarget | None
    in_harness: bool
    """True if the caller is the test's own code, such as a tool or a goal, and not the agent."""
    inherited: bool = False
    """True if the trial is known only because it started this thread."""
    tool: RunningTool | None = None
    """Set if the caller is one of the trial's tools, and not a hook or a goal."""

    def target(self, name: str) -> CallTarget | None:
        """Return the trial in which this caller's call of a listed tool is a step, if any."""
        if self.tool is not None:
            return self.tool.trial if self.tool.trial.takes_inner_call(self.tool, name) else None
        return None if self.in_harness else self.trial


_ENDING_SECONDS = 0.05
_thread_owners: weakref.WeakKeyDictionary[threading.Thread, Caller] = weakref.WeakKeyDictionary()


def caller() -> Caller:
    if tool := running_tool.get():
        return Caller(tool.trial, True, False, tool)
    own = Caller(current_trial.get(), in_harness.get())
    inherited = _thread_owners.get(threading.current_thread())
    return own if own.trial or own.in_harness or not inherited else inherited


def _patches() -> ExitStack:
    patches = ExitStack()
    patches.enter_context(wrapped(threading.Thread, "start", _inheriting_start))
    patches.enter_context(wrapped(ThreadPoolExecutor, "submit", _inheriting_submit))
    return patches


def _following() -> ExitStack:
    stack = ExitStack()
    stack.callback(_report_running_threads)
    stack.enter_context(patched_threads)
    return stack


def _report_running_threads() -> None:
    for thread, owner in list(_thread_owners.items()):
        if owner.trial and not owner.in_harness and _runs_users_code(thread):
            thread.join(_ENDING_SECONDS)
            if _runs_users_code(thread):
                owner.trial.late_call_reporter().of_running_thread(thread.name)


def _runs_users_code(thread: threading.Thread) -> bool:
    """Return whether the thread is in the user's code, or is a timer that is still to fire."""
    frame = sys._current_frames().get(thread.ident or 0) if thread.is_alive() else None
    if frame is None or thread is threading.current_thread():
        return False
    if isinstance(thread, threading.Timer):
        code = getattr(thread.function, "__code__", None)
        return not thread.finished.is_set() and (code is None or is_users_code(code))
    return any(is_users_code(each.f_code) for each, _ in traceback.walk_stack(frame))


patched_threads = SharedPatch(_patches)
"""While this is active, a new thread or pool job belongs to the trial that started it."""
following_threads = SharedPatch(_following)
"""The same for a run. When the last run ends, it reports the threads that agents left running."""


def _inheriting_start(start: Callable[[threading.Thread], None]) -> Callable[..., None]:
    def inheriting(thread: threading.Thread) -> None:
        _thread_owners[thread] = caller()._replace(inherited=True)
        start(thread)

    return inheriting


def _inheriting_submit(submit: Callable[..., Any]) -> Callable[..., Any]:
    def inheriting(pool: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        owner = caller()

        def job() -> Any:
            _thread_owners[threading.current_thread()] = owner
            return function(*args, **kwargs)

        return submit(pool, job)

    return inheriting
