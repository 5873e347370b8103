"""The one way of a call: from a door, past the budget and the faults, to the stage."""

import contextvars
import inspect
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

from chaos.core import threads, validation
from chaos.core.calls import (
    Backend,
    PendingStep,
    ToolRequest,
    ToolResponse,
    current_trial,
    failure,
    in_harness,
)
from chaos.core.clock import Clock
from chaos.core.errors import Abandoned, Stopped, ToolError, WrappedException
from chaos.core.scenario import Budget
from chaos.core.tool import Tool
from chaos.core.trajectory import ABANDONED, RESTARTED, Moment, Turn
from chaos.core.values import canonical, clone, clone_each
from chaos.engine.backoff import BackoffTracker
from chaos.engine.builtin_tools import ASK, ESCALATE, reach_a_person
from chaos.engine.injection import Injector, Restarted, TargetedFault, Waits
from chaos.engine.latch import Latch
from chaos.engine.parallel_calls import ParallelCalls
from chaos.engine.pending_tool_calls import PendingToolCalls

_last_called = threading.local()
_NO_RESPONSE = ToolResponse()
_FREE_REFUSALS = 100
_POLL, _LOCK_WAIT = 0.02, 10


class CallPath:
    """One trial's calls. They are made one at a time, but a fault's real wait holds up none."""

    def __init__(
        self,
        stage: Backend,
        aims: Sequence[TargetedFault],
        seed: int,
        clock: Clock,
        budget: Budget,
        handover_tools: Collection[str],
    ) -> None:
        self.tools = {**stage.tools, ESCALATE.name: ESCALATE}
        if stage.has_user:
            self.tools[ASK.name] = ASK
        self.injector = Injector(aims, seed, stage, self.tools, clock)
        self.withdrawn = self.injector.changes.withdrawn
        self.steps: list[PendingStep] = []
        self.turns: list[Turn] = []
        self.overruled: tuple[str, Any] | None = None
        """The guard that replaced the agent's answer, and that answer."""
        self.handed_over = False
        self.exhausted: str | None = None
        self.error: BaseException | None = None
        self.sealed = Latch()
        self.on_seal: list[Callable[[], object]] = [stage.interrupt]
        self.lock = threading.RLock()
        self._stage = stage
        self._clock = clock
        self._budget = budget
        self._handover_tools = handover_tools
        self._over = False
        self._restarting = False
        self._refusals = 0
        self._caller: int | None = None
        self._troubles = BackoffTracker()
        self._issued = PendingToolCalls()
        self._parallel = ParallelCalls(self)
        self._waiting: dict[Waits, ToolRequest] = {}

    def send(self, request: ToolRequest) -> ToolResponse:
        _last_called.path = self
        request.site = self._parallel.site()
        if self._waiting:
            self._drop_abandoned()
        work = self._step(request)
        while not isinstance(progress := self._advance(work), ToolResponse):
            for pause in self._pauses(work, request, progress):
                self.sealed.wait(pause)
        return progress

    async def asend(self, request: ToolRequest) -> ToolResponse:
        import asyncio

        request.site = self._parallel.site()
        await asyncio.sleep(0)  # Even a loop of refused calls must let itself be cancelled.
        self._drop_abandoned()
        work = self._step(request)
        try:
            while True:
                if self._stage.blocking:
                    advance = partial(contextvars.copy_context().run, self._advance, work)
                    progress = await asyncio.wrap_future(threads.in_thread(advance))
                else:
                    progress = self._advance(work)
                if isinstance(progress, ToolResponse):
                    return progress
                for pause in self._pauses(work, request, progress):
                    await asyncio.sleep(pause)
        finally:
            self._abandon(work)  # If it was cancelled in a wait.

    def too_early(self) -> Sequence[str]:
        """The tools that the model must not hear of yet."""
        return ()

    def review(self, answer: Any) -> Any:
        """What is to stand as the agent's answer."""
        return answer

    def add_turn(self, turn: Turn) -> None:
        self.turns.append(turn)
        self._issued.add(turn)
        self._troubles.note_turn(turn)

    def progressed_since(self, step: int) -> bool:
        return any(each.error is None for each in self.steps[step:])

    def skip(self, seconds: float) -> None:
        """Move the clock on, in place of a wait."""
        validation.seconds("The time to sleep", seconds)
        self.check_open()
        with self.lock:
            self._clock.advance(seconds)

    @property
    def skipped(self) -> float:
        """The seconds of waiting that have been skipped."""
        return self._clock.skipped

    @property
    def backing_off(self) -> bool:
        """Whether the agent has met a fault in a tool, and has not got past it yet."""
        return bool(self._troubles) and not self._over and self._caller != threading.get_ident()

    @property
    def in_call(self) -> bool:
        return self._caller is not None

    @property
    def is_over(self) -> bool:
        return self._over

    @property
    def ended_by_itself(self) -> bool:
        return self._over and not self.sealed.is_set

    def check_open(self) -> None:
        if self._over or self._restarting or self._clock.has_run_for(self._budget.seconds):
            self.check_time()
            self._refusals += 1
            if self._refusals > _FREE_REFUSALS:  # An abandoned loop must not hog a core.
                threading.Event().wait(0.02)
            if current_trial.get() not in (None, self):
                raise Stopped(
                    "This tool was made for an earlier trial. Build the agent anew from each `env`."
                )
            raise Stopped("This trial is over.")

    def check_time(self) -> None:
        if self._clock.has_run_for(self._budget.seconds):
            self.exhaust(f"{self._budget.seconds:g} seconds")

    def exhaust(self, budget: str) -> None:
        if not self._over:
            self.exhausted = budget
            self.seal()

    def fail(self, error: BaseException) -> None:
        """End the trial with an error of the test's, which the agent gets no chance to swallow."""
        self.error = self.error or error
        self.seal()

    def seal(self) -> None:
        self._over = True
        self.sealed.set()
        for callback in self.on_seal:
            callback()

    def resume(self) -> bool:
        """True if a fault stopped the agent so that it would be called again."""
        restarting, self._restarting = self._restarting, False
        return restarting and not self._over

    def close(self) -> Moment:
        """The agent is done. Gives the moment of its return."""
        self.check_time()
        for work in list(self._waiting):
            self._abandon(work)
        self._over = True
        return self._clock.tick()

    def _pauses(self, work: Waits, request: ToolRequest, seconds: float) -> Iterator[float]:
        """A fault's real wait, in pieces, so that it ends when the client gives up."""
        end = time.monotonic() + seconds
        self._waiting[work] = request
        try:
            while (left := end - time.monotonic()) > 0 and work in self._waiting and not self._over:
                yield min(left, _POLL)
                self._drop_abandoned()
        finally:
            self._waiting.pop(work, None)

    def _drop_abandoned(self) -> None:
        for work, request in list(self._waiting.items()):
            if request.gave_up and request.gave_up():
                self._abandon(work)

    def _abandon(self, work: Waits) -> None:
        if inspect.getgeneratorstate(work) != inspect.GEN_SUSPENDED:
            return
        if not self.lock.acquire(timeout=0 if self._over else _LOCK_WAIT):
            return
        outer = in_harness.set(True)
        try:
            self._waiting.pop(work, None)
            work.close()
        except Exception as error:
            self.fail(error)
        finally:
            in_harness.reset(outer)
            self.lock.release()

    def _advance(self, work: Waits) -> ToolResponse | float:
        self.check_open()
        with self.lock:
            self._caller = threading.get_ident()
            outer = in_harness.set(True)
            try:
                self.check_open()
                return next(work)
            except StopIteration as done:
                response: ToolResponse = done.value or ToolResponse(None, ABANDONED, Abandoned())
            except Stopped:
                raise
            except BaseException as error:
                self.fail(error)
                raise Stopped("This trial is over.") from None
            finally:
                self._caller = None
                in_harness.reset(outer)
        self.check_open()
        return response

    def _step(self, request: ToolRequest) -> Waits:
        return self._carry(request, self._admit)

    def _carry(self, request: ToolRequest, admit: Callable[[ToolRequest], PendingStep]) -> Waits:
        step = admit(request)
        if site := request.site:  # A guard's own call has none.
            step.alongside = self._parallel.alongside(step, site)
        self._stage.before(step)
        response = _NO_RESPONSE
        try:
            if request.refusal or step.tool is None:
                refusal = request.refusal or self.injector.changes.unknown(request.tool)
                step.true = failure(refusal)
                raise refusal
            if step.tool is ESCALATE or step.tool is ASK:
                reply = reach_a_person(self._stage, step, step.tool)
            elif self.injector.lets_by(step, step.tool):
                reply = self._stage.apply(step, step.args)
            else:
                reply = yield from self.injector.carry(step)
            step.told = reply
            if step.tool is not ESCALATE and step.tool is not ASK:
                step.reply_error = self._stage.read_error(step)
            paged = step.name in self._handover_tools and not step.reply_error
            if paged or step.tool is ESCALATE:
                step.hands_over = self.handed_over = True
            response = ToolResponse(clone(reply))
        except ToolError as error:
            step.told = step.error = failure(error)
            response = ToolResponse(failure=step.error, exception=_bare(error))
        except Restarted:
            step.told = step.error = RESTARTED
            self._restarting = True
        except GeneratorExit:
            step.told = step.error = ABANDONED
            if self._over:
                raise
        step.ended = self._clock.moment
        self._stage.after(step)
        self.injector.review(step)
        if self._troubles or step.symptoms or step.shows:
            self._troubles.note(step, self.steps)
        if site:
            try:
                if latency := self._parallel.ended(step, site):
                    yield latency
            finally:
                self._parallel.replied(step, site)
        return response

    def _admit(self, request: ToolRequest) -> PendingStep:
        step = self._count(request)
        if self.turns:
            self._issued.claim(step, self.tools)
        return step

    def _count(self, request: ToolRequest) -> PendingStep:
        if len(self.steps) >= self._budget.steps:
            self.exhaust(f"{self._budget.steps} steps")
            raise Stopped("This trial is over.")
        step = self._draft(request, self._clock.tick())
        self.steps.append(step)
        return step

    def _draft(self, request: ToolRequest, now: Moment) -> PendingStep:
        tool = self._tool_for(request)
        args = clone_each(request.args)
        # Interned, as a run's trials mostly repeat each other's.
        operation = sys.intern(tool.operation(args) if tool else canonical(args))
        step = PendingStep(len(self.steps) + 1, request.tool, tool, args, operation, now, now)
        step.turns_before = len(self.turns)
        return step

    def _tool_for(self, request: ToolRequest) -> Tool | None:
        name = request.tool
        return request.improvised or self.tools.get(name) or self.withdrawn.get(name)


def last_called() -> CallPath | None:
    """The trial that this thread last made a call in."""
    path: CallPath | None = getattr(_last_called, "path", None)
    return path


def _bare(error: ToolError) -> BaseException:
    """The exception without the frames and causes that would give a fault away."""
    exception = error.exception if isinstance(error, WrappedException) else error
    exception.__cause__ = exception.__context__ = None
    return exception.with_traceback(None)
