"""Carries one trial's tool calls, sync or async, through the layers:

    transport -> guards -> step recorder -> faults -> backend

Each layer is a generator. `CallStepper` advances it while holding the trial's lock, and releases
the lock whenever it yields: a number of seconds to wait, or a call of the user's own tool. A call
that no fault can touch goes from the step recorder straight to the backend.

A call that a user's tool makes goes to `InnerCalls` instead.
"""

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from chaos.core.agent_tools import AgentResult
from chaos.core.answer_claims import final_answer
from chaos.core.backend import Backend
from chaos.core.calls import RunningTool, ToolRequest, ToolResponse, UserCall, Work, current_trial
from chaos.core.clock import real_monotonic, real_sleep
from chaos.core.errors import Stopped
from chaos.core.guard import Guard
from chaos.core.late_calls import LateCallReporter
from chaos.core.tool import Tool
from chaos.core.trajectory import Moment, Trajectory
from chaos.engine.call_stepper import CallStepper, OpenCall
from chaos.engine.call_waiting import await_call, wait_for
from chaos.engine.context import TrialContext
from chaos.engine.escalation_tools import ASK, ESCALATE
from chaos.engine.fault_targets import TargetedFault
from chaos.engine.guards import GuardLayer
from chaos.engine.injection import FaultLayer
from chaos.engine.inner_calls import InnerCalls
from chaos.engine.step_recorder import StepRecorder
from chaos.transports.harness_errors import abort_trial
from chaos.transports.python import unwrap
from chaos.transports.thread_attribution import caller

_WIND_DOWN_POLL = 0.002
_this_thread = threading.local()


class ToolPipeline:
    _inner: InnerCalls | None = None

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
        self.twin = twin
        self.tools = tools = {**backend.tools, ESCALATE.name: ESCALATE}
        if backend.has_user:
            tools[ASK.name] = ASK
        self.faults = FaultLayer(context, backend, tools, targets, seed, twin)
        self.withdrawn = self.faults.tool_changes.withdrawn
        self._recorder = recorder = StepRecorder(context, backend, self.faults, handover_tools)
        self.guards: GuardLayer | None = None
        self._entry: Callable[[ToolRequest], Work] = recorder.handle
        if guards:
            self.guards = GuardLayer(context, backend, recorder, tools, guards, guards_from)
            self._entry = self.guards.handle
        self._stepper = CallStepper(context, backend)
        if backend.has_user_tools and (inner := backend.inner_backend(self)):
            self._inner = InnerCalls(context, inner, self.faults, recorder)

    def send(self, request: ToolRequest) -> ToolResponse:
        if self._inner and (outer := caller().tool) and outer.trial is self:
            return self._inner.send(outer, request)
        _this_thread.pipeline = self
        stepper, call = self._stepper, self._accept(request)
        if stepper.waiting:
            stepper.drop_abandoned()
        progress = stepper.advance(call)
        return progress if type(progress) is ToolResponse else wait_for(stepper, call, progress)

    async def asend(self, request: ToolRequest) -> ToolResponse:
        if self._inner and (outer := caller().tool) and outer.trial is self:
            return await self._inner.asend(outer, request)
        return await await_call(self._stepper, self._accept(request), self.own_errors)

    def accept_agents_call(self, request: ToolRequest) -> OpenCall:
        """Take a call that the agent will run itself. No guard can stand before it."""
        request.site = self._recorder.parallel.site(self)
        return OpenCall(request, self._recorder.handle)

    def advance_agents_call(self, call: OpenCall) -> ToolResponse | UserCall:
        """Carry such a call on, until it has ended or is to be given to the agent."""
        while not isinstance(progress := self._stepper.advance(call), ToolResponse | UserCall):
            if progress:
                with self.context.clock.charging:
                    self.context.sleep(progress)
        return progress

    def record_agents_calls(self, calls: Sequence[tuple[ToolRequest, Moment, AgentResult]]) -> None:
        """Record parallel calls that the agent has already run, each with when it began."""

        def record(_: ToolRequest) -> Work:
            self._recorder.record_finished(calls)
            yield from ()
            return ToolResponse()

        self._stepper.advance(OpenCall(calls[0][0], record))

    def takes_inner_call(self, outer: RunningTool, name: str) -> bool:
        return self._inner is not None and self._inner.takes(outer, name)

    def set_tool(self, name: str, tool: Tool | None) -> None:
        """Add, replace or remove a tool, as a real server has done."""
        if tool is None:
            self.tools.pop(name, None)
        else:
            self.tools[name] = tool

    def review(self, answer: Any) -> Any:
        """Return what is to stand as the agent's answer, once the guards have seen it."""
        if self.guards is None or not self.guards.reviews_answer:
            return answer
        with self.own_errors():
            request = ToolRequest("return", {"answer": final_answer(answer)})
        call = OpenCall(request, self.guards.review)
        replacement = unwrap(wait_for(self._stepper, call, 0.0))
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
        return self._stepper.running_tool

    @property
    def is_in_a_tool(self) -> bool:
        """Whether a call that came through a transport is being carried out now."""
        return any(call.request.turn is None for call in self._stepper.calls_under_way)

    def wind_down(self, is_busy: Callable[[], bool], seconds: float) -> None:
        """Go on taking calls for a while, from work that the agent has left running."""
        context = self.context
        context.check_time()
        if self._stepper.waiting:  # The agent gave up on a slow call, which must stay unanswered.
            return
        context.winding_down, end = True, real_monotonic() + seconds
        with context.clock.paused:
            while not (context.is_over or context.restarting) and is_busy():
                if real_monotonic() >= end:
                    return
                real_sleep(_WIND_DOWN_POLL)

    def close(self) -> Moment:
        """Accept no more calls, and return the moment at which the agent ended."""
        context = self.context
        context.check_time()
        for call in list(self._stepper.waiting):
            self._stepper.abandon(call)
        context.is_over = True
        return context.clock.tick()

    def acquire_when_idle(self) -> bool:
        """Take the lock once the calls under way have ended. Return False if they take too long."""
        return self._stepper.acquire_when_idle()

    @contextmanager
    def own_errors(self) -> Iterator[None]:
        """Turn an error of the harness into the run's error, so that it is not the agent's."""
        try:
            yield
        except Exception as error:
            abort_trial(self, error)

    def _accept(self, request: ToolRequest) -> OpenCall:
        if self.context.is_over and current_trial.get() not in (None, self):
            raise Stopped(
                "This tool was made for an earlier trial. Build the agent anew from each `env`."
            )
        request.site = self._recorder.parallel.site(self)
        return OpenCall(request, self._entry)


def last_called() -> ToolPipeline | None:
    """Return the pipeline to which this thread last sent a call."""
    pipeline: ToolPipeline | None = getattr(_this_thread, "pipeline", None)
    return pipeline
