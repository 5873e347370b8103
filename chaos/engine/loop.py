"""Running an async agent on an event loop, from the thread that plays its trial."""

import asyncio
import contextvars
import os
import threading
import weakref
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from chaos.core.calls import CallTarget, current_trial

_lock = threading.Lock()
_shared: "EventLoop | None" = None
_owners: weakref.WeakKeyDictionary[asyncio.Task[Any], CallTarget] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class EventLoop:
    loop: asyncio.AbstractEventLoop
    thread: int


def shared_loop() -> EventLoop:
    """One loop for the process, so that a client made at import time works in every run."""
    global _shared
    with _lock:
        if _shared is None:
            loop = asyncio.new_event_loop()
            loop.set_task_factory(_track)
            thread = threading.Thread(target=_serve, args=(loop,), name="chaos-loop", daemon=True)
            thread.start()
            _shared = EventLoop(loop, thread.ident or 0)
        return _shared


def retire(thread: int) -> None:
    """If the shared loop's thread is this one, which is blocked, later trials get a new loop."""
    global _shared
    with _lock:
        if _shared is not None and _shared.thread == thread:
            _shared = None


def _forget_the_parents_loop() -> None:
    """Its thread does not survive a fork."""
    global _lock, _shared
    _lock, _shared = threading.Lock(), None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parents_loop)


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    asyncio.set_event_loop(loop)
    while True:
        with suppress(BaseException):  # One agent's sys.exit must not end the others' loop.
            loop.run_forever()


def _track(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
    task = asyncio.Task(coroutine, loop=loop, **options)
    if (path := current_trial.get()) is not None:
        _owners[task] = path
    return task


class AgentTask:
    def __init__(self, awaitable: Awaitable[Any], on: EventLoop, path: CallTarget) -> None:
        self.on = on
        self._path = path
        self._awaitable = awaitable
        self._task: asyncio.Task[None] | None = None  # The loop holds it only weakly.
        self._done = threading.Event()
        self._answer: Any = None
        self._error: BaseException | None = asyncio.CancelledError()
        on.loop.call_soon_threadsafe(self._start, context=contextvars.copy_context())

    def result(self) -> Any:
        self._done.wait()
        self.cancel()  # Whatever the agent left running.
        if self._error is not None:
            raise self._error
        return self._answer

    def cancel(self) -> None:
        with suppress(RuntimeError):  # The caller's loop may have closed.
            self.on.loop.call_soon_threadsafe(self._cancel)

    def hogs_the_loop(self) -> bool:
        return self._running_for() is self._path

    def is_held_up(self) -> bool:
        """Whether another trial, which still has time, has the loop now."""
        other = self._running_for()
        return other is not None and other is not self._path and not other.is_over

    def _running_for(self) -> CallTarget | None:
        running = asyncio.current_task(self.on.loop)
        return None if running is None else _owners.get(running)

    def _start(self) -> None:
        self._task = self.on.loop.create_task(self._run())
        _owners[self._task] = self._path
        self._task.add_done_callback(lambda _: self._done.set())

    async def _run(self) -> None:
        try:
            self._answer = await self._awaitable
            self._error = None
        except BaseException as error:
            self._error = error

    def _cancel(self) -> None:
        for task in asyncio.all_tasks(self.on.loop):
            if _owners.get(task) is self._path:
                task.cancel()
