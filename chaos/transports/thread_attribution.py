"""Tracks which trial a thread belongs to, even where context variables are not inherited."""

import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, NamedTuple

from chaos.core.calls import CallTarget, current_trial, in_harness
from chaos.core.patches import SharedPatch, wrapped


class Caller(NamedTuple):
    trial: CallTarget | None
    in_harness: bool
    """True if the caller is the test's own code, such as a tool or a goal, and not the agent."""
    inherited: bool = False
    """True if the trial is known only because it started this thread."""


_thread_owners: weakref.WeakKeyDictionary[threading.Thread, Caller] = weakref.WeakKeyDictionary()


def caller() -> Caller:
    own = Caller(current_trial.get(), in_harness.get())
    inherited = _thread_owners.get(threading.current_thread())
    return own if own.trial or own.in_harness or not inherited else inherited


def _patches() -> ExitStack:
    patches = ExitStack()
    patches.enter_context(wrapped(threading.Thread, "start", _inheriting_start))
    patches.enter_context(wrapped(ThreadPoolExecutor, "submit", _inheriting_submit))
    return patches


following_threads = SharedPatch(_patches)
"""While this is active, a new thread or pool job belongs to the trial that started it."""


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
