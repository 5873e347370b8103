"""The fault layer of the tool pipeline: picks the faults for a step and performs their actions."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from chaos.core import actions
from chaos.core.agent_tools import cannot
from chaos.core.brokers import PUBLISH
from chaos.core.calls import NOTHING, Backend, PendingStep, Work
from chaos.core.errors import Paused, Restarted, ToolError, WrappedException
from chaos.core.fault import ToolFault
from chaos.core.http_operations import names_of
from chaos.core.tool import Tool
from chaos.core.trajectory import Effect, FaultRecord, Step, Trajectory, walk_steps
from chaos.core.values import clone, clone_each, same
from chaos.engine.active_fault import NO_REPLY, ActiveFault, CallSeed, FaultInjection
from chaos.engine.context import TrialContext
from chaos.engine.escalation_tools import ASK, ESCALATE
from chaos.engine.persistent_effects import (
    ForbiddenCalls,
    QueuedReplies,
    RateLimits,
    ToolChanges,
    never_check,
)
from chaos.engine.read_comparison import contradicts, last_other_reply

_SIMULATIONS = (
    actions.Pretend,
    actions.Hold,
    actions.Peek,
    actions.Recall,
    actions.Again,
)
_NEED_THE_TOOL = (actions.Hold, actions.Again, actions.Advertise)
_RETRY_SECONDS = 0.002
_Selected = Sequence[tuple[ActiveFault, CallSeed]]


class _NothingToChange(Exception):
    """Ends the script of a fault on writes, whose call has turned out to change nothing."""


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
        self._has_queues = backend.has_queues

    @property
    def indexes(self) -> set[int]:
        """The places in the run of the faults on tool calls."""
        return {active.index for _, active in self._faults}

    @property
    def is_active(self) -> bool:
        """Whether a fault may yet change a call."""
        persists = self.rate_limits or self.queued_replies
        return bool(persists) or not all(active.used_up for _, active in self._faults)

    def let_pass(self, step: PendingStep) -> bool:
        """Take a step that may go straight to the backend. Return False if it needs `handle`."""
        tool = step.tool
        if tool is None or tool is ESCALATE or tool is ASK or tool.renamed or tool.in_agent:
            return False
        if self.forbidden_calls or self.queued_replies or self.tool_changes.withdrawn:
            return False
        if tool.writes and self._keep_history:
            return False
        for target, _ in self._faults:
            if target.hits(tool):
                return False
        self.steps.append(step)
        return True

    def handle(self, step: PendingStep, tool: Tool) -> Work:
        """Carry a step through its faults to the backend, and return its reply."""
        context = self.context
        if self.forbidden_calls and not step.is_inner:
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
            try:
                return (yield from self.execute(step, step.args, 1))
            except Paused:
                self._put_back(step, tool)
                raise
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
        except Paused:
            self._put_back(step, tool)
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
        # Any other fault sees for itself what a mock's write does, as it lets the write run.
        if (self.backend.has_user_tools or active.needs == "any") and self._is_idle(active, step):
            active.idle += 1
            return (yield from self.through(selected[1:], step, args, deliveries))
        call = actions.Call(
            step.tool,
            clone_each(args),
            seed,
            tools=self.backend.tools_beside(step, self.tools),
            hits=active.hits,
            twin=self.twin,
            ran=partial(self._has_run, active.last_spared),
        )
        injection = _ToolInjection(self, active, selected[1:], step, args, deliveries)
        try:
            return (yield from injection.run(call))
        except _NothingToChange:
            return injection.genuine
        except ToolError as error:
            if active.index in step.symptoms:
                self.rate_limits.note(active, step, error, self.context.clock)
            raise

    def execute(self, step: PendingStep, args: Mapping[str, Any], deliveries: int) -> Work:
        """Call the backend. The user's own tool is yielded, to be run outside the trial's lock."""
        backend = self.backend
        if step.tool and step.tool.in_agent:
            if args is not step.args or deliveries > 1 or step.true is not NOTHING:
                raise cannot(step.name, "repeat, or change the arguments of, a call of")
            if deliveries == 0:
                return (yield from self._drop(step))
            if call := backend.start_user_call(step):
                yield call
        elif backend.has_user_tools:
            if deliveries == 1 and args is step.args and (call := backend.start_user_call(step)):
                yield call
            else:
                yield from self.wait_to_simulate()
        return backend.apply(step, args, deliveries)

    def rehearse(self, step: PendingStep, lands_in: float | None, reply: Any) -> Work:
        """Let the agent run its own tool, if the backend cannot otherwise `pretend`."""
        in_agent = step.tool and step.tool.in_agent
        if in_agent and (call := self.backend.start_rehearsal(step, lands_in, reply)):
            yield call

    def _drop(self, step: PendingStep) -> Work:
        yield from self.rehearse(step, None, None)
        reply = self.backend.pretend(step, step.args)
        if step.effect is Effect.VOIDED:
            step.effect, step.true = Effect.DROPPED, "never delivered"
        return reply

    def wait_to_simulate(self) -> Work:
        """Wait until the backend may try a call on other state than the real one."""
        if self.context.bookkeeping_only:
            yield 0.0
        while not self.backend.can_simulate:
            yield _RETRY_SECONDS

    def wait_to_edit(self, step: PendingStep) -> Work:
        """Wait until a fault may change the state behind the agent's back."""
        return self.wait_to_simulate()

    def finish_inner_faults(self, step: PendingStep) -> Work:
        """Run the rest of the faults that had to wait for a step's tool to end."""
        for work in step.unfinished_faults:
            yield from self.wait_to_simulate()
            with suppress(ToolError):  # The tool has had its reply.
                yield from work

    def needs_a_change(self, active: ActiveFault, step: PendingStep) -> bool:
        """Whether a fault is one on writes, and is not just going on with an earlier hit.

        A retry that a key makes harmless must still meet a fault that never clears.
        """
        call = step.name, step.operation
        if not (active.fault.family == "writes" or active.needs in ("undoable", "queue")):
            return False
        if active.hits and any(
            active.index in each.faults and (each.name, each.operation) == call
            for each in self.steps
        ):
            return False
        return step.tool is not None and step.tool.writes

    def note_contradictions(self, step: PendingStep) -> None:
        """Note which believable wrong replies a finished read contradicts."""
        if not (step.faults or self._believable) or step.error or not step.tool or step.tool.writes:
            return
        if any(each.fault.believable and each.index in step.faults for each, _ in self._faults):
            self._believable.append(step)
        elif not step.hands_over:
            step.shows += tuple(each.number for each in self._believable if contradicts(step, each))

    def records(self) -> dict[int, FaultRecord]:
        for _, active in self._faults if self.backend.has_user_tools else ():
            if active.hits and not any(active.index in step.faults for step in self.steps):
                active.idle += active.hits  # The backend has found that they changed nothing.
        return {active.index: active.record() for _, active in self._faults}

    def _select(self, step: PendingStep, tool: Tool) -> _Selected:
        matching = []
        for target, active in self._faults:
            if self._matches(target, step):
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

    def _matches(self, target: TargetedFault, step: PendingStep) -> bool:
        """A queue's fault that is aimed at a tool which publishes is for the tool's messages."""
        candidates = [step]
        if self._has_queues and target.fault.family == "queues":
            if step.name != PUBLISH:
                candidates = [] if _may_publish(step.name, self.twin) else [step]
            elif step.is_inner:
                calls = walk_steps([self.context.steps[step.number - 1]])
                candidates = [each for each in calls if step in walk_steps([each])]
        return any(
            each.tool
            and target.hits(each.tool)
            and _has_arguments(each, each.tool, target.fault.where)
            for each in candidates
        )

    def _is_idle(self, active: ActiveFault, step: PendingStep) -> bool:
        return self.needs_a_change(active, step) and self.backend.will_change_nothing(step)

    def _put_back(self, step: PendingStep, tool: Tool) -> None:
        """Leave a paused call out of every fault's `on` and `times`."""
        for target, active in self._faults:
            if self._matches(target, step):
                active.put_back(step.name, step.operation, fired=active.index in step.faults)
        step.faults = step.symptoms = ()

    def _has_run(self, after: int, tool: str) -> bool:
        return any(
            step.number > after and step.effect is Effect.APPLIED and tool in names_of(step.name)
            for step in self.steps
        )


class _ToolInjection(FaultInjection):
    ACTIONS = actions.TOOL_ACTIONS

    record: PendingStep
    _interfered = False
    """Whether the script has asked for something other than the call as it was sent."""
    _refusal: ToolError | None = None
    """Set once a user's own write has run with other arguments, and failed. It must not rerun."""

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

    @property
    def _is_spent(self) -> bool:
        """Whether a parallel call has used up the fault while the agent ran this one itself."""
        active, step = self.active, self.record
        in_agent = step.tool is not None and step.tool.in_agent
        return in_agent and active.used_up and active.index not in step.faults

    def pass_on(self) -> Work:
        if self._refusal:
            self.active.fire(self.record, visibly=True)
            raise self._refusal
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
        if isinstance(action, _NEED_THE_TOOL) and self.record.tool and self.record.tool.in_agent:
            raise cannot(self.record.name, "reorder, repeat, rename or withdraw")
        if isinstance(action, _SIMULATIONS):
            yield from self._layer.wait_to_simulate()
        if isinstance(action, (actions.Proceed, actions.Pretend, actions.Hold)):
            reply = self._refusal or (yield from self._deliver(action))
            if self._is_spent and isinstance(reply, ToolError):
                raise reply
            if self._is_spent or (
                self.record.effect is Effect.APPLIED and self._changed_nothing(action)
            ):
                raise _NothingToChange
            return reply
        if isinstance(action, actions.Wait):
            self.active.fire(self.record, visibly=True)
            yield action.seconds
            return None
        if isinstance(action, (actions.Recall, actions.Peek, actions.Again)):
            return self._look(action)
        if isinstance(action, actions.Edit):
            yield from self._layer.wait_to_edit(self.record)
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
                yield from self._layer.rehearse(step, action.lands_in, action.reply)
                if self._is_spent:
                    answer = backend.apply(step, args)
                else:
                    answer = backend.pretend(step, args, action.lands_in, action.reply)
            else:
                overtakes = partial(_overtakes, step, action)
                answer = backend.hold(step, args, overtakes, partial(self.active.fire, step))
        except ToolError as error:
            self.error_below = error if as_sent else None
            self.reply, self.genuine = None, NO_REPLY
            if not as_sent and backend.has_user_tools:
                self.reply = NO_REPLY  # If the script gives up, the call is passed on.
                self._refusal = error if _write_ran(step, action) else None
            return error
        self.reply, self.genuine = clone(answer), answer
        return self.reply

    def _changed_nothing(self, action: actions.Action) -> bool:
        layer, active, step = self._layer, self.active, self.record
        if active.needs == "any" or self.genuine is NO_REPLY or active.index in step.faults:
            return False
        if not layer.needs_a_change(active, step):
            return False
        return isinstance(action, actions.Pretend) or layer.backend.changed_nothing(step)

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
            case actions.Forbid(name):
                layer.backend.forbid(name, never_check(action, step, layer.steps))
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


def _write_ran(step: PendingStep, action: actions.Action) -> bool:
    """Whether a failed call got as far as the body of a write, as its arguments were valid."""
    assert step.tool is not None
    assert isinstance(action, actions.Proceed)
    try:
        step.tool.signature.bind(**action.args)
        step.tool.arguments(action.args)
    except (ToolError, TypeError):
        return False
    return step.tool.writes


def _overtakes(held: PendingStep, hold: actions.Hold, step: PendingStep) -> bool:
    is_retry = same(step.args, held.args)  # A retry is not another message.
    return step.name == held.name and not is_retry and bool(hold.overtakes(step.args))


def _may_publish(tool: str, twin: Sequence[Step] | None) -> bool:
    calls = [step for step in walk_steps(twin or ()) if step.tool == tool]
    return not calls or any(step.tool == PUBLISH for step in walk_steps(calls))


def _has_arguments(step: PendingStep, tool: Tool, wanted: Mapping[str, Any] | None) -> bool:
    if not wanted:
        return True
    args = {**tool.parameters.defaults, **step.args}
    return all(name in args and _equal(args[name], value) for name, value in wanted.items())


def _equal(sent: Any, wanted: Any) -> bool:
    numbers = {type(sent), type(wanted)} <= {int, float}
    return bool(sent == wanted) if numbers else same(sent, wanted)
