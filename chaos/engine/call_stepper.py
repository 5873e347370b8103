"""Advances a trial's open calls through the layers, one at a time, under the trial's lock."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from chaos.core import threads
from chaos.core.backend import Backend
from chaos.core.calls import ToolRequest, ToolResponse, UserCall, Work, in_harness
from chaos.core.clock import real_monotonic, real_sleep
from chaos.core.errors import Abandoned, Stopped
from chaos.core.trajectory import ABANDONED
from chaos.engine.context import POLL_SECONDS, TrialContext

_LOCK_TIMEOUT = 10.0
_RETRY_SECONDS = 0.002
_BLOCKED_LOOP = (
    "A sync tool call blocked the event loop while another call, after a fault, needed that loop "
    "for an async tool or hook. From async code, call sync tools through env.aio or "
    "asyncio.to_thread."
)
Progress = ToolResponse | UserCall | float
"""Where a call has got to: its response, the user's tool to run, or the seconds to wait."""


@dataclass(slots=True, eq=False)
class OpenCall:
    request: ToolRequest
    entry: Callable[[ToolRequest], Work]
    work: Work | None = None


class CallStepper:
    """Every entry to the layers goes through here.

    Attributes:
        waiting: The calls that a layer has told to wait.
        user_calls: The calls whose tool is the user's own, until its result is recorded.
    """

    def __init__(self, context: TrialContext, backend: Backend) -> None:
        self.context = context
        self.blocking = backend.blocking
        self.waiting: set[OpenCall] = set()
        self.user_calls: dict[OpenCall, UserCall] = {}
        self._backend = backend
        self._has_user_tools = backend.has_user_tools
        self._lock_holder = 0
        self._advancing: OpenCall | None = None

    @property
    def running_tool(self) -> str | None:
        """The name of a tool whose call is being carried out now."""
        return next((call.request.tool for call in self.calls_under_way), None)

    @property
    def calls_under_way(self) -> list[OpenCall]:
        return [call for call in (self._advancing, *self.user_calls) if call]

    def acquire_when_idle(self) -> bool:
        """Take the lock once the calls under way have ended. Return False if they take too long."""
        if not self.user_calls:
            return self.context.lock.acquire(True, _LOCK_TIMEOUT)
        deadline = real_monotonic() + _LOCK_TIMEOUT
        while self.user_calls and real_monotonic() < deadline:
            real_sleep(_RETRY_SECONDS)
        return self.context.lock.acquire(True, max(deadline - real_monotonic(), 0))

    def try_advance(self, call: OpenCall) -> Progress | None:
        """Start a call on the event loop's own thread. Return None if that could block the loop.

        Parallel calls of the user's tools then start in the order in which they were made.
        """
        lock = self.context.lock
        if not self.blocking:
            return self.advance(call)
        if not (self._has_user_tools and lock.acquire(blocking=False)):
            return None
        try:
            return self.advance(call)
        finally:
            lock.release()

    def advance(self, call: OpenCall) -> Progress:
        """Run the layers, under the lock, until they yield or give the response."""
        context = self.context
        # A tool that has run must be recorded, even if the trial has ended meanwhile.
        has_run = self.user_calls.get(call)
        if context.is_over and not has_run:
            self._refuse(call)
        locked = context.lock.acquire(False) or self._acquire_lock()
        try:
            if not has_run:
                self._refuse(call) if context.is_over else context.check_open()
            progress = self._step_layers(call, locked)
        finally:
            if has_run and self.user_calls.get(call) is has_run:  # A guard may have retried it.
                self.user_calls.pop(call, None)
            if locked:
                context.lock.release()
        if type(progress) is ToolResponse:
            context.check_open()
        return progress

    def drop_abandoned(self) -> None:
        for call in list(self.waiting):
            if call.request.gave_up and call.request.gave_up():
                self.abandon(call)

    def abandon(self, call: OpenCall) -> None:
        """Record a call as one whose client stopped waiting."""
        context = self.context
        if user_call := self.user_calls.get(call):
            user_call.done = True
        if not context.lock.acquire(timeout=0 if context.is_over else _LOCK_TIMEOUT):
            self.user_calls.pop(call, None)
            return
        harness, loop = in_harness.set(True), threads.user_loop.set(context.user_loop)
        context.clock.pause()
        try:
            self._lock_holder = threading.get_ident()
            if call is not self._advancing:
                self.waiting.discard(call)
                if call.work:
                    call.work.close()
        except Exception as error:
            context.fail(error)
        finally:
            self.user_calls.pop(call, None)
            context.clock.resume()
            in_harness.reset(harness)
            threads.user_loop.reset(loop)
            context.lock.release()

    def _refuse(self, call: OpenCall) -> None:
        """Raise `Stopped` for a call to a trial that is over, and report it if it is a new one."""
        if call.work is None:
            self.context.late_call_reporter().of_call(call.request.tool)
        self.context.check_open()

    def _step_layers(self, call: OpenCall, locked: bool) -> Progress:
        context = self.context
        context.bookkeeping_only = self._has_user_tools and call.work is None
        outer, self._advancing = self._advancing, call
        harness, loop = in_harness.set(True), None
        if self.blocking:
            loop = threads.user_loop.set(context.user_loop)
            self._lock_holder = threading.get_ident() if locked else self._lock_holder
        context.clock.pause()
        try:
            if call.work is None:
                call.work = call.entry(call.request)
            try:
                progress = next(call.work)
            except StopIteration as done:
                return done.value or ToolResponse(None, ABANDONED, Abandoned())
            if isinstance(progress, UserCall):
                self.user_calls[call] = progress
            return progress
        except Stopped:
            raise
        except BaseException as error:
            context.fail(error)
            raise Stopped("This trial is over.") from None
        finally:
            context.clock.resume()
            context.bookkeeping_only, self._advancing = False, outer
            in_harness.reset(harness)
            if loop:
                threads.user_loop.reset(loop)

    def _acquire_lock(self) -> bool:
        """Take the lock. Return False if its holder awaits an async tool or hook on this thread.

        That holder cannot go on until this thread returns to its event loop, so this call may run.
        """
        context = self.context
        while not context.lock.acquire(timeout=POLL_SECONDS):
            if threads.awaited_loops.get(self._lock_holder) == threading.get_ident():
                if context.faults_in_progress or self._backend.has_counterfactuals:
                    context.fail(RuntimeError(_BLOCKED_LOOP))
                    context.check_open()
                return False
        return True
