"""The harness's threads and event loops, and the one way to interrupt a thread."""

import contextvars
import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from chaos.core.calls import CallTarget, current_trial, in_harness

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future

T = TypeVar("T")

_BLOCKED_AFTER, _STILL_BLOCKED_AFTER = 2.0, 0.1


@dataclass(eq=False)
class EventLoop:
    loop: "asyncio.AbstractEventLoop"
    thread: int
    was_blocked: bool = False


LoopSource = Callable[[], EventLoop]

user_loop: contextvars.ContextVar[LoopSource | None] = contextvars.ContextVar(
    "user_loop", default=None
)
"""The loop on which `run_user_coroutine` runs async tools and hooks."""

task_owners: "weakref.WeakKeyDictionary[asyncio.Task[Any], CallTarget]" = (
    weakref.WeakKeyDictionary()
)
"""The trial whose agent started each task."""

awaited_loops: dict[int, int] = {}
"""For each thread that waits in `run_user_coroutine`, the thread on which the coroutine runs."""

_lock = threading.Lock()
_loops: dict[str, EventLoop] = {}


def agent_loop() -> EventLoop:
    """Return the loop that async agents share, so a client made at import works in all runs."""
    return _loop("chaos-loop")


def retire_agent_loop(blocked_thread: int) -> None:
    """Give later trials a new agent loop, if the present one runs on this thread."""
    with _lock:
        if (shared := _loops.get("chaos-loop")) and shared.thread == blocked_thread:
            del _loops["chaos-loop"]


def submit(coroutine: Coroutine[Any, Any, T]) -> "Future[T]":
    """Run the harness's own async work on a background loop, which no agent can block."""
    import asyncio

    async def run() -> T:
        in_harness.set(True)
        return await coroutine

    return asyncio.run_coroutine_threadsafe(run(), _loop("chaos-background").loop)


def run_user_coroutine(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run an async tool or hook on `user_loop`, to which its connections may be bound.

    If the agent blocks that loop while it waits for this very call, use the background loop.
    """
    import asyncio
    from concurrent.futures import Future, wait

    source = user_loop.get()
    if source is None or (home := source()).thread == threading.get_ident():
        return submit(coroutine).result()
    waiter, claim, started = threading.get_ident(), threading.Lock(), threading.Event()
    outcome: Future[T] = Future()

    async def run() -> None:
        if claim.acquire(blocking=False):
            started.set()
            in_harness.set(True)
            awaited_loops[waiter] = home.thread
            try:
                settle = partial(outcome.set_result, await coroutine)
            except BaseException as error:  # A task's SystemExit would stop the caller's loop.
                settle = partial(outcome.set_exception, error)
            del awaited_loops[waiter]
            settle()

    if not home.loop.is_closed():
        asyncio.run_coroutine_threadsafe(run(), home.loop)
        started.wait(_STILL_BLOCKED_AFTER if home.was_blocked else _BLOCKED_AFTER)
    if claim.acquire(blocking=False):
        home.was_blocked = True
        return submit(coroutine).result()
    home.was_blocked = False
    while not wait([outcome], timeout=1).done:
        if home.loop.is_closed():
            raise RuntimeError("The event loop closed while an async tool or hook ran on it.")
    return outcome.result()


def in_thread(work: Callable[[], T]) -> "Future[T]":
    """Run `work` on a new thread. A pool would limit concurrency, and delay the process's exit."""
    from concurrent.futures import Future

    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        in_harness.set(True)
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="chaos-call", daemon=True).start()
    return future


def interrupt(thread: int, exception: type[BaseException]) -> None:
    """Raise `exception` in a thread, as soon as it runs any Python."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(exception))


def _loop(name: str) -> EventLoop:
    import asyncio

    with _lock:
        if name not in _loops:
            loop = asyncio.new_event_loop()
            loop.set_task_factory(_owned_task)
            thread = threading.Thread(target=_serve, args=(loop,), name=name, daemon=True)
            thread.start()
            _loops[name] = EventLoop(loop, thread.ident or 0)
        return _loops[name]


def _serve(loop: "asyncio.AbstractEventLoop") -> None:
    import asyncio

    asyncio.set_event_loop(loop)
    while True:
        with suppress(BaseException):  # One agent's sys.exit must not end the others' loop.
            loop.run_forever()


def _owned_task(
    loop: "asyncio.AbstractEventLoop", coroutine: Any, **options: Any
) -> "asyncio.Task[Any]":
    import asyncio

    task = asyncio.Task(coroutine, loop=loop, **options)
    if (trial := current_trial.get()) is not None and not in_harness.get():
        task_owners[task] = trial
    return task


def _forget_loops() -> None:
    """Their threads do not survive a fork."""
    global _lock
    _lock = threading.Lock()
    _loops.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_loops)
