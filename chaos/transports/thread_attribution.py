"""Knowing which trial a thread works for, also where context variables are lost."""

import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, NamedTuple

from chaos.core.calls import CallTarget, current_trial, in_harness
from chaos.core.patches import SharedPatch, wrapped


class Caller(NamedTuple):
    path: CallTarget | None
    in_harness: bool
    """The code is the test's own, such as a tool or a goal, and not the agent's."""
    inherited: bool = False
    """Known only from which trial started the thread."""


_working_for: weakref.WeakKeyDictionary[threading.Thread, Caller] = weakref.WeakKeyDictionary()


def caller() -> Caller:
    own = Caller(current_trial.get(), in_harness.get())
    inherited = _working_for.get(threading.current_thread())
    return own if own.path or own.in_harness or not inherited else inherited


def _patches() -> ExitStack:
    patches = ExitStack()
    patches.enter_context(wrapped(threading.Thread, "start", _inheriting_start))
    patches.enter_context(wrapped(ThreadPoolExecutor, "submit", _inheriting_submit))
    return patches


following_threads = SharedPatch(_patches)
"""Meanwhile, a new thread or a pool's job works for the trial that started it."""


def _inheriting_start(start: Callable[[threading.Thread], None]) -> Callable[..., None]:
    def inheriting(thread: threading.Thread) -> None:
        _working_for[thread] = caller()._replace(inherited=True)
        start(thread)

    return inheriting


def _inheriting_submit(submit: Callable[..., Any]) -> Callable[..., Any]:
    def inheriting(pool: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        who = caller()

        def job() -> Any:
            _working_for[threading.current_thread()] = who
            return function(*args, **kwargs)

        return submit(pool, job)

    return inheriting
