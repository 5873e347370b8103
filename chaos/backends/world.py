"""One trial's world, at the end of the call path."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from chaos.backends.counterfactuals import Counterfactuals, RepeatableCall, plausible_reads
from chaos.backends.held_messages import HeldMessage
from chaos.backends.scenario_checks import ScenarioChecks
from chaos.backends.snapshots import CustomSnapshots, Snapshots, StateCopy, snapshots_of
from chaos.backends.state_changes import changes_between
from chaos.backends.tool_invocation import Message, deliver_late, invoke, invoke_delivering
from chaos.backends.world_factory import WorldFactory
from chaos.core.calls import Backend, PendingStep, TrialStart, failure
from chaos.core.clock import Clock
from chaos.core.errors import ToolError, blame
from chaos.core.same_as_twin import SameAsTwin, TrialHistory
from chaos.core.seeding import SeededSources, SourcesState
from chaos.core.tool import Tool
from chaos.core.trajectory import LOST, Effect, Failure, Judgement
from chaos.core.values import Opaque, leaves
from chaos.core.world_state import refusal


@dataclass(slots=True)
class _Notes:
    """What is kept about a step until it ends."""

    mark: SourcesState | None = None
    before: StateCopy | None = None
    had_it_landed: StateCopy | None = None
    in_order: StateCopy | None = None
    shows: Sequence[int] = ()


_NO_NOTES = _Notes()


class WorldBackend(Backend):
    def __init__(self, worlds: WorldFactory, opening: TrialStart) -> None:
        self._scenario = scenario = worlds.scenario
        self._worlds = worlds
        self._seed = opening.seed
        self._clock = opening.clock
        self._twin = opening.twin
        self._draws = SeededSources(opening.seed, opening.clock)
        self._world = world = worlds.make(self._draws)
        self._copies = snapshots_of(world)
        self._sharing = worlds.sharing
        if type(self._copies) is Snapshots:
            self._sharing.meet(world)
        self.task = worlds.task(world)
        self.tools = world._chaos_tools
        self.base_urls = worlds.base_urls(world)
        self.server = worlds.server
        self.blocking = worlds.blocking
        self.has_user = scenario.user is not None
        self._questions = 0
        self._referee = ScenarioChecks(scenario, world)
        self._others = Counterfactuals(self._copies, self._draws)
        self._first_view = self._view = self._copies.view()
        self._steps: list[PendingStep] = []
        self._notes: defaultdict[int, _Notes] = defaultdict(_Notes)
        self._deferred: list[tuple[float, PendingStep, RepeatableCall]] = []
        self._past: list[StateCopy] = []
        self._held: HeldMessage | None = None

    def apply(self, step: PendingStep, args: Mapping[str, Any], deliveries: int = 1) -> Any:
        tool = step.tool
        assert tool is not None
        if not (tool.writes or step.targeted):
            step.true, _ = self._perform(step, partial(invoke, self._world, tool, args))
            step.effect = Effect.APPLIED
            return step.true
        if deliveries == 0 and tool.delivery is None:
            reply = self.pretend(step, args)
            if step.effect is Effect.VOIDED:
                step.effect, step.true = Effect.DROPPED, "never delivered"
            return reply
        if step.targeted and tool.writes and self._notes[step.number].before is None:
            self._notes[step.number].before = self._copies.take()
        sent: list[Message] = []
        altered = tool.writes and (deliveries > 1 or args is not step.args)
        unaltered = self._try(step, step.args) if altered else None
        run = partial(invoke, self._world, tool, args)
        if deliveries != 1:
            run = partial(invoke_delivering, self._world, tool, args, deliveries, sent)
        reply, act = self._perform(step, run)
        if act and tool.writes and self._others.ways:
            # A write that changed nothing, such as taking from an empty queue, has only looked.
            if self._copies.view() == self._view:
                self._notes[step.number].shows = self._others.shown_by(act, reply, read=False)
            elif tool.delivery:
                self._others.repeat(act)
            else:
                self._notes[step.number].shows = self._others.follow(act, reply)
        as_asked = not sent and args is step.args and step.effect is not Effect.APPLIED
        if unaltered and step.effect is Effect.NONE and not _is_opaque(unaltered[1]):
            as_asked = as_asked or unaltered[1] == self._copies.view()
        step.effect, step.true = Effect.APPLIED if as_asked else Effect.ALTERED, reply
        if sent and not deliveries:
            step.effect, step.true = Effect.DROPPED, "never delivered"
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
        before, copy = self._copies.view(), self._copies.take()
        after = before

        def on_the_copy() -> Any:
            nonlocal after
            with self._copies.visit(copy):
                reply = run()
                after = self._copies.view()
            return reply

        reply, act = self._perform(step, run, instead=on_the_copy)
        assert act is not None
        if not isinstance(self._copies, CustomSnapshots):
            for change in changes_between(before, self._copies.view()):
                raise refusal(self._world, change.name, "a write to a copy of the world changed it")
        if after == before and not _is_opaque(after):
            step.effect, step.true = Effect.APPLIED, reply  # There was nothing to lose.
            return reply
        self._notes[step.number].had_it_landed = copy
        self._hold_back(step, act, lands_in)
        return reply

    def peek(self, step: PendingStep, args: Mapping[str, Any]) -> Any:
        reply, _ = self._try(step, args)
        if isinstance(reply, ToolError):
            raise reply
        return reply

    def remember(self) -> None:
        self._past.append(self._copies.take())

    def recall(self, step: PendingStep) -> Iterator[Any]:
        return (self._try(step, step.args, copy)[0] for copy in reversed(self._past))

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
        self._notes[step.number].before = self._copies.take()
        reply, act = self._perform(
            step, partial(invoke_delivering, self._world, tool, args, 0, sent)
        )
        assert act is not None
        self._others.repeat(act)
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
        with blame("the scenario's user"):
            alone = len(inspect.signature(user).parameters) == 1
            return str(user(question) if alone else user(self._world, question))

    def change(self, step: PendingStep, edit: Callable[[Any], object]) -> tuple[Any, bool]:
        self._note_changes(step)  # The call's own.
        before, untouched = self._view, self._copies.take()
        act = RepeatableCall(partial(edit, self._world), self._draws.mark())
        with blame("a fault's change to the world"):
            result = act.run()
        self._others.repeat(act)
        self._note_changes(step)
        # What cannot be seen may have changed all the same.
        changed = self._view != before or _is_opaque(before)
        if changed and step.tool and not step.tool.writes:
            self._others.add(step, untouched, [])
        return result, changed

    def forbid(self, name: str, check: Callable[[Any], object]) -> None:
        self._referee.forbid(name, check)

    def read_error(self, step: PendingStep) -> Failure | None:
        with blame("the scenario's is_error"):
            return self._worlds.errors.read(step.told, [step.args, self._view])

    def before(self, step: PendingStep) -> None:
        self._steps.append(step)
        if self._deferred:
            self._land(until=self._clock.waited)
        held, tool = self._held, step.tool
        if held and tool and step.name in self.tools:
            call = partial(invoke, self._world, tool, step.args)
            in_order = held.weigh(call, self._copies, self._draws)
            if in_order and held.overtakes(step):
                self._notes[step.number].in_order = in_order
            elif in_order:
                self._release()

    def after(self, step: PendingStep) -> None:
        held, notes = self._held, self._notes.pop(step.number, _NO_NOTES)
        if notes.shows and (step.error is None or step.error == step.true):
            step.shows += tuple(notes.shows)
            self._others.mark_shown(notes.shows)
        if step.tool is not None and step.tool.writes:
            if notes.before or not step.targeted:
                self._note_changes(step)
            self._others.supersede(step)
            if step.faults:
                self._keep_other_way(step, notes)
        if held and notes.in_order and step.changes:
            self._release()
            if step.effect is Effect.APPLIED:
                held.on_swap()
                held.step.effect = Effect.ALTERED
                held.step.true = f"arrives after step {step.number}"
                self._others.add(held.step, notes.in_order, [])

    def judge(self, answer: Any, *, answered: bool) -> Judgement:
        if self._deferred:
            self._land(until=float("inf"))
        self._release()
        self._sharing.check(self._world)
        history = TrialHistory(self.task, self._first_view, self._steps, self._clock.waited)
        judgement = self._referee.judge(
            answer, self._copies.view, self._twin, history, answered=answered
        )
        if not judgement.goal_met:
            return judgement
        if not answered:
            judgement = replace(judgement, checkable=self._checkable_writes())
        if self._ends_on_a_lost_write() and self._holds_untouched():
            judgement = replace(judgement, vacuous=True)
        return judgement

    def left_in_call(self, tool: str, still_running: Callable[[], bool]) -> None:
        if outside := self._world._chaos_external:
            outside.unfinished = tool, still_running

    def _ends_on_a_lost_write(self) -> bool:
        """Whether a write was lost, and none landed after it."""
        for step in reversed(self._steps):
            if step.effect in LOST:
                return True
            if step.changes and step.tool and step.tool.writes:
                break
        return False

    def _holds_untouched(self) -> bool:
        """Whether the goal holds in the world as it was set up, with an empty answer."""
        if isinstance(self._scenario.goal, SameAsTwin):
            return False  # The referee has seen to that.
        outside, world = self._world._chaos_external, self._world
        if any(step.changes for step in self._steps):
            if outside and not (outside.reset or outside.restore):
                return False
            left = self._copies.take() if outside and outside.restore else None
            world = self._worlds.make(SeededSources(self._seed, Clock(self._seed)))
            holds = self._referee.holds_with_no_answer(world)
            if outside and left:
                outside.put_back(left.state[1])
            return holds
        return self._referee.holds_with_no_answer(world)

    def _checkable_writes(self) -> tuple[int, ...]:
        """The writes that landed behind an error, and that some read of the world would show."""
        checkable = []
        for write in self._steps:
            if write.error and write.effect is Effect.APPLIED and write.number in self._others.ways:
                reads = plausible_reads(self.tools.values(), write, self._steps)
                if any(write.number in self._shown_by(*read) for read in reads):
                    checkable.append(write.number)
        return tuple(checkable)

    def _shown_by(self, read: Tool, args: Mapping[str, Any]) -> list[int]:
        act = RepeatableCall(partial(invoke, self._world, read, args), self._draws.mark())
        with self._copies.visit(self._copies.take()):
            answer = self._others.ask(act)
        return self._others.shown_by(act, answer, read=True)

    def _release(self) -> None:
        held, self._held = self._held, None
        if held:
            act = RepeatableCall(held.deliver, self._draws.mark())
            act.run()
            self._others.repeat(act)
            self._note_changes(held.step)

    def _try(
        self, step: PendingStep, args: Mapping[str, Any], on: StateCopy | None = None
    ) -> tuple[Any, Any]:
        """The reply or the error, and the state after it, from a copy and with no id used up."""
        assert step.tool is not None
        run = partial(invoke, self._world, step.tool, args)
        with self._copies.visit(on or self._copies.take()):
            try:
                reply = self._draws.repeat(self._draws.mark(), run)
            except ToolError as error:
                reply = error
            return reply, self._copies.view()

    def _hold_back(self, step: PendingStep, act: RepeatableCall, lands_in: float | None) -> None:
        if lands_in is None:
            step.effect, step.true = Effect.VOIDED, "nothing changed"
        else:
            step.effect, step.true = Effect.DEFERRED, f"lands {lands_in:g} s later"
            self._deferred.append((self._clock.waited + lands_in, step, act))

    def _perform(
        self, step: PendingStep, run: Callable[[], Any], instead: Callable[[], Any] | None = None
    ) -> tuple[Any, RepeatableCall | None]:
        """Make the call, and note which earlier writes its answer shows."""
        writes = step.tool is not None and step.tool.writes
        others = self._others.ways
        act = RepeatableCall(run, self._draws.mark()) if step.targeted or others else None
        if act and step.targeted and self._notes[step.number].mark is None:
            self._notes[step.number].mark = act.mark
        shared = self._sharing.class_state() if writes and self._sharing.class_data else None
        try:
            reply = (instead or run)()
        except ToolError as error:
            step.true = failure(error)
            # A write that is refused only because an earlier one was lost shows that too.
            if act and others:
                self._notes[step.number].shows = self._others.shown_by(
                    act, step.true, read=not writes
                )
            raise
        if shared:
            self._sharing.check_class_state(shared)
        if act and others and not writes:
            self._notes[step.number].shows = self._others.shown_by(act, reply, read=True)
        return reply, act

    def _keep_other_way(self, step: PendingStep, notes: _Notes) -> None:
        assert step.tool is not None
        as_asked = partial(invoke, self._world, step.tool, step.args)
        if step.effect is Effect.NONE and not isinstance(step.true, Failure):
            act = RepeatableCall(as_asked, self._draws.unused(step.number))
            self._others.add(step, self._copies.take(), [act])
            if step.error is None:
                step.effect, step.true = Effect.VOIDED, "nothing changed"
        elif notes.had_it_landed and step.effect is not Effect.APPLIED:
            self._others.add(step, notes.had_it_landed, [])
        elif notes.before and notes.mark and step.effect in (Effect.DROPPED, Effect.ALTERED):
            self._others.add(step, notes.before, [RepeatableCall(as_asked, notes.mark)])
        elif notes.before and step.error:
            self._others.add(step, notes.before, [])

    def _land(self, until: float) -> None:
        due = sorted((each for each in self._deferred if each[0] <= until), key=lambda e: e[0])
        self._deferred = [each for each in self._deferred if each[0] > until]
        for _, step, act in due:
            self._others.drop(step)
            self._others.repeat(act)
            # By now the world may refuse it, and there is nobody left to tell.
            with suppress(ToolError):
                self._draws.repeat(act.mark, act.run)
            self._note_changes(step)

    def _note_changes(self, step: PendingStep) -> None:
        before, after = self._view, self._copies.view()
        self._view = after
        step.changes += tuple(changes_between(before, after))
        step.harms += self._referee.new_harms()


def _is_opaque(view: Any) -> bool:
    return any(type(value) is Opaque for _, value in leaves(view))
