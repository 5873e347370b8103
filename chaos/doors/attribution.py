"""Knowing which trial a thread works for, also where context variables are lost."""

import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from chaos.core.patching import wrapped
from chaos.core.stage import Path, current_path

_working_for: weakref.WeakKeyDictionary[threading.Thread, Path | None]
_working_for = weakref.WeakKeyDictionary()


def calling_trial() -> Path | None:
    return current_path.get() or _working_for.get(threading.current_thread())


@contextmanager
def following_threads() -> Iterator[None]:
    """Meanwhile, a new thread or a pool's job works for the trial that started it."""
    with (
        wrapped(threading.Thread, "start", _inheriting_start),
        wrapped(ThreadPoolExecutor, "submit", _inheriting_submit),
    ):
        yield


def _inheriting_start(start: Callable[[threading.Thread], None]) -> Callable[..., None]:
    def inheriting(thread: threading.Thread) -> None:
        if (path := calling_trial()) is not None:
            _working_for[thread] = path
        start(thread)

    return inheriting


def _inheriting_submit(submit: Callable[..., Any]) -> Callable[..., Any]:
    def inheriting(pool: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        path = calling_trial()

        def job() -> Any:
            _working_for[threading.current_thread()] = path
            return function(*args, **kwargs)

        return submit(pool, job)

    return inheriting
