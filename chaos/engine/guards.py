"""The guard layer of the tool pipeline: runs each guard's `handle`, and `review` of each reply."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from chaos.core.actions import Action, Proceed, Wait
from chaos.core.backend import Backend
from chaos.core.calls import PendingStep, ToolRequest, ToolResponse, Work, failure
from chaos.core.copying import clone, clone_each
from chaos.core.equality import same
from chaos.core.errors import GiveUp, Paused, ToolError, blame
from chaos.core.guard import (
    Guard,
    GuardContext,
    GuardedCall,
    GuardToolInfo,
    MakeCheckpoint,
    PastCall,
    RestoreCheckpoint,
    Send,
)
from chaos.core.pauses import is_pause
from chaos.core.tool import RESERVED_TOOLS, Tool
from chaos.core.trajectory import ABANDONED
from chaos.engine.context import TrialContext
from chaos.engine.escalation_tools import ASK
from chaos.engine.generator_driver import drive
from chaos.engine.step_recorder import StepRecorder

_REVIEW_ACTIONS = (Send, Wait, MakeCheckpoint, RestoreCheckpoint)
_HANDLE_ACTIONS = (Proceed, *_REVIEW_ACTIONS)


@dataclass
class _AgentCall:
    """One call of the agent, or its answer, and the steps that guards have made of it.

    Attributes:
        as_asked: The call as the agent made it, which is what a model's turn is matched with.
        own_step: The last step that was this call itself, and not a guard's extra call.
        reached_tool: Whether the call got past all the guards.
        changed_by: The guard that decided what the agent is told, if one did.
    """

    request: ToolRequest
    as_asked: PendingStep | None = None
    steps: list[PendingStep] = field(default_factory=list)
    own_step: PendingStep | None = None
    reached_tool: bool = False
    changed_by: str | None = None


class GuardLayer:
    """Guards nest in the order given: the first one's `proceed` reaches the second.

    Attributes:
        later_messages: What the user of a conversation has said since the task.
        has_reviewed_answer: The answer is a conversation's last reply, which the guards have seen.
    """

    def __init__(
        self,
        context: TrialContext,
        backend: Backend,
        recorder: StepRecorder,
        tools: dict[str, Tool],
        guards: Sequence[Guard],
        first_step: int,
    ) -> None:
        """The guards act once `first_step` steps have been made. Their tools join `tools`."""
        self.later_messages: list[str] = []
        self.has_reviewed_answer = False
        self._context = context
        self._backend = backend
        self._recorder = recorder
        self._tools = tools
        self._guards = [guard._for_a_trial() for guard in guards]
        self._first_step = first_step
        self._history: list[PastCall] = []
        self._added = {tool.name: guard for guard in self._guards for tool in guard._own_tools()}
        tools.update({tool.name: tool for guard in guards for tool in guard._own_tools()})

    @property
    def hidden_tools(self) -> Sequence[str]:
        """The guards' own tools, for as long as the model must not be offered them."""
        return () if self._is_active else list(self._added)

    @property
    def reviews_answer(self) -> bool:
        is_due = self._is_active and not self.has_reviewed_answer
        return is_due and any(type(guard).review is not Guard.review for guard in self._guards)

    @property
    def _is_active(self) -> bool:
        return len(self._context.steps) >= self._first_step

    def handle(self, request: ToolRequest) -> Work:
        """Carry one call of the agent through the guards, and return its `ToolResponse`."""
        tool = self._recorder.tool_for(request)
        as_asked = self._recorder.draft_step(request, self._context.clock.moment)
        request.args = as_asked.args  # Copying them has used up any generator.
        self._context.pending_tool_calls.claim(as_asked, self._tools)
        call = _AgentCall(request, as_asked)
        guards = [guard for guard in self._guards if guard._covers(request.tool)]
        # In a repo, such a step only records what a program has already done in the sandbox.
        already_done = self._backend.checkpoint() is not None and request.ad_hoc is not None
        unguarded = request.refusal or not tool or tool.name in RESERVED_TOOLS or already_done
        if unguarded or not self._is_active:
            guards = []
        response: ToolResponse | None = None
        try:
            if tool and tool.name in self._added and not request.refusal:
                response = self._call_guards_tool(call, tool)
            else:
                response = yield from self._through(guards, call, request, None)
            assert response is not None
            if not (request.timed_out and call.own_step):
                self._record_relay(call, response)
        finally:
            if request.timed_out and (step := call.own_step):  # The client never got the reply.
                step.told = step.error = ABANDONED
                response = ToolResponse(failure=ABANDONED)
            self._add_to_history(call, response)
        return response

    def review(self, request: ToolRequest) -> Work:
        """Show the agent's answer to each guard. The response is empty if none replaces it."""
        original = request.args["answer"]
        last, self._context.overruled = ToolResponse(), None
        for guard in self._guards:
            answer = original if last.value is None else last.value
            arguments = answer, GuardContext(**self._context_fields())
            try:
                response = yield from self._run(guard, arguments, _AgentCall(request), None)
            except GiveUp as error:
                response = ToolResponse(exception=error)
            if response is not None and (response.exception or response.value is not answer):
                self._context.overruled, last = (repr(guard), original), response
                if response.exception:
                    break
        return last

    def _through(
        self, guards: Sequence[Guard], call: _AgentCall, request: ToolRequest, by: str | None
    ) -> Work:
        """`by` is the guard that has changed or repeated the request, if one has."""
        if not guards:
            call.reached_tool = True
            step = self._open_step(call, request, by, is_own=True)
            return (yield from self._recorder.run_step(step, request))
        guard, tool = guards[0], self._recorder.tool_for(request)
        assert tool is not None
        args, fields = clone_each(request.args), self._context_fields()
        guarded = GuardedCall(
            tool=request.tool, args=args, writes=tool.writes, _steps=call.steps, **fields
        )
        below: list[ToolResponse] = []

        def proceed(sent: Mapping[str, Any]) -> Work:
            changed = below or not same(sent, request.args)
            onward = replace(request, args=dict(sent))
            author = repr(guard) if changed else by
            below.append((yield from self._through(guards[1:], call, onward, author)))
            return below[-1]

        response = yield from self._run(guard, (guarded,), call, proceed)
        if response is None:
            return below[-1] if below else (yield from proceed(request.args))
        if not below or not same(_told(response), _told(below[-1])):
            call.changed_by = repr(guard)
        return response

    def _run(
        self,
        guard: Guard,
        arguments: tuple[Any, ...],
        call: _AgentCall,
        proceed: Callable[[Mapping[str, Any]], Work] | None,
    ) -> Work:
        """Run `handle`, or with no `proceed`, `review`. Return None if it has no reply to give."""
        last, thrown = ToolResponse(), None

        def perform(action: Action) -> Work:
            nonlocal last, thrown
            if isinstance(action, Proceed) and proceed:
                last = yield from proceed(action.args)
            else:
                last = yield from self._perform(guard, action, call)
            self._context.check_open()  # A guard gets no further than an agent would.
            if last.exception and is_pause(last.exception):
                raise Paused(last.exception)
            thrown = _as_tool_error(last)
            return thrown or clone(last.value)

        method = "handle" if proceed else "review"
        allowed = _HANDLE_ACTIONS if proceed else _REVIEW_ACTIONS
        try:
            # A guard would run in production too, so its time is the agent's.
            reply = yield from drive(
                guard, method, arguments, perform, allowed, self._context.clock.charging
            )
        except Paused:  # There is nothing for the guard to check or retry yet.
            return last
        except ToolError as error:
            return last if error is thrown else _refusal(error)
        return None if reply is None else ToolResponse(clone(reply))

    def _perform(self, guard: Guard, action: Action, call: _AgentCall) -> Work:
        if isinstance(action, Wait):
            self._context.clock.advance(action.seconds)
            return ToolResponse()
        if isinstance(action, Send):
            ad_hoc = ASK if action.tool == ASK.name else None
            request = ToolRequest(action.tool, dict(action.args), ad_hoc=ad_hoc)
        elif self._backend.checkpoint() is None:
            raise TypeError(f"{guard!r} uses checkpoints, which only a repo has.")
        elif isinstance(action, RestoreCheckpoint):
            request = ToolRequest("roll_back", {}, ad_hoc=self._roll_back_tool(action.checkpoint))
        else:
            return ToolResponse(self._backend.checkpoint())
        step = self._open_step(call, request, repr(guard), is_own=False)
        return (yield from self._recorder.run_step(step, request))

    def _open_step(
        self, call: _AgentCall, request: ToolRequest, by: str | None, *, is_own: bool
    ) -> PendingStep:
        step = self._recorder.open_step(request)
        step.guard = by
        if is_own:
            if call.own_step is None and call.as_asked:
                step.turn, step.issued = call.as_asked.turn, call.as_asked.issued
            call.own_step = step
        call.steps.append(step)
        return step

    def _call_guards_tool(self, call: _AgentCall, tool: Tool) -> ToolResponse:
        guard = self._added[tool.name]
        call.changed_by = repr(guard)
        with blame(f"the guard {guard!r}"):
            try:
                arguments = tool.arguments(call.request.args)
                return ToolResponse(clone(tool.function(guard, **arguments)))
            except ToolError as error:
                return _refusal(error)

    def _record_relay(self, call: _AgentCall, response: ToolResponse) -> None:
        """Record what the agent was told, where a guard decided that."""
        if call.own_step is None:  # The backend never sees such a step.
            step = self._open_step(call, call.request, call.changed_by, is_own=True)
            step.told, step.error = clone(_told(response)), response.failure
        if call.changed_by:
            last = call.steps[-1]
            last.relayed, last.relayed_by = clone(_told(response)), call.changed_by

    def _add_to_history(self, call: _AgentCall, response: ToolResponse | None) -> None:
        if (step := call.own_step) is None or step.paused:
            return
        error = step.error if response is None or self._context.restarting else response.failure
        reply = None if step.error else clone(step.told)
        writes = step.tool is not None and step.tool.writes
        checkpoint = self._backend.checkpoint()
        self._history.append(
            PastCall(
                step.name, clone(step.args), writes, reply, error, call.reached_tool, checkpoint
            )
        )

    def _context_fields(self) -> dict[str, Any]:
        hidden = (*RESERVED_TOOLS, *self._added)
        tools = {name: GuardToolInfo(t) for name, t in self._tools.items() if name not in hidden}
        task = "\n\n".join([self._backend.task, *self.later_messages])
        return {"task": task, "tools": tools, "history": tuple(self._history)}

    def _roll_back_tool(self, checkpoint: int | None) -> Tool:
        def roll_back(tools: object) -> str:
            self._backend.restore_checkpoint(checkpoint)
            return "Rolled back."

        return Tool("roll_back", roll_back, writes=True)


def _told(response: ToolResponse) -> Any:
    return response.failure or response.value


def _refusal(error: ToolError) -> ToolResponse:
    return ToolResponse(failure=failure(error), exception=error.with_traceback(None))


def _as_tool_error(response: ToolResponse) -> ToolError | None:
    """A fault may fail with any exception, and a guard should have only one kind to catch."""
    failed, exception = response.failure, response.exception
    if failed is None or isinstance(exception, ToolError):
        return exception if isinstance(exception, ToolError) else None
    return ToolError(failed.message, failed.status, failed.retry_after)
