"""Carries the calls that a user's tool makes of other listed tools, as steps beneath its own.

They pass no guard and use no budget. They also have a lock of their own: the trial's may be held
by the call that they are part of, while it waits for the thread that makes them.
"""

import contextvars
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

from chaos.core import threads
from chaos.core.backend import InnerBackend
from chaos.core.calls import (
    PendingStep,
    RunningTool,
    ToolRequest,
    ToolResponse,
    UserCall,
    Work,
    failure,
    in_harness,
)
from chaos.core.clock import real_monotonic, real_sleep
from chaos.core.copying import clone
from chaos.core.errors import Abandoned, Paused, Restarted, ToolError
from chaos.core.trajectory import ABANDONED, RESTARTED, Effect, walk_steps
from chaos.engine.context import POLL_SECONDS, TrialContext
from chaos.engine.injection import FaultLayer
from chaos.engine.inner_injection import AFTER_THE_TOOL, InnerFaultLayer
from chaos.engine.step_recorder import StepRecorder, record_failure, record_pause

_Progress = ToolResponse | UserCall | float


class InnerCalls:
    def __init__(
        self,
        context: TrialContext,
        backend: InnerBackend,
        faults: FaultLayer,
        recorder: StepRecorder,
    ) -> None:
        self._context = context
        self._backend = backend
        self._faults = InnerFaultLayer(faults, backend)
        self._recorder = recorder
        self._lock = threading.RLock()

    def takes(self, outer: RunningTool, name: str) -> bool:
        """Whether a call of `name` from inside `outer` is for us, and not just the tool's code."""
        if outer.is_repetition:
            return True
        # A tool reaches itself through its own decorators, and by recursion.
        if name == outer.step.name or self._faults.changed_for_the_agent_only(name):
            return False
        return not self._context.is_over

    def send(self, outer: RunningTool, request: ToolRequest) -> ToolResponse:
        with closing(self._handle(outer, request)) as work:
            while not isinstance(progress := self._advance(work), ToolResponse):
                if isinstance(progress, UserCall):
                    with _keeping_its_error(progress):
                        progress.reply = progress.run()
                else:
                    self._wait(progress, request)
                    if request.timed_out:
                        return ToolResponse(None, ABANDONED, Abandoned())
            return progress

    async def asend(self, outer: RunningTool, request: ToolRequest) -> ToolResponse:
        with closing(self._handle(outer, request)) as work:
            while not isinstance(progress := self._advance(work), ToolResponse):
                if isinstance(progress, UserCall):
                    with _keeping_its_error(progress):
                        progress.reply = await (progress.arun or partial(_off_loop, progress.run))()
                else:
                    await _off_loop(partial(self._wait, progress, request))
                    if request.timed_out:
                        return ToolResponse(None, ABANDONED, Abandoned())
            return progress

    def _advance(self, work: Work) -> _Progress:
        harness = in_harness.set(True)
        try:
            with self._lock, self._context.clock.paused:
                return next(work)
        except StopIteration as done:
            response: ToolResponse = done.value
            return response
        finally:
            in_harness.reset(harness)

    def _wait(self, seconds: float, request: ToolRequest) -> None:
        end = real_monotonic() + seconds
        while not self._context.stopped and (left := end - real_monotonic()) > 0:
            if request.gave_up and request.gave_up():
                request.timed_out = True
                return
            real_sleep(min(left, POLL_SECONDS))

    def _handle(self, outer: RunningTool, request: ToolRequest) -> Work:
        backend = self._backend
        step = self._recorder.draft_step(request, self._context.clock.moment)
        step.number, step.is_inner = outer.step.number, True
        if outer.is_repetition:
            return (yield from self._respond(step, backend.repeat(outer, step)))
        outer.step.inner += (step,)
        step.turn = outer.step.turn  # A rate limit must know if only a model could wait for it.
        backend.before(step)
        try:
            response = yield from self._respond(step, self._run(step, request))
        finally:
            step.ended, step.turn = self._context.clock.moment, None
            backend.after(step)
        if any(each.faults for each in walk_steps([step])):
            outer.backing_off = bool(step.error) or step.effect is not Effect.APPLIED
        elif outer.backing_off and not step.error:
            outer.backing_off = not any(s.faults and s.name == step.name for s in outer.step.inner)
        step.raised = response.exception if step.error else None
        return response

    def _respond(self, step: PendingStep, work: Work) -> Work:
        """Record how a step's work ends, and return the response for the outer tool."""
        try:
            step.told = yield from work
        except ToolError as error:
            return record_failure(step, error, failure(error))
        except Paused as pause:
            return record_pause(step, pause)
        except Restarted:
            step.told = step.error = RESTARTED
            raise
        except GeneratorExit:
            step.told = step.error = ABANDONED
            raise
        return ToolResponse(clone(step.told), None, None, not step.faults)

    def _run(self, step: PendingStep, request: ToolRequest) -> Work:
        if request.refusal or step.tool is None:
            refusal = request.refusal or self._faults.tool_changes.unknown_tool(request.tool)
            step.true = failure(refusal)
            raise refusal
        work = self._faults.handle(step, step.tool)
        try:
            while (progress := next(work)) is not AFTER_THE_TOOL:
                yield progress
        except StopIteration as done:
            return done.value
        except BaseException:
            work.close()
            raise
        self._context.steps[step.number - 1].unfinished_faults += (work,)
        return step.true


@contextmanager
def _keeping_its_error(call: UserCall) -> Iterator[None]:
    harness = in_harness.set(True)
    try:
        yield
    except Exception as error:
        call.error = error
    finally:
        call.done = True
        with suppress(ValueError):  # The garbage collector closes a task in another context.
            in_harness.reset(harness)


async def _off_loop(work: Any) -> Any:
    import asyncio

    in_context = partial(contextvars.copy_context().run, work)
    return await asyncio.wrap_future(threads.in_thread(in_context))
