"""The fault layer of the tool pipeline: picks the faults for a step, and nests them around it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from chaos.core import actions
from chaos.core.agent_tools import cannot
from chaos.core.backend import Backend
from chaos.core.calls import NOTHING, PendingStep, Work
from chaos.core.copying import clone_each
from chaos.core.errors import Paused, Restarted, ToolError
from chaos.core.http_operations import names_of
from chaos.core.tool import Tool
from chaos.core.trajectory import Effect, FaultRecord, Trajectory
from chaos.engine.active_fault import ActiveFault
from chaos.engine.context import TrialContext
from chaos.engine.fault_actions import NothingToChange, Selected, ToolInjection
from chaos.engine.fault_targets import QueueHistory, TargetedFault
from chaos.engine.later_scripts import LaterScripts
from chaos.engine.persistent_effects import (
    ForbiddenCalls,
    QueuedReplies,
    RateLimits,
    ToolChanges,
)
from chaos.engine.read_comparison import AlteredReplies, contradicts

_RETRY_SECONDS = 0.002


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
        self.later = LaterScripts()
        self.guards_own: set[int] = set()
        """The steps that a guard has added, whose replies the agent does not get."""
        self._faults: list[tuple[TargetedFault, ActiveFault]] = []
        self._keep_history: list[ActiveFault] = []
        for target in targets:
            self._faults.append((target, ActiveFault(target.index, target.fault, seed)))
            if target.fault.needs == "past":
                self._keep_history.append(self._faults[-1][1])
        self._believable: list[PendingStep] = []
        altering = [target.index for target in targets if target.fault.alters_values]
        self._altered = AlteredReplies(altering, context.steps) if altering else None
        self._queue_history = (
            QueueHistory(context.steps, self.twin or ()) if backend.has_queues else None
        )

    @property
    def indexes(self) -> set[int]:
        """The places in the run of the faults on tool calls."""
        return {active.index for _, active in self._faults}

    @property
    def is_active(self) -> bool:
        """Whether a fault may yet change a call."""
        persists = self.rate_limits or self.queued_replies
        return bool(persists) or not all(active.used_up for _, active in self._faults)

    def names(self, tool: str) -> bool:
        """Whether a fault is aimed at this tool by its name, and not by a pattern."""
        return any(target.fault.tool == tool for target, _ in self._faults)

    def let_pass(self, step: PendingStep, tool: Tool) -> bool:
        """Take a step that may go straight to the backend. Return False if it needs `handle`."""
        if self.backend.has_user_tools or tool.renamed or tool.in_agent:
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
        self, selected: Selected, step: PendingStep, args: Mapping[str, Any], deliveries: int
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
        injection = ToolInjection(self, active, selected[1:], step, args, deliveries)
        try:
            return (yield from injection.run(call))
        except NothingToChange:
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
        return self.backend.drop(step, step.args)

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
        if self._altered:
            self._altered.note(step)
        if not (step.faults or self._believable) or step.error or not step.tool or step.tool.writes:
            return
        hit_by = [each.fault for each, _ in self._faults if each.index in step.faults]
        if any(fault.believable and not fault.alters_values for fault in hit_by):
            self._believable.append(step)
        elif not step.hands_over:
            step.shows += tuple(each.number for each in self._believable if contradicts(step, each))

    def records(self) -> dict[int, FaultRecord]:
        for _, active in self._faults if self.backend.has_user_tools else ():
            if active.hits and not any(active.index in step.faults for step in self.steps):
                active.idle += active.hits  # The backend has found that they changed nothing.
        return {active.index: active.record() for _, active in self._faults}

    def _select(self, step: PendingStep, tool: Tool) -> Selected:
        matching = []
        for target, active in self._faults:
            if target.matches(step, self._queue_history):
                matching.append(self._counters(active, step))
                if self.rate_limits:
                    self.rate_limits.enforce(active, step, self.context.clock, self.tools)
        selected = []
        for active in matching:
            if seed := active.select(step.name, step.operation):
                selected.append((active, seed))
            elif active.is_early:
                active.last_spared = step.number
        return selected

    def _counters(self, active: ActiveFault, step: PendingStep) -> ActiveFault:
        """Count a guard's reads apart, or they would use up the bad data meant for the agent."""
        if step.number in self.guards_own and active.fault.family == "data" and not active.used_up:
            return active.for_guards
        return active

    def _is_idle(self, active: ActiveFault, step: PendingStep) -> bool:
        return self.needs_a_change(active, step) and self.backend.will_change_nothing(step)

    def _put_back(self, step: PendingStep, tool: Tool) -> None:
        """Leave a paused call out of every fault's `on` and `times`."""
        for target, active in self._faults:
            if target.matches(step, self._queue_history):
                fired = active.index in step.faults
                self._counters(active, step).put_back(step.name, step.operation, fired=fired)
        step.faults = step.symptoms = ()

    def _has_run(self, after: int, tool: str) -> bool:
        return any(
            step.number > after and step.effect is Effect.APPLIED and tool in names_of(step.name)
            for step in self.steps
        )
