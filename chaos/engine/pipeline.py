"""Carries one trial's tool calls, sync or async, through the layers:

    transport -> guards -> step recorder -> faults -> backend

Each layer is a generator. The pipeline advances it while holding the trial's lock, and releases the
lock whenever it yields: a number of seconds to wait, or a call of the user's own tool.
"""

import contextvars
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from chaos.core import threads
from chaos.core.answer_claims import final_answer
from chaos.core.calls import (
    Backend,
    ToolRequest,
    ToolResponse,
    UserCall,
    Work,
    current_trial,
    in_harness,
)
from chaos.core.clock import real_monotonic, real_sleep
from chaos.core.errors import Abandoned, Stopped
from chaos.core.guard import Guard
from chaos.core.late_calls import LateCallReporter
from chaos.core.trajectory import ABANDONED, Moment, Trajectory
from chaos.engine.context import POLL_SECONDS, TrialContext
from chaos.engine.escalation_tools import ASK, ESCALATE
from chaos.engine.guards import GuardLayer
from chaos.engine.injection import FaultLayer, TargetedFault
from chaos.engine.step_recorder import StepRecorder
from chaos.transports.python import unwrap

if TYPE_CHECKING:
    from concurrent.futures import Future

_LOCK_TIMEOUT = 10.0
_RETRY_SECONDS = 0.002
_BLOCKED_LOOP = (
    "A sync tool call blocked the event loop while another call, after a fault, needed that loop "
    "for an async tool or hook. From async code, call sync tools through env.aio or "
    "asyncio.to_thread."
)
_this_thread = threading.local()
_Progress = ToolResponse | UserCall | float


@dataclass(slots=True, eq=False)
class _OpenCall:
    request: ToolRequest
    entry: Callable[[ToolRequest], Work]
    work: Work | None = None


class ToolPipeline:
    def __init__(
        self,
        context: TrialContext,
        backend: Backend,
        targets: Sequence[TargetedFault],
        seed: int,
        twin: Trajectory | None,
        handover_tools: Collection[str],
        guards: Sequence[Guard],
        guards_from: int,
    ) -> None:
        self.context = context
        self.backend = backend
        self.tools = tools = {**backend.tools, ESCALATE.name: ESCALATE}
        if backend.has_user:
            tools[ASK.name] = ASK
        self.faults = FaultLayer(context, backend, tools, targets, seed, twin)
        self.withdrawn = self.faults.tool_changes.withdrawn
        self._recorder = recorder = StepRecorder(context, backend, self.faults, handover_tools)
        self.guards: GuardLayer | None = None
        self._entry = recorder.handle
        if guards:
            self.guards = GuardLayer(context, backend, recorder, tools, guards, guards_from)
            self._entry = self.guards.handle
        self._blocking, self._has_user_tools = backend.blocking, backend.has_user_tools
        self._lock_holder = 0
        self._advancing: _OpenCall | None = None
        self._waiting: set[_OpenCall] = set()
        self._user_calls: dict[_OpenCall, UserCall] = {}

    def send(self, request: ToolRequest) -> ToolResponse:
        _this_thread.pipeline = self
        call = self._accept(request)
        if self._waiting:
            self._drop_abandoned()
        progress = self._advance(call)
        return progress if type(progress) is ToolResponse else self._wait_for(call, progress)

    async def asend(self, request: ToolRequest) -> ToolResponse:
        import asyncio

        call = self._accept(request)
        in_thread: Future[Any] | None = None

        async def off_the_loop(work: Callable[..., Any], *args: Any) -> Any:
            nonlocal in_thread
            with self.own_errors():
                in_thread = threads.in_thread(partial(contextvars.copy_context().run, work, *args))
            return await asyncio.wrap_future(in_thread)

        await asyncio.sleep(0)  # Even a loop of refused calls must let itself be cancelled.
        blocking = self._blocking
        if self._waiting:
            await off_the_loop(self._drop_abandoned) if blocking else self._drop_abandoned()
        try:
            progress = self._try_advance(call)
            while not isinstance(progress, ToolResponse):
                if isinstance(progress, UserCall) and progress.arun:
                    with self._running(progress):
                        progress.reply = await progress.arun()
                elif isinstance(progress, UserCall):
                    progress = await off_the_loop(self._run_user_call, call, progress)
                    continue
                elif progress is not None:
                    for pause in self._pauses(call, progress):
                        # Not asyncio.sleep, which never ends while freezegun stops the clock.
                        await asyncio.wrap_future(threads.in_thread(partial(real_sleep, pause)))
                        if not blocking:
                            self._drop_abandoned()
                        elif any(each.request.gave_up for each in list(self._waiting)):
                            await off_the_loop(self._drop_abandoned)
                advance = self._advance
                progress = await off_the_loop(advance, call) if blocking else advance(call)
            return progress
        except asyncio.CancelledError:
            if not blocking:
                self._abandon(call)
            elif in_thread and not in_thread.done():  # A thread cannot be cancelled.
                in_thread.add_done_callback(
                    lambda _: threads.in_thread(partial(self._abandon, call))
                )
            else:
                await off_the_loop(self._abandon, call)
            raise
        except BaseException:
            self._abandon(call)
            raise

    def review(self, answer: Any) -> Any:
        """Return what is to stand as the agent's answer, once the guards have seen it."""
        if self.guards is None or not self.guards.reviews_answer:
            return answer
        with self.own_errors():
            request = ToolRequest("return", {"answer": final_answer(answer)})
        call = _OpenCall(request, self.guards.review)
        replacement = unwrap(self._wait_for(call, 0.0))
        return answer if replacement is None else replacement

    @property
    def is_over(self) -> bool:
        return self.context.is_over

    @property
    def agent_returned(self) -> bool:
        return self.context.agent_returned

    def fail(self, error: BaseException) -> None:
        self.context.fail(error)

    def late_call_reporter(self) -> LateCallReporter:
        return self.context.late_call_reporter()

    @property
    def running_tool(self) -> str | None:
        """The name of a tool whose call is being carried out now."""
        calls = [self._advancing, *self._user_calls]
        return next((call.request.tool for call in calls if call), None)

    def close(self) -> Moment:
        """Accept no more calls, and return the moment at which the agent ended."""
        context = self.context
        context.check_time()
        for call in list(self._waiting):
            self._abandon(call)
        context.is_over = True
        return context.clock.tick()

    def acquire_when_idle(self) -> bool:
        """Take the lock once the calls under way have ended. Return False if they take too long."""
        if not self._user_calls:
            return self.context.lock.acquire(True, _LOCK_TIMEOUT)
        deadline = real_monotonic() + _LOCK_TIMEOUT
        while self._user_calls and real_monotonic() < deadline:
            real_sleep(_RETRY_SECONDS)
        return self.context.lock.acquire(True, max(deadline - real_monotonic(), 0))

    def _accept(self, request: ToolRequest) -> _OpenCall:
        if self.context.is_over and current_trial.get() not in (None, self):
            raise Stopped(
                "This tool was made for an earlier trial. Build the agent anew from each `env`."
            )
        request.site = self._recorder.parallel.site(self)
        return _OpenCall(request, self._entry)

    def _wait_for(self, call: _OpenCall, progress: _Progress) -> ToolResponse:
        while not isinstance(progress, ToolResponse):
            if isinstance(progress, UserCall):
                progress = self._run_user_call(call, progress)
                continue
            for pause in self._pauses(call, progress):
                real_sleep(pause)
                self._drop_abandoned()
            progress = self._advance(call)
        return progress

    def _try_advance(self, call: _OpenCall) -> _Progress | None:
        """Start a call on the event loop's own thread. Return None if that could block the loop.

        Parallel calls of the user's tools then start in the order in which they were made.
        """
        lock = self.context.lock
        if not self._blocking:
            return self._advance(call)
        if not (self._has_user_tools and lock.acquire(blocking=False)):
            return None
        try:
            return self._advance(call)
        finally:
            lock.release()

    def _advance(self, call: _OpenCall) -> _Progress:
        """Run the layers, under the lock, until they yield or give the response."""
        context = self.context
        # A tool that has run must be recorded, even if the trial has ended meanwhile.
        has_run = self._user_calls.get(call)
        if context.is_over and not has_run:
            self._refuse(call)
        locked = context.lock.acquire(False) or self._acquire_lock()
        try:
            if not has_run:
                self._refuse(call) if context.is_over else context.check_open()
            progress = self._step_layers(call, locked)
        finally:
            if has_run and self._user_calls.get(call) is has_run:  # A guard may have retried it.
                self._user_calls.pop(call, None)
            if locked:
                context.lock.release()
        if type(progress) is ToolResponse:
            context.check_open()
        return progress

    def _refuse(self, call: _OpenCall) -> None:
        """Raise `Stopped` for a call to a trial that is over, and report it if it is a new one."""
        if call.work is None:
            self.late_call_reporter().of_call(call.request.tool)
        self.context.check_open()

    def _step_layers(self, call: _OpenCall, locked: bool) -> _Progress:
        context = self.context
        context.bookkeeping_only = self._has_user_tools and call.work is None
        outer, self._advancing = self._advancing, call
        harness, loop = in_harness.set(True), None
        if self._blocking:
            loop = threads.user_loop.set(context.user_loop)
            self._lock_holder = threading.get_ident() if locked else self._lock_holder
        context.clock.pause()
        try:
            call.work = call.work or call.entry(call.request)
            progress = next(call.work)
            if isinstance(progress, UserCall):
                self._user_calls[call] = progress
            return progress
        except StopIteration as done:
            response: ToolResponse = done.value or ToolResponse(None, ABANDONED, Abandoned())
            return response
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
                if context.faults_in_progress or self.backend.has_counterfactuals:
                    context.fail(RuntimeError(_BLOCKED_LOOP))
                    context.check_open()
                return False
        return True

    def _run_user_call(self, call: _OpenCall, user_call: UserCall) -> _Progress:
        def run() -> None:
            try:
                with self._running(user_call):
                    user_call.reply = user_call.run()
            except BaseException:
                self._user_calls.pop(call, None)
                raise

        if (gave_up := call.request.gave_up) is None:
            run()
            return self._advance(call)
        # The client may time out, while the tool goes on as a real server would.
        from concurrent.futures import wait

        running = threads.in_thread(partial(contextvars.copy_context().run, run))
        while not wait([running], POLL_SECONDS).done:
            if gave_up() or self.context.stopped:
                call.request.timed_out = True
                running.add_done_callback(lambda _: self._finish_unheard(call))
                self.context.check_open()
                return ToolResponse(None, ABANDONED, Abandoned())
        running.result()
        return self._advance(call)

    def _finish_unheard(self, call: _OpenCall) -> None:
        """Record the rest of a call whose client has timed out."""
        with suppress(Stopped):
            self._wait_for(call, self._advance(call))

    @contextmanager
    def _running(self, user_call: UserCall) -> Iterator[None]:
        """Surround the user's own tool. The calls that it makes are not the agent's."""
        harness, loop = in_harness.set(True), threads.user_loop.set(self.context.user_loop)
        user_call.thread = threading.get_ident()
        try:
            yield
        except (Exception, SystemExit) as error:
            user_call.error = error
        finally:
            user_call.done = True
            with suppress(ValueError):  # The garbage collector closes a task in another context.
                in_harness.reset(harness)
                threads.user_loop.reset(loop)

    @contextmanager
    def own_errors(self) -> Iterator[None]:
        """Turn an error of the harness into the run's error, so that it is not the agent's."""
        try:
            yield
        except Exception as error:
            self.context.fail(error)
            raise Stopped("This trial is over.") from None

    def _pauses(self, call: _OpenCall, seconds: float) -> Iterator[float]:
        """Split a real wait into short ones, so that it ends when the client gives up."""
        end = real_monotonic() + seconds
        self._waiting.add(call)
        try:
            while call in self._waiting and not self.context.is_over:
                if (left := end - real_monotonic()) <= 0:
                    return
                yield min(left, POLL_SECONDS)
        finally:
            self._waiting.discard(call)

    def _drop_abandoned(self) -> None:
        for call in list(self._waiting):
            if call.request.gave_up and call.request.gave_up():
                self._abandon(call)

    def _abandon(self, call: _OpenCall) -> None:
        """Record a call as one whose client stopped waiting."""
        context = self.context
        if user_call := self._user_calls.get(call):
            user_call.done = True
        if not context.lock.acquire(timeout=0 if context.is_over else _LOCK_TIMEOUT):
            self._user_calls.pop(call, None)
            return
        harness, loop = in_harness.set(True), threads.user_loop.set(context.user_loop)
        context.clock.pause()
        try:
            self._lock_holder = threading.get_ident()
            if call is not self._advancing:
                self._waiting.discard(call)
                if call.work:
                    call.work.close()
        except Exception as error:
            context.fail(error)
        finally:
            self._user_calls.pop(call, None)
            context.clock.resume()
            in_harness.reset(harness)
            threads.user_loop.reset(loop)
            context.lock.release()


def last_called() -> ToolPipeline | None:
    """Return the pipeline to which this thread last sent a call."""
    pipeline: ToolPipeline | None = getattr(_this_thread, "pipeline", None)
    return pipeline
