"""Does what a layer yields, outside the trial's lock: waits, or runs the user's own tool."""

import contextvars
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from chaos.core import threads
from chaos.core.calls import ToolResponse, UserCall, in_harness
from chaos.core.clock import real_monotonic, real_sleep
from chaos.core.errors import Abandoned, Restarted, Stopped
from chaos.core.trajectory import ABANDONED
from chaos.engine.call_stepper import CallStepper, OpenCall, Progress
from chaos.engine.context import POLL_SECONDS

if TYPE_CHECKING:
    from concurrent.futures import Future


def wait_for(stepper: CallStepper, call: OpenCall, progress: Progress) -> ToolResponse:
    """Carry a call from `progress` to its end, on this thread."""
    while not isinstance(progress, ToolResponse):
        if isinstance(progress, UserCall):
            progress = _run_user_call(stepper, call, progress)
            continue
        for pause in _pauses(stepper, call, progress):
            real_sleep(pause)
            stepper.drop_abandoned()
        progress = stepper.advance(call)
    return progress


async def await_call(
    stepper: CallStepper, call: OpenCall, own_errors: Callable[[], AbstractContextManager[None]]
) -> ToolResponse:
    """Carry a new call to its end without blocking the event loop."""
    import asyncio

    in_thread: Future[Any] | None = None

    async def off_the_loop(work: Callable[..., Any], *args: Any) -> Any:
        nonlocal in_thread
        with own_errors():
            in_thread = threads.in_thread(partial(contextvars.copy_context().run, work, *args))
        return await asyncio.wrap_future(in_thread)

    await asyncio.sleep(0)  # Even a loop of refused calls must let itself be cancelled.
    blocking = stepper.blocking
    if stepper.waiting:
        await off_the_loop(stepper.drop_abandoned) if blocking else stepper.drop_abandoned()
    try:
        progress = stepper.try_advance(call)
        while not isinstance(progress, ToolResponse):
            if isinstance(progress, UserCall) and progress.arun:
                with _running(stepper, progress):
                    progress.reply = await progress.arun()
            elif isinstance(progress, UserCall):
                progress = await off_the_loop(_run_user_call, stepper, call, progress)
                continue
            elif progress is not None:
                for pause in _pauses(stepper, call, progress):
                    # Not asyncio.sleep, which never ends while freezegun stops the clock.
                    await asyncio.wrap_future(threads.in_thread(partial(real_sleep, pause)))
                    if not blocking:
                        stepper.drop_abandoned()
                    elif any(each.request.gave_up for each in list(stepper.waiting)):
                        await off_the_loop(stepper.drop_abandoned)
            advance = stepper.advance
            progress = await off_the_loop(advance, call) if blocking else advance(call)
        return progress
    except asyncio.CancelledError:
        if not blocking:
            stepper.abandon(call)
        elif in_thread and not in_thread.done():  # A thread cannot be cancelled.
            in_thread.add_done_callback(lambda _: threads.in_thread(partial(stepper.abandon, call)))
        else:
            await off_the_loop(stepper.abandon, call)
        raise
    except BaseException:
        stepper.abandon(call)
        raise


def _run_user_call(stepper: CallStepper, call: OpenCall, user_call: UserCall) -> Progress:
    def run() -> None:
        try:
            with _running(stepper, user_call):
                user_call.reply = user_call.run()
        except BaseException:
            stepper.user_calls.pop(call, None)
            raise

    if (gave_up := call.request.gave_up) is None:
        run()
        return stepper.advance(call)
    # The client may time out, while the tool goes on as a real server would.
    from concurrent.futures import wait

    running = threads.in_thread(partial(contextvars.copy_context().run, run))
    while not wait([running], POLL_SECONDS).done:
        if gave_up() or stepper.context.stopped:
            call.request.timed_out = True
            running.add_done_callback(lambda _: _finish_unheard(stepper, call))
            stepper.context.check_open()
            return ToolResponse(None, ABANDONED, Abandoned())
    running.result()
    return stepper.advance(call)


def _finish_unheard(stepper: CallStepper, call: OpenCall) -> None:
    """Record the rest of a call whose client has timed out."""
    with suppress(Stopped):
        wait_for(stepper, call, stepper.advance(call))


@contextmanager
def _running(stepper: CallStepper, user_call: UserCall) -> Iterator[None]:
    """Surround the user's own tool. The calls that it makes are not the agent's."""
    harness, loop = in_harness.set(True), threads.user_loop.set(stepper.context.user_loop)
    user_call.thread = threading.get_ident()
    try:
        yield
    except (Exception, SystemExit, Restarted) as error:
        user_call.error = error
    finally:
        user_call.done = True
        with suppress(ValueError):  # The garbage collector closes a task in another context.
            in_harness.reset(harness)
            threads.user_loop.reset(loop)


def _pauses(stepper: CallStepper, call: OpenCall, seconds: float) -> Iterator[float]:
    """Split a real wait into short ones, so that it ends when the client gives up."""
    end = real_monotonic() + seconds
    stepper.waiting.add(call)
    try:
        while call in stepper.waiting and not stepper.context.is_over:
            if (left := end - real_monotonic()) <= 0:
                return
            yield min(left, POLL_SECONDS)
    finally:
        stepper.waiting.discard(call)
