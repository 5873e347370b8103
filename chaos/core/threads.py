"""An event loop for the harness's own async work, apart from any agent's."""

import functools
import os
import threading
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

from chaos.core.calls import in_harness

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future

T = TypeVar("T")

_lock = threading.Lock()


def submit(coroutine: Coroutine[Any, Any, T]) -> "Future[T]":
    """Always on the same loop, so that sessions and pools that are bound to it go on working."""
    import asyncio

    async def run() -> T:
        in_harness.set(True)
        return await coroutine

    with _lock:
        loop = _loop()
    return asyncio.run_coroutine_threadsafe(run(), loop)


@functools.cache
def _loop() -> "asyncio.AbstractEventLoop":
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="chaos-background", daemon=True).start()
    return loop


if hasattr(os, "register_at_fork"):  # The loop's thread does not survive a fork.
    os.register_at_fork(after_in_child=_loop.cache_clear)


def in_thread(work: Callable[[], T]) -> "Future[T]":
    """On a thread of its own. A pool would limit concurrency, and hold up the process's exit."""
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
