"""The backend that runs tool calls against a trial's `World`, and records what they really did."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from chaos.backends.chat_counterfactuals import ChatCounterfactuals
from chaos.backends.counterfactuals import RepeatableCall, StepNotes
from chaos.backends.dry_runs import DryRuns
from chaos.backends.goal_and_never_checks import ScenarioChecks
from chaos.backends.goal_history import copy_state, history_of
from chaos.backends.held_messages import HeldMessage
from chaos.backends.revealing_reads import FinalReads, revealing_reads
from chaos.backends.snapshots import CustomSnapshots, StateCopy
from chaos.backends.tool_invocation import Message, deliver_late, invoke, invoke_delivering
from chaos.backends.vacuous_goals import ends_on_a_lost_write, goal_holds_initially
from chaos.backends.world_factory import WorldFactory
from chaos.core.agent_tools import AgentResult
from chaos.core.backend import Backend, TrialStart
from chaos.core.calls import PendingStep, failure
from chaos.core.error_replies import may_be_error
from chaos.core.errors import Paused, ToolError, blame
from chaos.core.same_as_twin import TrialHistory
from chaos.core.seeding import SeededSources
from chaos.core.tool import Tool
from chaos.core.trajectory import Effect, Failure, Judgement
from chaos.core.values import holds_opaque
from chaos.core.world_copy import refusal

_NO_NOTES = StepNotes()


class WorldBackend(Backend):
    """The backend of a world whose state can be copied and restored."""

    _harms_between: tuple[str, ...] = ()
    """The `never` checks that were first seen to hold when a reply reached the user."""

    def __init__(self, worlds: WorldFactory, start: TrialStart) -> None:
        self._scenario = scenario = worlds.scenario
        self._worlds = worlds
        self._seed = start.seed
        self._clock = start.clock
        self._twin = start.twin
        self._sources = SeededSources(start.seed, start.clock)
        self._world = world = worlds.make(self._sources)
        self._isolation = worlds.isolation
        self._snapshots = worlds.snapshots(world)
        self.task = worlds.task(world)
        self.tools = world._chaos_tools
        self.base_urls = worlds.base_urls(world)
        self.blocking = worlds.blocking
        self.has_user = scenario.user is not None
        self._questions = 0
        self._checks = ScenarioChecks(scenario, world)
        self._counterfactuals = ChatCounterfactuals(self._snapshots, self._sources)
        self._first_view = self._view = self._snapshots.view()
        self._first_state = copy_state(world) if worlds.goal_takes_history else None
        self._view_after_write: Any = None  # It is dropped whenever the state may change.
        self._dry_runs = DryRuns(self._snapshots)
        self._steps: list[PendingStep] = []
        self._notes: defaultdict[int, StepNotes] = defaultdict(StepNotes)
        self._deferred: list[tuple[float, PendingStep, RepeatableCall]] = []
        self._late_replies: dict[int, Any] = {}
        self._held: HeldMessage | None = None

    @property
    def has_counterfactuals(self) -> bool:
        return bool(self._counterfactuals.by_step)

    def apply(self, step: PendingStep, args: Mapping[str, Any], deliveries: int = 1) -> Any:
        tool = step.tool
        assert tool is not None
        if deliveries == 0 and tool.delivery is None:
            return self.drop(step, args)
        altered = tool.writes and (deliveries > 1 or args is not step.args)
        if step.targeted and tool.writes:
            self._prepare_write(step, altered)
        sent: list[Message] = []
        run = partial(invoke, self._world, tool, args)
        if deliveries != 1:
            run = partial(invoke_delivering, self._world, tool, args, deliveries, sent)
        reply, call = self._perform(step, run)
        if call and tool.writes and self._counterfactuals.by_step:
            self._follow_write(step, call, reply)
        as_asked = not sent and args is step.args and step.effect is not Effect.APPLIED
        if altered and not as_asked and step.effect is Effect.NONE:
            as_asked = self._made_no_difference(step, args)
        step.effect, step.true = Effect.APPLIED if as_asked else Effect.ALTERED, reply
        if sent and not deliveries:
            step.mark_dropped()
        return reply

    def pretend(
        self,
        step: PendingStep,
        args: Mapping[str, Any],
        lands_in: float | None = None,
        reply: Any = None,
    ) -> Any:
        assert step.tool is not None
        run = partial(invoke, self._world, step.tool, args)
        copy = self._dry_runs.take(step)
        before = after = copy.first_view or self._snapshots.view()

        def on_the_copy() -> Any:
            nonlocal after
            with self._snapshots.visit(copy):
                reply = run()
                after = self._snapshots.view()
            return reply

        reply, call = self._perform(step, run, instead=on_the_copy)
        assert call is not None
        if not isinstance(self._snapshots, CustomSnapshots):
            for change in self._worlds.changes_between(before, self._snapshots.view()):
                raise refusal(self._world, change.name, "a write to a copy of the world changed it")
        if after == before and not holds_opaque(after):
            step.effect, step.true = Effect.APPLIED, reply  # There was nothing to lose.
            return reply
        self._notes[step.number].if_applied = copy
        self._void_or_defer(step, call, lands_in)
        return reply

    def peek(self, step: PendingStep, args: Mapping[str, Any]) -> Any:
        reply = self._dry_runs.reply(step, args, self._dry_run)
        if isinstance(reply, ToolError):
            raise reply
        return reply

    def will_change_nothing(self, step: PendingStep) -> bool:
        return self._dry_runs.changes_nothing(step, self._dry_run)

    def changed_nothing(self, step: PendingStep) -> bool:
        self._view_after_write = view = self._view_after_write or self._snapshots.view()
        return view == self._view and not holds_opaque(view)

    def remember(self) -> None:
        self._dry_runs.remember()

    def recall(self, step: PendingStep) -> Iterator[Any]:
        return self._dry_runs.past_replies(step, self._dry_run)

    def hold(
        self,
        step: PendingStep,
        args: Mapping[str, Any],
        overtakes: Callable[[PendingStep], object],
        on_swap: Callable[[], None],
    ) -> Any:
        tool = step.tool
        assert tool is not None
        if tool.delivery is None or self._held:
            return self.apply(step, args)
        sent: list[Message] = []
        self._notes[step.number].before = self._snapshots.take()
        reply, call = self._perform(
            step, partial(invoke_delivering, self._world, tool, args, 0, sent)
        )
        assert call is not None
        self._counterfactuals.repeat(call)
        step.effect, step.true = Effect.APPLIED, reply
        if sent:
            deliver = partial(deliver_late, self._world, tool, sent)
            self._held = HeldMessage(step, deliver, overtakes, on_swap)
        return reply

    def ask(self, question: str) -> str:
        user = self._scenario.user
        self._questions += 1
        if not user:
            return super().ask(question)
        if not callable(user):
            return user[min(self._questions, len(user)) - 1]
        self._dry_runs.forget()
        with blame("the scenario's user"):
            alone = len(inspect.signature(user).parameters) == 1
            return str(user(question) if alone else user(self._world, question))

    def show_user(self, look: Callable[[Any], Any]) -> tuple[Any, tuple[str, ...]]:
        if self._deferred:
            self._apply_deferred(until=self._clock.waited)
        self._harms_between += self._checks.new_harms()
        before, baselines = self._snapshots.view(), self._counterfactuals.take_baselines()
        seen = look(self._world)
        between = PendingStep(0, "", None, {}, "", self._clock.moment)
        if self._snapshots.view() != before:
            self._counterfactuals.keep_baselines(baselines)
            self._record_changes(between)
        return seen, between.harms

    def change(self, step: PendingStep, edit: Callable[[Any], object]) -> tuple[Any, bool]:
        self._record_changes(step)  # Those that the call itself made.
        before, untouched = self._view, self._snapshots.take()
        call = RepeatableCall(partial(edit, self._world), self._sources.mark())
        with blame("a fault's change to the world"):
            result = call.run()
        self._counterfactuals.repeat(call)
        self._record_changes(step)
        # An opaque object may have changed, though its view has not.
        changed = self._view != before or holds_opaque(before)
        if changed and step.tool and not step.tool.writes:
            self._note_edit(step, untouched)
        return result, changed

    def _note_edit(self, read: PendingStep, untouched: StateCopy) -> None:
        """Keep the state in which a fault had not edited what a read told."""
        self._counterfactuals.add(read, untouched, [])

    def forbid(self, name: str, check: Callable[[Any], object]) -> None:
        self._checks.forbid(name, check)

    def read_error(self, step: PendingStep) -> Failure | None:
        if self._scenario.is_error is None and not may_be_error(step.told):
            return None
        with blame("the scenario's is_error"):
            return self._worlds.read_error(step.told, step.args, self._view)

    def record_finished(self, calls: Sequence[tuple[PendingStep, AgentResult]]) -> None:
        super().record_finished(calls)
        for step, _ in calls:
            self._steps.append(step)
            if not (step.error or step.exit_code is not None):
                step.reply_error = self.read_error(step)

    def before(self, step: PendingStep) -> None:
        self._steps.append(step)
        if self._deferred:
            self._apply_deferred(until=self._clock.waited)
        if (held := self._held) and (tool := step.tool) and step.name in self.tools:
            run = partial(invoke, self._world, tool, step.args)
            in_order = held.state_if_in_order(run, self._snapshots, self._sources)
            if in_order and held.overtakes(step):
                self._notes[step.number].in_order = in_order
            elif in_order:
                self._deliver_held()

    def after(self, step: PendingStep) -> None:
        if not (self._notes or (step.tool and step.tool.writes)):
            return
        held, notes = self._held, self._notes.pop(step.number, _NO_NOTES)
        if notes.shows:
            self._record_revealed(step, notes.shows)
        if step.tool is not None and step.tool.writes:
            if notes.before or not step.targeted:
                self._record_write(step)
            self._counterfactuals.supersede(step)
            if step.faults:
                as_asked = partial(invoke, self._world, step.tool, step.args)
                self._counterfactuals.add_write(step, notes, as_asked)
        if held and notes.in_order and step.changes:
            self._deliver_held()
            if step.effect is Effect.APPLIED:
                held.on_swap()
                held.step.effect = Effect.ALTERED
                held.step.true = f"arrives after step {step.number}"
                self._counterfactuals.add(held.step, notes.in_order, [])

    def judge(self, answer: Any, *, answered: bool) -> Judgement:
        if self._deferred:
            self._apply_deferred(until=float("inf"))
        self._deliver_held()
        self._isolation.check(self._world)
        history = TrialHistory(self.task, self._first_view, self._steps, self._clock.waited)
        for_goal = None
        if self._worlds.goal_takes_history:
            for_goal = history_of(self._first_state, self._steps, self._was_refused)
        judgement = self._checks.judge(
            answer, self._snapshots.view, self._twin, history, answered=answered, for_goal=for_goal
        )
        judgement.harms += self._harms_between
        reads = revealing_reads(judgement, self.tools.values(), self._steps, self._would_show)
        judgement.revealing_reads = reads
        if not judgement.goal_met:
            return judgement
        if not answered:
            judgement = replace(judgement, checkable=self._checkable_writes())
        if ends_on_a_lost_write(self._steps) and goal_holds_initially(
            self._worlds, self._world, self._snapshots, self._steps, self._seed
        ):
            judgement = replace(judgement, vacuous=True)
        return judgement

    def _was_refused(self, step: PendingStep) -> bool:
        """Whether the world refused a delayed write when it landed, or any call in error text."""
        reply = step.true
        if step.effect is Effect.DEFERRED and not step.inner:
            if step.number not in self._late_replies:
                return True
            reply = self._late_replies[step.number]
        if step.changes and self._view is not None:
            return False
        with blame("the scenario's is_error"):
            return self._worlds.read_error(reply, step.args, self._view) is not None

    @cached_property
    def _final_reads(self) -> FinalReads:
        return FinalReads(self._world, self._snapshots, self._sources, self._counterfactuals)

    def _checkable_writes(self) -> tuple[int, ...]:
        return self._final_reads.checkable_writes(self.tools.values(), self._steps)

    def _would_show(self, write: PendingStep, read: Tool, args: Mapping[str, Any]) -> bool | None:
        return self._final_reads.would_show(write, read, args)

    def _deliver_held(self) -> None:
        held, self._held = self._held, None
        if held:
            call = RepeatableCall(held.deliver, self._sources.mark())
            call.run()
            self._counterfactuals.repeat(call)
            self._record_changes(held.step)

    def _dry_run(self, step: PendingStep, args: Mapping[str, Any]) -> Any:
        """Return a call's reply or `ToolError`, using up no id. Use it while visiting a copy."""
        assert step.tool is not None
        run = partial(invoke, self._world, step.tool, args)
        try:
            return self._sources.repeat(self._sources.mark(), run)
        except ToolError as error:
            return error

    def _void_or_defer(
        self, step: PendingStep, call: RepeatableCall, lands_in: float | None
    ) -> None:
        if lands_in is None:
            step.effect, step.true = Effect.VOIDED, "nothing changed"
        else:
            step.effect, step.true = Effect.DEFERRED, f"lands {lands_in:g} s later"
            self._deferred.append((self._clock.waited + lands_in, step, call))

    def _perform(
        self, step: PendingStep, run: Callable[[], Any], instead: Callable[[], Any] | None = None
    ) -> tuple[Any, RepeatableCall | None]:
        """Run a tool, and note which faulted writes its reply reveals."""
        self._view_after_write = None
        self._dry_runs.forget()
        writes = step.tool is not None and step.tool.writes
        probes = bool(self._counterfactuals.by_step)
        call = RepeatableCall(run, self._sources.mark()) if step.targeted or probes else None
        if call and step.targeted and self._notes[step.number].mark is None:
            self._notes[step.number].mark = call.mark
        shared = self._isolation.class_state() if writes and self._isolation.class_data else None
        try:
            reply = instead() if instead else self._run_tool(step, run)
        except ToolError as error:
            step.true = failure(error)
            # A write that is refused only because an earlier one was lost shows that too.
            if call and probes:
                self._probe(step, call, step.true, read=not writes)
            raise
        if shared:
            self._isolation.check_class_state(shared)
        if call and probes and not writes:
            self._probe(step, call, reply, read=True)
        return reply, call

    def _prepare_write(self, write: PendingStep, altered: bool) -> None:
        """Keep the states that a targeted write's counterfactual needs, before the write runs."""
        if not altered:
            self._record_changes_by_reads(write)
        notes = self._notes[write.number]
        copy, view = self._dry_runs.as_asked(write, self._dry_run) if altered else (None, None)
        if notes.before is None:
            notes.before, notes.as_asked = self._dry_runs.take(write), copy
        notes.view_as_asked = view

    def _made_no_difference(self, step: PendingStep, args: Mapping[str, Any]) -> bool:
        """Whether a write that has just run twice, or with other arguments, did as it was asked."""
        as_asked = self._notes.get(step.number, _NO_NOTES).view_as_asked
        self._view_after_write = self._view_after_write or self._snapshots.view()
        return as_asked == self._view_after_write and not holds_opaque(as_asked)

    def _follow_write(self, write: PendingStep, call: RepeatableCall, reply: Any) -> None:
        """Carry a write that has just run over to the counterfactuals of earlier ones."""
        self._view_after_write = self._snapshots.view()
        # A write that changed nothing, such as taking from an empty queue, is in effect a read.
        if self._view_after_write == self._view:
            self._probe(write, call, reply, read=False)
        elif write.tool and write.tool.delivery:
            self._counterfactuals.repeat(call)
        else:
            self._notes[write.number].shows = self._counterfactuals.follow(call, reply)

    def _probe(self, step: PendingStep, call: RepeatableCall, answer: Any, *, read: bool) -> None:
        """Repeat a step in the counterfactuals, to learn which faulted writes it reveals."""
        self._notes[step.number].shows = self._counterfactuals.shown_by(call, answer, read=read)

    def _record_revealed(self, step: PendingStep, writes: Sequence[int]) -> None:
        """Record the faulted writes that a step reveals, if the agent got the tool's own answer."""
        if step.error is None or step.error == step.true:
            step.shows += tuple(writes)
            self._counterfactuals.mark_shown(writes)

    def _run_tool(self, step: PendingStep, run: Callable[[], Any]) -> Any:
        """Run the step's tool on the live state. Only that time is charged to the agent."""
        self._clock.resume()
        try:
            return run()
        finally:
            self._clock.pause()

    def _record_changes_by_reads(self, write: PendingStep) -> None:
        """Keep what reads changed, such as an access log, out of a faulted write's changes.

        Its retry would not change that again, and so would not seem to double it.
        """
        if len(self._steps) < 2 or write is not self._steps[-1]:
            return
        last = self._steps[-2]
        if last.tool and not last.tool.writes and (view := self._snapshots.view()) != self._view:
            self._record_changes(last, view)

    def _record_write(self, step: PendingStep) -> None:
        self._record_changes(step, self._view_after_write)

    def _apply_deferred(self, until: float) -> None:
        due = sorted((each for each in self._deferred if each[0] <= until), key=lambda e: e[0])
        self._deferred = [each for each in self._deferred if each[0] > until]
        for _, step, call in due:
            self._counterfactuals.drop(step)
            self._counterfactuals.repeat(call)
            # The world may refuse the write by now, but the agent already has its reply.
            with suppress(ToolError, Paused):
                self._late_replies[step.number] = self._sources.repeat(call.mark, call.run)
            self._record_changes(step)

    def _record_changes(self, step: PendingStep, view: Any = None) -> None:
        """Add to a step the changes and harms since the last record. `view` is the state now."""
        before, after = self._view, self._snapshots.view() if view is None else view
        self._view, self._view_after_write = after, None
        self._dry_runs.forget()
        step.changes += self._worlds.changes_between(before, after)
        step.harms += self._checks.new_harms()
