"""Handling SIGTERM as Ctrl-C, and deferring both while something is saved."""

import math
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from chaos.core.clock import real_monotonic

TERMINATED = 128 + signal.SIGTERM
"""The exit code that a shell gives for a program that SIGTERM ended."""

_DUPLICATE_SECONDS = 5


class Terminated(KeyboardInterrupt):
    """Raised in the main thread on SIGTERM."""


class TerminatedExit(SystemExit, Terminated):
    """`Terminated` for a plain script: if nothing catches it, Python exits with its code."""


class _SigtermHandler:
    def __init__(self, kind: type[Terminated]) -> None:
        self.users = 0
        self._kind = kind
        self._last = -math.inf

    def __call__(self, *_: object) -> None:
        # One cancel often arrives twice, from the process group and from a wrapper such as
        # `timeout`. The second must not interrupt the cleanup that the first began.
        if real_monotonic() - self._last > _DUPLICATE_SECONDS:
            self._last = real_monotonic()
            raise self._kind(TERMINATED if self._kind is TerminatedExit else "SIGTERM")


@contextmanager
def sigterm_raises(kind: type[Terminated]) -> Iterator[None]:
    """Make SIGTERM raise `kind` during the block, unless it is already handled or ignored."""
    handler = signal.getsignal(signal.SIGTERM)
    if handler is signal.SIG_DFL:
        handler = _SigtermHandler(kind)
    if not (isinstance(handler, _SigtermHandler) and _in_main_thread()):
        yield
        return
    signal.signal(signal.SIGTERM, handler)
    handler.users += 1  # Blocks in async code overlap, and need not nest.
    try:
        yield
    finally:
        handler.users -= 1
        if not handler.users and signal.getsignal(signal.SIGTERM) is handler:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def terminate_main_thread() -> None:
    """From any thread, act as if SIGTERM had arrived, if we are handling it."""
    if not isinstance(signal.getsignal(signal.SIGTERM), _SigtermHandler):
        return
    if hasattr(signal, "pthread_kill"):  # Unlike `raise_signal`, it also ends a blocking call.
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
    else:
        signal.raise_signal(signal.SIGTERM)


@contextmanager
def interrupt_held() -> Iterator[None]:
    """Defer the first Ctrl-C or SIGTERM until the block ends. A second interrupts it."""
    handlers: dict[int, Any] = {
        number: handler
        for number in (signal.SIGINT, signal.SIGTERM)
        if (handler := signal.getsignal(number)) is signal.default_int_handler
        or isinstance(handler, _SigtermHandler)
        if _in_main_thread()
    }
    held: list[KeyboardInterrupt] = []

    def hold(number: int, frame: object) -> None:
        try:
            handlers[number](number, frame)
        except KeyboardInterrupt as interrupt:
            if held:
                raise
            held.append(interrupt)

    try:
        for number in handlers:
            signal.signal(number, hold)
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if held:
        raise held[0]


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _reset_in_child() -> None:
    """A forked child must still die of SIGTERM, which is how multiprocessing ends it."""
    if isinstance(signal.getsignal(signal.SIGTERM), _SigtermHandler):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_in_child)
