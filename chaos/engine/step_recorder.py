"""The record layer of the tool pipeline: counts a call against the budget and writes its step."""

from collections.abc import Collection, Sequence

from chaos.core.agent_tools import HANDS_OVER, AgentResult
from chaos.core.backend import Backend
from chaos.core.calls import PendingStep, ToolRequest, ToolResponse, Work, failure
from chaos.core.connections import ClientConnection
from chaos.core.copying import clone, clone_each
from chaos.core.equality import canonical
from chaos.core.errors import Abandoned, Paused, Restarted, ToolError, WrappedException
from chaos.core.tool import Tool
from chaos.core.trajectory import ABANDONED, RESTARTED, Failure, Moment
from chaos.engine.context import TrialContext
from chaos.engine.escalation_tools import ASK, ESCALATE, call_builtin
from chaos.engine.injection import FaultLayer
from chaos.engine.parallel_calls import ParallelCalls, is_notable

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
        """Record one call of the agent. Return work that will return its response."""
        context, step = self._context, self.open_step(request)
        if context.turns and request.turn is None:
            context.pending_tool_calls.claim(step, self._faults.tools)
        return self.run_step(step, request)

    def record_finished(self, calls: Sequence[tuple[ToolRequest, Moment, AgentResult]]) -> None:
        """Record parallel calls that the agent has already run, each with when it began."""
        context = self._context
        room = max(context.budget.steps - len(context.steps), 0)
        finished = [(self.open_step(request), result) for request, _, result in calls[:room]]
        for (step, _), (_, began, _) in zip(finished, calls, strict=False):
            step.began, step.has_ended = began, True
            step.alongside = tuple(s.number for s, _ in finished if s.number < step.number)
            self._faults.steps.append(step)
        if finished:
            self._backend.record_finished(finished)
        for step, _ in finished:
            if step.tool and HANDS_OVER in step.tool.roles and not (step.error or step.reply_error):
                step.hands_over = context.handed_over = True
        if len(calls) > room:
            context.check_step_budget()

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
        operation = tool.operation(args) if tool else canonical(args)
        step = PendingStep(len(context.steps) + 1, request.tool, tool, args, operation, now)
        if context.turns:
            step.turns_before = len(context.turns)
            if request.turn:
                step.turn = request.turn
        return step

    def tool_for(self, request: ToolRequest) -> Tool | None:
        faults, name = self._faults, request.tool
        return request.ad_hoc or faults.tools.get(name) or faults.tool_changes.withdrawn.get(name)

    def run_step(self, step: PendingStep, request: ToolRequest) -> Work:
        """Pass an open step on to the faults, and record what the agent is told."""
        context, backend, tool = self._context, self._backend, step.tool
        parallel, site = self.parallel, request.site  # A guard's own call has no site.
        if step.guard and not site:
            self._faults.guards_own.add(step.number)
        if site and parallel.notable:
            step.alongside = parallel.alongside(step, site)
        response = _NO_RESPONSE
        try:
            if context.bookkeeping_only and backend.has_pending_writes:
                yield 0.0
            backend.before(step)
            if request.connection:
                _admit(step, request.connection)
            if request.refusal or tool is None:
                refusal = request.refusal or self._faults.tool_changes.unknown_tool(request.tool)
                step.true = failure(refusal)
                raise refusal
            if tool is ESCALATE or tool is ASK:
                if context.bookkeeping_only:
                    yield 0.0
                step.told = call_builtin(backend, step, tool)
            else:
                if self._faults.let_pass(step, tool):
                    step.told = backend.apply(step, step.args)
                else:
                    step.told = yield from self._faults.handle(step, tool)
                    if step.unfinished_faults:
                        yield from self._faults.finish_inner_faults(step)
                step.reply_error = backend.read_error(step)
            if request.timed_out:
                raise Abandoned
            response = self._succeed(step)
        except ToolError as error:
            told = ABANDONED if request.timed_out else failure(error)
            response = record_failure(step, error, told)
        except Paused as pause:
            response = record_pause(step, pause)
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
        if site and is_notable(step):
            try:
                if latency := parallel.ended(step, site):
                    yield latency
            finally:
                parallel.replied(step, site)
        elif site:
            site.replies_given = parallel.replies
        return response

    def _succeed(self, step: PendingStep) -> ToolResponse:
        if step.tool is ESCALATE or (step.name in self._handover_tools and not step.reply_error):
            step.hands_over = self._context.handed_over = True
        untouched = not (step.targeted or step.faults or step.guard)
        return ToolResponse(clone(step.told), None, None, untouched)

    def _close_step(self, step: PendingStep) -> None:
        context = self._context
        step.ended = context.clock.moment
        self._backend.after(step)
        if context.any_fault_tried:
            self._faults.note_contradictions(step)
        if context.backoff or step.symptoms or step.shows:
            context.backoff.note_step(step, context.steps)


def _admit(step: PendingStep, connection: ClientConnection) -> None:
    """Refuse a call whose session or token is revoked. That does not use up the fault's `times`."""
    step.connection = connection
    if revoked := connection.revocation:
        step.faults += (revoked.fault,)
        step.symptoms += (revoked.fault,)
        connection.refused_with = revoked.error
        raise revoked.error


def record_pause(step: PendingStep, pause: Paused) -> ToolResponse:
    """The response's failure is for a client on a socket, which no exception can reach."""
    step.paused, step.true = True, "paused"
    return ToolResponse(None, Failure(500, f"{step.name} paused."), pause.exception)


def record_failure(step: PendingStep, error: ToolError, told: Failure) -> ToolResponse:
    step.told = step.error = told
    stands_for = error.stands_for if isinstance(error, WrappedException) else None
    return ToolResponse(None, told, _without_traceback(error), stands_for=stands_for)


def _without_traceback(error: ToolError) -> BaseException:
    """Return the exception for the agent, without the frames and causes that reveal a fault."""
    if isinstance(error, WrappedException) and error.from_tool:
        return error.exception
    exception = error.exception if isinstance(error, WrappedException) else error
    exception.__cause__ = exception.__context__ = None
    return exception.with_traceback(None)
