"""The fault layer of the tool pipeline: picks the faults for a step and performs their actions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from chaos.core import actions
from chaos.core.calls import Backend, PendingStep, Work
from chaos.core.errors import ToolError, WrappedException
from chaos.core.fault import ToolFault
from chaos.core.tool import Tool
from chaos.core.trajectory import Effect, FaultRecord, Trajectory
from chaos.core.values import clone, clone_each, same
from chaos.engine.active_fault import NO_REPLY, ActiveFault, CallSeed, FaultInjection
from chaos.engine.context import TrialContext
from chaos.engine.persistent_effects import ForbiddenCalls, QueuedReplies, RateLimits, ToolChanges
from chaos.engine.read_comparison import contradicts, last_other_reply

_SIMULATIONS = (
    actions.Pretend,
    actions.Hold,
    actions.Peek,
    actions.Recall,
    actions.Again,
    actions.Edit,
)
_RETRY_SECONDS = 0.002
_Selected = Sequence[tuple[ActiveFault, CallSeed]]


class Restarted(BaseException):
    """A fault has asked for the agent to be stopped and called again."""


@dataclass(frozen=True)
class TargetedFault:
    """A tool fault, its place in the run, and which tools it can hit."""

    index: int
    fault: ToolFault
    hits: Callable[[Tool], bool]


class FaultLayer:
    """Faults nest in the order given: the first one's `proceed` reaches the second."""

    def __init__(
        self,
        context: TrialContext,
        backend: Backend,
        tools: dict[str, Tool],
        targets: Sequence[TargetedFault],
        seed: int,
        twin: Trajectory | None,
    ) -> None:
        self.context = context
        self.backend = backend
        self.tools = tools
        self.twin = twin.steps if twin else None
        self.steps: list[PendingStep] = []
        self.tool_changes = ToolChanges(tools)
        self.queued_replies = QueuedReplies()
        self.rate_limits = RateLimits()
        self.forbidden_calls = ForbiddenCalls()
        self._faults: list[tuple[TargetedFault, ActiveFault]] = []
        self._keep_history: list[ActiveFault] = []
        for target in targets:
            self._faults.append((target, ActiveFault(target.index, target.fault, seed)))
            if target.fault.needs == "past":
                self._keep_history.append(self._faults[-1][1])
        self._believable: list[PendingStep] = []

    def handle(self, step: PendingStep, tool: Tool) -> Work:
        """Carry a step through its faults to the backend, and return its reply."""
        context = self.context
        if self.forbidden_calls:
            self.forbidden_calls.check(step, self.steps, self.twin or ())
        self.steps.append(step)
        if tool.renamed or self.tool_changes.withdrawn:
            self.tool_changes.refuse_outdated(step)
        if (step.name, step.operation) in self.queued_replies:
            yield from self.wait_to_simulate()
            if (queued := self.queued_replies.take(step, self.backend)) is not NotImplemented:
                return queued
        if self._keep_history and tool.writes and not all(f.used_up for f in self._keep_history):
            if context.bookkeeping_only:
                yield 0.0
            self.backend.remember()
        if not (selected := self._select(step, tool)):
            return (yield from self.execute(step, step.args, 1))
        step.targeted = context.any_fault_tried = True
        if context.bookkeeping_only:
            yield 0.0
        context.faults_in_progress += 1
        try:
            return (yield from self.through(selected, step, step.args, 1))
        except (ToolError, Restarted, GeneratorExit):
            for active, _ in selected:
                active.unfire_if_reply_only(step)
            raise
        finally:
            context.faults_in_progress -= 1

    def through(
        self, selected: _Selected, step: PendingStep, args: Mapping[str, Any], deliveries: int
    ) -> Work:
        """Run the first of the selected faults, with the rest and then the backend below it."""
        if not selected:
            return (yield from self.execute(step, args, deliveries))
        assert step.tool is not None
        active, seed = selected[0]
        call = actions.Call(
            step.tool,
            clone_each(args),
            seed,
            tools=self.tools,
            hits=active.hits,
            twin=self.twin,
            ran=partial(self._has_run, active.last_spared),
        )
        injection = _ToolInjection(self, active, selected[1:], step, args, deliveries)
        try:
            return (yield from injection.run(call))
        except ToolError as error:
            if active.index in step.symptoms:
                self.rate_limits.note(active, step, error, self.context.clock)
            raise

    def execute(self, step: PendingStep, args: Mapping[str, Any], deliveries: int) -> Work:
        """Call the backend. The user's own tool is yielded, to be run outside the trial's lock."""
        backend = self.backend
        if backend.has_user_tools:
            if deliveries == 1 and args is step.args and (call := backend.start_user_call(step)):
                yield call
            else:
                yield from self.wait_to_simulate()
        return backend.apply(step, args, deliveries)

    def wait_to_simulate(self) -> Work:
        """Wait until the backend may try a call on other state than the real one."""
        if self.context.bookkeeping_only:
            yield 0.0
        while not self.backend.can_simulate:
            yield _RETRY_SECONDS

    def note_contradictions(self, step: PendingStep) -> None:
        """Note which believable wrong replies a finished read contradicts."""
        if not (step.faults or self._believable) or step.error or not step.tool or step.tool.writes:
            return
        if any(each.fault.believable and each.index in step.faults for each, _ in self._faults):
            self._believable.append(step)
        elif not step.hands_over:
            step.shows += tuple(each.number for each in self._believable if contradicts(step, each))

    def records(self) -> dict[int, FaultRecord]:
        return {active.index: active.record() for _, active in self._faults}

    def _select(self, step: PendingStep, tool: Tool) -> _Selected:
        matching = []
        for target, active in self._faults:
            if target.hits(tool) and _has_arguments(step, tool, target.fault.where):
                matching.append(active)
                if self.rate_limits:
                    self.rate_limits.enforce(active, step, self.context.clock, self.tools)
        selected = []
        for active in matching:
            if seed := active.select(step.name, step.operation):
                selected.append((active, seed))
            elif active.is_early:
                active.last_spared = step.number
        return selected

    def _has_run(self, after: int, tool: str) -> bool:
        return any(
            step.name == tool and step.number > after and step.effect is Effect.APPLIED
            for step in self.steps
        )


class _ToolInjection(FaultInjection):
    ACTIONS = actions.TOOL_ACTIONS

    record: PendingStep
    _interfered = False
    """Whether the script has asked for something other than the call as it was sent."""

    def __init__(
        self,
        layer: FaultLayer,
        active: ActiveFault,
        below: _Selected,
        step: PendingStep,
        args: Mapping[str, Any],
        deliveries: int,
    ) -> None:
        super().__init__(active, step)
        self._layer = layer
        self._below = below
        self._args = args
        self._deliveries = deliveries

    def pass_on(self) -> Work:
        return self._layer.through(self._below, self.record, self._args, self._deliveries)

    def changed_reply(self, told: Any) -> bool:
        active, step = self.active, self.record
        if self._interfered and step.effect not in (Effect.APPLIED, Effect.NONE):
            active.fire(step)
        if self.genuine is NO_REPLY:
            return True
        changed = not same(told, self.genuine)
        if changed and active.index not in step.faults:
            active.reply_only += (step.number,)
        return changed

    def perform(self, action: actions.Action) -> Work:
        if isinstance(action, _SIMULATIONS):
            yield from self._layer.wait_to_simulate()
        if isinstance(action, (actions.Proceed, actions.Pretend, actions.Hold)):
            return (yield from self._deliver(action))
        if isinstance(action, actions.Wait):
            self.active.fire(self.record, visibly=True)
            yield action.seconds
            return None
        if isinstance(action, (actions.Recall, actions.Peek, actions.Again)):
            return self._look(action)
        return self._side_effect(action)

    def _deliver(self, action: actions.Proceed | actions.Pretend | actions.Hold) -> Work:
        """Take the call to the backend in some form, and return its reply or its error."""
        step, args, backend = self.record, self._args, self._layer.backend
        as_sent = True
        try:
            if isinstance(action, actions.Proceed):
                assert step.tool is not None
                as_sent = same(action.args, args)
                if step.effect is Effect.APPLIED or not (as_sent or step.tool.writes):
                    self.active.fire(step)
                self._interfered |= action.deliveries != 1 or not as_sent
                sent = args if as_sent else clone(dict(action.args))
                deliveries = self._deliveries * action.deliveries
                answer = yield from self._layer.through(self._below, step, sent, deliveries)
            elif isinstance(action, actions.Pretend):
                self._interfered = True
                answer = backend.pretend(step, args, action.lands_in, action.reply)
            else:
                overtakes = partial(_overtakes, step, action)
                answer = backend.hold(step, args, overtakes, partial(self.active.fire, step))
        except ToolError as error:
            self.error_below = error if as_sent else None
            self.reply, self.genuine = None, NO_REPLY
            return error
        self.reply, self.genuine = clone(answer), answer
        return self.reply

    def _look(self, action: actions.Recall | actions.Peek | actions.Again) -> Any:
        """Return a reply or an error that is not the step's own."""
        step, backend = self.record, self._layer.backend
        if isinstance(action, actions.Recall):
            old = clone(last_other_reply(step, backend, self._layer.steps))
            if old is not NotImplemented and not isinstance(old, ToolError):
                self.reply = old
            return old
        effect, true = step.effect, step.true
        try:
            if isinstance(action, actions.Peek):
                return backend.peek(step, action.args)
            return backend.apply(step, self._args)
        except ToolError as error:
            return error
        finally:
            step.effect, step.true = effect, true

    def _side_effect(self, action: actions.Action) -> Any:
        active, step, layer = self.active, self.record, self._layer
        if isinstance(action, (actions.Raise, actions.Restart, actions.Reveal)):
            active.fire(step, visibly=True)
        elif isinstance(action, (actions.Harm, actions.Advertise)):
            active.fire(step)
        match action:
            case actions.Edit(edit):
                result, changed = layer.backend.change(step, edit)
                if changed:
                    active.fire(step)
                return result
            case actions.Forbid(name, check):
                layer.backend.forbid(name, check)
            case actions.Harm(name):
                step.harms += (name,)
            case actions.ForbidCall():
                layer.forbidden_calls.append((action, step))
                active.instructs = True
            case actions.AnswerNext(reply):
                layer.queued_replies.add(active, step, reply)
            case actions.Advertise(None):
                layer.tool_changes.withdraw(active, step.name)
            case actions.Advertise(renamed) if renamed:
                layer.tool_changes.rename(active, step.name, renamed)
            case actions.Raise(exception, error):
                raise WrappedException(exception, error)
            case actions.Restart():
                raise Restarted
        return None


def _overtakes(held: PendingStep, hold: actions.Hold, step: PendingStep) -> bool:
    is_retry = same(step.args, held.args)  # A retry is not another message.
    return step.name == held.name and not is_retry and bool(hold.overtakes(step.args))


def _has_arguments(step: PendingStep, tool: Tool, wanted: Mapping[str, Any] | None) -> bool:
    if not wanted:
        return True
    args = {**tool.parameters.defaults, **step.args}
    return all(name in args and _equal(args[name], value) for name, value in wanted.items())


def _equal(sent: Any, wanted: Any) -> bool:
    numbers = {type(sent), type(wanted)} <= {int, float}
    return bool(sent == wanted) if numbers else same(sent, wanted)
