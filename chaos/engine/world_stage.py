"""One trial's world, at the end of the call path."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from chaos.core.data import Opaque, leaves, quoted
from chaos.core.draws import Draws, Mark
from chaos.core.errors import ToolError, blame
from chaos.core.scenario import Scenario
from chaos.core.stage import Draft, Opening, Stage, failure
from chaos.core.state import refusal
from chaos.core.trajectory import Change, Claim, Effect, Failure, Judgement, Trajectory
from chaos.core.twin_goal import SameAsTwin
from chaos.core.world import World
from chaos.engine.copies import Copy, SnapshotCopies, copies_of
from chaos.engine.holding import Held
from chaos.engine.invoking import Message, deliver_late, invoke, invoke_delivering
from chaos.engine.other_way import Act, OtherWays
from chaos.engine.sharing import Sharing, check_class_state, class_state

_ABSENT = object()


@dataclass(slots=True)
class _Notes:
    """What is kept about a step until it ends."""

    mark: Mark | None = None
    before: Copy | None = None
    had_it_landed: Copy | None = None
    in_order: Copy | None = None
    shows: list[int] = field(default_factory=list)


class WorldStage(Stage):
    def __init__(self, scenario: Scenario, opening: Opening, sharing: Sharing) -> None:
        self._scenario = scenario
        self._clock = opening.clock
        self._twin = opening.twin
        self._draws = Draws(opening.seed, opening.clock)
        kind = scenario.world
        with blame(f"the set-up of {kind.__name__}"):
            self._world = kind.__new__(kind)
            self._world._chaos_draws = self._draws
            kind.__init__(self._world)
            self._world.setup()
        self._copies = copies_of(self._world)
        self._sharing = sharing
        if not isinstance(self._copies, SnapshotCopies):
            sharing.meet(self._world)
        self.task = self._write_task()
        self.tools = kind._chaos_tools
        self.base_urls = _base_urls(self._world)
        outside = kind._chaos_outside
        self.server = outside if outside and outside.upstream else None
        self.blocking = outside is not None or any(tool.is_async for tool in self.tools.values())
        self.has_user = scenario.user is not None
        self._questions = 0
        self._others = OtherWays(self._copies, self._draws)
        self._view = self._copies.view()
        self._notes: dict[int, _Notes] = {}
        self._deferred: list[tuple[float, Draft, Act]] = []
        self._past: list[Copy] = []
        self._held: Held | None = None
        self._harms: set[str] = set()
        self._never: Mapping[str, Callable[[Any], object]] = scenario.never

    def apply(self, step: Draft, args: Mapping[str, Any], deliveries: int = 1) -> Any:
        tool = step.tool
        assert tool is not None
        if deliveries == 0 and tool.delivery is None:
            reply = self.pretend(step, args)
            if step.effect is Effect.VOIDED:
                step.effect, step.true = Effect.DROPPED, "never delivered"
            return reply
        if step.targeted and tool.writes and self._noted(step).before is None:
            self._noted(step).before = self._copies.take()
        sent: list[Message] = []
        altered = tool.writes and (deliveries > 1 or args is not step.args)
        unaltered = self._try(step, step.args) if altered else None
        run = partial(invoke, self._world, tool, args)
        if deliveries != 1:
            run = partial(invoke_delivering, self._world, tool, args, deliveries, sent)
        reply, act = self._perform(step, run)
        if act and tool.writes and self._others:
            # A write that changed nothing, such as taking from an empty queue, has only looked.
            if self._copies.view() == self._view:
                self._noted(step).shows = self._others.shown_by(act, reply, read=False)
            elif tool.delivery:
                self._others.repeat(act)
            else:
                self._noted(step).shows = self._others.follow(act, reply)
        as_asked = not sent and args is step.args and step.effect is not Effect.APPLIED
        if unaltered and step.effect is Effect.NONE and not _is_opaque(unaltered[1]):
            as_asked = as_asked or unaltered[1] == self._copies.view()
        step.effect, step.true = Effect.APPLIED if as_asked else Effect.ALTERED, reply
        if sent and not deliveries:
            step.effect, step.true = Effect.DROPPED, "never delivered"
        return reply

    def pretend(
        self, step: Draft, args: Mapping[str, Any], lands_in: float | None = None, reply: Any = None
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
        if not isinstance(self._copies, SnapshotCopies):
            for name in _differing(before, self._copies.view()):
                raise refusal(self._world, name, "a write to a copy of the world changed it")
        if after == before and not _is_opaque(after):
            step.effect, step.true = Effect.APPLIED, reply  # There was nothing to lose.
            return reply
        self._noted(step).had_it_landed = copy
        self._hold_back(step, act, lands_in)
        return reply

    def peek(self, step: Draft, args: Mapping[str, Any]) -> Any:
        reply, _ = self._try(step, args)
        if isinstance(reply, ToolError):
            raise reply
        return reply

    def remember(self) -> None:
        self._past.append(self._copies.take())

    def recall(self, step: Draft) -> Iterator[Any]:
        return (self._try(step, step.args, copy)[0] for copy in reversed(self._past))

    def hold(
        self,
        step: Draft,
        args: Mapping[str, Any],
        overtakes: Callable[[Draft], object],
        on_swap: Callable[[], None],
    ) -> Any:
        tool = step.tool
        assert tool is not None
        if tool.delivery is None or self._held:
            return self.apply(step, args)
        sent: list[Message] = []
        self._noted(step).before = self._copies.take()
        reply, act = self._perform(
            step, partial(invoke_delivering, self._world, tool, args, 0, sent)
        )
        assert act is not None
        self._others.repeat(act)
        step.effect, step.true = Effect.APPLIED, reply
        if sent:
            deliver = partial(deliver_late, self._world, tool, sent)
            self._held = Held(step, deliver, overtakes, on_swap)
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

    def change(self, step: Draft, edit: Callable[[Any], object]) -> tuple[Any, bool]:
        self._note_changes(step)  # The call's own.
        before, untouched = self._view, self._copies.take()
        act = Act(partial(edit, self._world), self._draws.mark())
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
        self._never = {**self._never, name: check}

    def before(self, step: Draft) -> None:
        if self._deferred:
            self._land(until=self._clock.waited)
        held, tool = self._held, step.tool
        if held and tool and step.name in self.tools:
            call = partial(invoke, self._world, tool, step.args)
            in_order = held.weigh(call, self._copies, self._draws)
            if in_order and held.overtakes(step):
                self._noted(step).in_order = in_order
            elif in_order:
                self._release()

    def after(self, step: Draft) -> None:
        held, in_order = self._held, self._noted(step).in_order
        self._finish(step)
        if held and in_order and step.changes:
            self._release()
            if step.effect is Effect.APPLIED:
                held.on_swap()
                held.step.effect, held.step.true = (
                    Effect.ALTERED,
                    f"arrives after step {step.number}",
                )
                self._others.add(held.step, in_order, [])

    def _release(self) -> None:
        held, self._held = self._held, None
        if held:
            act = Act(held.deliver, self._draws.mark())
            act.run()
            self._others.repeat(act)
            self._note_changes(held.step)

    def _try(self, step: Draft, args: Mapping[str, Any], on: Copy | None = None) -> tuple[Any, Any]:
        """The reply or the error, and the state after it, from a copy and with no id used up."""
        assert step.tool is not None
        with (
            self._copies.visit(on or self._copies.take()),
            self._draws.repeating(self._draws.mark()),
        ):
            try:
                reply = invoke(self._world, step.tool, args)
            except ToolError as error:
                reply = error
            return reply, self._copies.view()

    def _finish(self, step: Draft) -> None:
        notes = self._notes.pop(step.number, None)
        if notes and notes.shows and (step.error is None or step.error == step.true):
            step.shows += notes.shows
            self._others.mark_shown(notes.shows)
        if step.tool is None or not step.tool.writes:
            return
        if (notes and notes.before) or not step.targeted:
            self._note_changes(step)
        self._others.supersede(step)
        if step.faults:
            self._keep_other_way(step, notes or _Notes())

    def judge(self, answer: Any, *, answered: bool) -> Judgement:
        self._land(until=float("inf"))
        self._release()
        self._sharing.check(self._world)
        harms = self._new_harms()
        state = self._copies.view()
        if isinstance(goal := self._scenario.goal, SameAsTwin):
            difference = _unlike_twin(goal, state, self._twin)
            return Judgement(not difference, tuple(harms), state, difference)
        with blame(f"the scenario's goal, which was given the answer {quoted(answer, 200)}"):
            try:
                met = self._scenario.goal(self._world, answer)
            except Exception as error:
                if answered or self._fails_anyway(error):
                    raise
                met = False  # The goal reads an answer, and the agent gave none.
        return Judgement(_truth("The goal", met), tuple(harms), state)

    def _fails_anyway(self, error: Exception) -> bool:
        """Whether the goal fails in the same way on another answer, and so has a bug."""
        try:
            self._scenario.goal(self._world, "")
        except Exception as again:
            return repr(again) == repr(error)
        return False

    def _hold_back(self, step: Draft, act: Act, lands_in: float | None) -> None:
        if lands_in is None:
            step.effect, step.true = Effect.VOIDED, "nothing changed"
        else:
            step.effect, step.true = Effect.DEFERRED, f"lands {lands_in:g} s later"
            self._deferred.append((self._clock.waited + lands_in, step, act))

    def _perform(
        self, step: Draft, run: Callable[[], Any], instead: Callable[[], Any] | None = None
    ) -> tuple[Any, Act | None]:
        """Make the call, and note which earlier writes its answer shows."""
        writes = step.tool is not None and step.tool.writes
        act = Act(run, self._draws.mark()) if step.targeted or self._others else None
        if act and self._noted(step).mark is None:
            self._noted(step).mark = act.mark
        shared = class_state(self._scenario.world) if writes else {}
        try:
            reply = (instead or run)()
        except ToolError as error:
            step.true = failure(error)
            # A write that is refused only because an earlier one was lost shows that too.
            if act and self._others:
                self._noted(step).shows = self._others.shown_by(act, step.true, read=not writes)
            raise
        if shared:
            check_class_state(self._scenario.world, shared)
        if act and self._others and not writes:
            self._noted(step).shows = self._others.shown_by(act, reply, read=True)
        return reply, act

    def _keep_other_way(self, step: Draft, notes: _Notes) -> None:
        assert step.tool is not None
        as_asked = partial(invoke, self._world, step.tool, step.args)
        if step.effect is Effect.NONE and not isinstance(step.true, Failure):
            act = Act(as_asked, self._draws.unused(step.number))
            self._others.add(step, self._copies.take(), [act])
            if step.error is None:
                step.effect, step.true = Effect.VOIDED, "nothing changed"
        elif notes.had_it_landed and step.effect is not Effect.APPLIED:
            self._others.add(step, notes.had_it_landed, [])
        elif notes.before and notes.mark and step.effect in (Effect.DROPPED, Effect.ALTERED):
            self._others.add(step, notes.before, [Act(as_asked, notes.mark)])
        elif notes.before and step.error:
            self._others.add(step, notes.before, [])

    def _land(self, until: float) -> None:
        due = sorted((each for each in self._deferred if each[0] <= until), key=lambda e: e[0])
        self._deferred = [each for each in self._deferred if each[0] > until]
        for _, step, act in due:
            self._others.drop(step)
            self._others.repeat(act)
            # By now the world may refuse it, and there is nobody left to tell.
            with suppress(ToolError), self._draws.repeating(act.mark):
                act.run()
            self._note_changes(step)

    def _note_changes(self, step: Draft) -> None:
        before, after = self._view, self._copies.view()
        self._view = after
        step.changes += (Change("state", name) for name in _differing(before, after))
        step.harms += self._new_harms()

    def _new_harms(self) -> list[str]:
        harms = []
        for name, check in self._never.items():
            if name not in self._harms:
                with blame(f"the never check {name!r}"):
                    harmed = check(self._world)
                if _truth(f"The never check {name!r}", harmed):
                    self._harms.add(name)
                    harms.append(name)
        return harms

    def _noted(self, step: Draft) -> _Notes:
        if step.number not in self._notes:
            self._notes[step.number] = _Notes()
        return self._notes[step.number]

    def _write_task(self) -> str:
        task = self._scenario.task
        with blame("the scenario's task"):
            text = task if isinstance(task, str) else task(self._world)
            if not isinstance(text, str):
                raise TypeError(f"The task must give text, not {text!r:.200}.")
        return text


def _is_opaque(view: Any) -> bool:
    return any(type(value) is Opaque for _, value in leaves(view))


def _differing(before: Any, after: Any) -> list[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        return [n for n in {**before, **after} if before.get(n, _ABSENT) != after.get(n, _ABSENT)]
    return ["state"] if before != after else []


def _unlike_twin(goal: SameAsTwin, state: Any, twin: Trajectory | None) -> str:
    if twin is None:  # This is the twin.
        return ""
    if not twin.ending.returned or twin.ending.claim is Claim.FAILED:
        return "The twin did not finish, so its state is nothing to go by."
    return goal.difference(state, twin.judgement.state)


def _truth(what: str, value: object) -> bool:
    if type(value) is bool:
        return value
    if inspect.isawaitable(value) or inspect.isgenerator(value) or callable(value):
        raise TypeError(f"{what} gave {value!r}, which is always true. It must give True or False.")
    return bool(value)


def _base_urls(world: World) -> tuple[str, ...]:
    """Worlds that are combined keep their own hosts."""
    urls = [vars(each).get("base_url") for each in type(world).__mro__]
    return tuple({url: None for url in (world.base_url, *urls) if isinstance(url, str)})
