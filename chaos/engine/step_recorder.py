"""The record layer of the tool pipeline: counts a call against the budget and writes its step."""

import sys
from collections.abc import Collection

from chaos.core.calls import Backend, PendingStep, ToolRequest, ToolResponse, Work, failure
from chaos.core.errors import Abandoned, ToolError, WrappedException
from chaos.core.tool import Tool
from chaos.core.trajectory import ABANDONED, RESTARTED, Moment
from chaos.core.values import canonical, clone, clone_each
from chaos.engine.context import TrialContext
from chaos.engine.escalation_tools import ASK, ESCALATE, call_builtin
from chaos.engine.injection import FaultLayer, Restarted
from chaos.engine.parallel_calls import ParallelCalls

_NO_RESPONSE = ToolResponse()


class StepRecorder:
    def __init__(
        self,
        context: TrialContext,
        backend: Backend,
        faults: FaultLayer,
        handover_tools: Collection[str],
    ) -> None:
        self.parallel = ParallelCalls()
        self._context = context
        self._backend = backend
        self._faults = faults
        self._handover_tools = handover_tools

    def handle(self, request: ToolRequest) -> Work:
        """Record one call of the agent, and return its `ToolResponse`."""
        context, step = self._context, self.open_step(request)
        if context.turns:
            context.pending_tool_calls.claim(step, self._faults.tools)
        return self.run_step(step, request)

    def open_step(self, request: ToolRequest) -> PendingStep:
        context = self._context
        context.check_step_budget()
        step = self.draft_step(request, context.clock.tick())
        context.steps.append(step)
        return step

    def draft_step(self, request: ToolRequest, now: Moment) -> PendingStep:
        """Return the step that this request would be, without adding it to the record."""
        context, tool = self._context, self.tool_for(request)
        args = clone_each(request.args)
        # Interned, because the trials of a run mostly make the same operations.
        operation = sys.intern(tool.operation(args) if tool else canonical(args))
        step = PendingStep(len(context.steps) + 1, request.tool, tool, args, operation, now, now)
        step.turns_before = len(context.turns)
        return step

    def tool_for(self, request: ToolRequest) -> Tool | None:
        faults, name = self._faults, request.tool
        return request.ad_hoc or faults.tools.get(name) or faults.tool_changes.withdrawn.get(name)

    def run_step(self, step: PendingStep, request: ToolRequest) -> Work:
        """Pass an open step on to the faults, and record what the agent is told."""
        context, backend, tool = self._context, self._backend, step.tool
        parallel, site = self.parallel, request.site  # A guard's own call has no site.
        if site and parallel.notable:
            step.alongside = parallel.alongside(step, site)
        response = _NO_RESPONSE
        try:
            if context.bookkeeping_only and backend.has_pending_writes:
                yield 0.0
            backend.before(step)
            if request.refusal or tool is None:
                refusal = request.refusal or self._faults.tool_changes.unknown_tool(request.tool)
                step.true = failure(refusal)
                raise refusal
            if tool is ESCALATE or tool is ASK:
                if context.bookkeeping_only:
                    yield 0.0
                step.told = call_builtin(backend, step, tool)
            else:
                step.told = yield from self._faults.handle(step, tool)
                step.reply_error = backend.read_error(step)
            if request.timed_out:
                raise Abandoned
            if tool is ESCALATE or (step.name in self._handover_tools and not step.reply_error):
                step.hands_over = context.handed_over = True
            untouched = not (step.targeted or step.faults or step.guard)
            response = ToolResponse(clone(step.told), None, None, untouched)
        except ToolError as error:
            step.told = step.error = ABANDONED if request.timed_out else failure(error)
            response = ToolResponse(None, step.error, _without_traceback(error))
        except Restarted:
            step.told = step.error = RESTARTED
            context.restarting = True
        except GeneratorExit:
            step.told = step.error = ABANDONED
            if context.is_over:
                raise
        try:
            if context.bookkeeping_only:
                yield 0.0
        finally:
            self._close_step(step)
        if site and (
            step.error or step.reply_error or step.faults or step.shows or step.hands_over
        ):
            try:
                if latency := parallel.ended(step, site):
                    yield latency
            finally:
                parallel.replied(step, site)
        elif site:
            site.replies_given = parallel.replies
        return response

    def _close_step(self, step: PendingStep) -> None:
        context = self._context
        step.ended = context.clock.moment
        self._backend.after(step)
        if context.any_fault_tried:
            self._faults.note_contradictions(step)
        if context.backoff or step.symptoms or step.shows:
            context.backoff.note_step(step, context.steps)


def _without_traceback(error: ToolError) -> BaseException:
    """Return the exception for the agent, without the frames and causes that reveal a fault."""
    if isinstance(error, WrappedException) and error.from_tool:
        return error.exception
    exception = error.exception if isinstance(error, WrappedException) else error
    exception.__cause__ = exception.__context__ = None
    return exception.with_traceback(None)
