"""Interrupts a tool call that exceeds its time limit."""

import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from chaos.core import threads
from chaos.core.clock import real_monotonic

_REPEAT_SECONDS = 0.05


class CallTimedOut(BaseException):
    """A BaseException, so that `except Exception` in a tool cannot swallow it."""


def within(seconds: float, work: Callable[[], Any]) -> Any:
    """Run `work` with a timeout, on this thread if possible, for thread-bound connections."""
    if threading.current_thread() is threading.main_thread() and hasattr(signal, "setitimer"):
        return _by_alarm(seconds, work)
    return _on_a_thread(seconds, work)


def result_within(seconds: float, future: Future[Any]) -> Any:
    if not wait([future], seconds).done:
        future.cancel()
        raise CallTimedOut
    return future.result()


def _by_alarm(seconds: float, work: Callable[[], Any]) -> Any:
    """Time out with SIGALRM, which also interrupts sleeps, socket waits and regular expressions."""
    if sys.platform == "win32":
        raise NotImplementedError("Windows has no SIGALRM.")
    running, fired = True, False

    def on_alarm(*_: object) -> None:
        nonlocal fired
        if running:
            fired = True
            raise CallTimedOut

    started = real_monotonic()
    handler = signal.signal(signal.SIGALRM, on_alarm)
    previous_timer, interval = signal.setitimer(signal.ITIMER_REAL, seconds, _REPEAT_SECONDS)
    try:
        return work()
    finally:
        running = False
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL if handler is None else handler)
        if previous_timer:  # Such as pytest-timeout's.
            left = max(previous_timer - (real_monotonic() - started), 1e-6)
            signal.setitimer(signal.ITIMER_REAL, left, interval)
        if fired:  # A bare `except:` may have turned it into a reply.
            raise CallTimedOut


def _on_a_thread(seconds: float, work: Callable[[], Any]) -> Any:
    started: list[int] = []

    def run() -> Any:
        started.append(threading.get_ident())
        return work()

    future = threads.in_thread(run)
    if wait([future], seconds).done:
        return future.result()
    for thread in started:
        threads.interrupt(thread, CallTimedOut)
    raise CallTimedOut
