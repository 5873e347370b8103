"""Choosing which faults hit a call, and carrying out what they ask for."""

import dataclasses
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from chaos.core import call as actions
from chaos.core import checks
from chaos.core.call import Action, Call
from chaos.core.data import canonical, clone, keep
from chaos.core.errors import Thrown, ToolError
from chaos.core.fault import ToolFault
from chaos.core.stage import Draft, Stage
from chaos.core.tool import Tool
from chaos.core.trajectory import Effect, FaultRecord, Trajectory
from chaos.engine.arming import Armed

Waits = Generator[float, None, Any]
"""Work that yields the seconds that it must really wait, and returns a reply."""

_NO_REPLY = object()


class Restarted(BaseException):
    """A fault has asked for the agent to be stopped and called again."""


@dataclass(frozen=True)
class Aim:
    """A tool fault, its place in the run, and which tools it can hit."""

    index: int
    fault: ToolFault
    hits: Callable[[Tool], bool]


_Layer = tuple[Armed, tuple[object, ...]]


class Injector:
    """Faults nest in the order given: the first one's `proceed` reaches the second."""

    def __init__(self, aims: Sequence[Aim], seed: int, stage: Stage, tools: dict[str, Tool]):
        self._armed = [(aim, Armed(aim.index, aim.fault, seed)) for aim in aims]
        self._stage = stage
        self._tools = tools
        self.twin: Trajectory | None = None
        self.withdrawn: dict[str, Tool] = {}
        self._changed_by: dict[tuple[str, str | None], Armed] = {}
        self._owed: dict[tuple[str, str], tuple[Armed, Draft, Any]] = {}
        self._forbidden: list[tuple[actions.ForbidCall, Draft]] = []
        self._carried: list[Draft] = []
        self._remembers = any(aim.fault.needs == "past" for aim in aims)

    def carry(self, step: Draft) -> Waits:
        assert step.tool is not None
        self._note_forbidden(step)
        self._carried.append(step)
        self._refuse_outdated(step, step.tool)
        if (owed := self._pay(step)) is not _NO_REPLY:
            return owed
        if self._remembers and step.tool.writes:
            self._stage.remember()
        layers = [
            (armed, seed)
            for aim, armed in self._armed
            if aim.hits(step.tool)
            and _has_arguments(step, aim.fault.where)
            and (seed := armed.select(step.name, step.operation))
        ]
        step.targeted = bool(layers)
        return (yield from self._through(layers, step, step.args, 1))

    def unknown(self, name: str) -> ToolError:
        return ToolError(f"There is no tool {name!r}. {checks.nearest(name, self._tools)}", 404)

    def believable(self, step: Draft) -> bool:
        return any(aim.fault.believable and aim.index in step.faults for aim, _ in self._armed)

    def records(self) -> dict[int, FaultRecord]:
        return {armed.index: armed.record() for _, armed in self._armed}

    def _refuse_outdated(self, step: Draft, tool: Tool) -> None:
        """A call of a tool that was withdrawn, or with a parameter's old name."""
        if step.name in self.withdrawn:
            armed = self._changed_by[step.name, None]
            for_good = armed.used_up
            armed.fire(step, visibly=True)
            error = self.unknown(step.name)
            if armed.used_up and not for_good:
                self._tools[step.name] = self.withdrawn.pop(step.name)
            raise error
        for old, new in tool.renamed.items():
            if old in step.args:
                self._changed_by[step.name, old].fire(step, visibly=True)
                raise tool.parameters.refusal(f"the argument {old!r} is now called {new!r}")

    def _pay(self, step: Draft) -> Any:
        """The reply that an earlier call left for this one."""
        if (step.name, step.operation) not in self._owed:
            return _NO_REPLY
        armed, origin, reply = self._owed.pop((step.name, step.operation))
        if armed.index not in origin.faults:
            if armed.used_up:
                return _NO_REPLY
            armed.fire(step, visibly=True)
        step.effect, step.true = Effect.APPLIED, f"the reply that step {origin.number} left for it"
        return reply

    def _note_forbidden(self, step: Draft) -> None:
        for rule, origin in self._forbidden:
            # A call that the model had already sent cannot be a reaction.
            already_sent = step.turn is not None and step.turn <= origin.turns_before
            if step.name != rule.tool or already_sent or not rule.check(step.args):
                continue
            twins = self.twin.steps if self.twin else ()
            needed = sum(s.tool == rule.tool and bool(rule.check(s.args)) for s in twins)
            made = [s for s in self._carried if s.name == rule.tool and rule.check(s.args)]
            # Trying again after another fault is not one call more.
            if sum(s is origin or not s.faults for s in made) >= needed:
                step.harms += {rule.name} - {*step.harms}

    def _recall(self, step: Draft) -> Any:
        same = (s for s in reversed(self._carried) if s.operation == step.operation)
        told = (s.true for s in same if s.name == step.name and s.effect is Effect.APPLIED)
        now = canonical(step.true)
        for replies in (self._stage.recall(step), told):
            for reply in replies:
                if canonical(reply) != now:
                    return reply
        return NotImplemented

    def _through(
        self, layers: Sequence[_Layer], step: Draft, args: Mapping[str, Any], deliveries: int
    ) -> Waits:
        if not layers:
            return self._stage.apply(step, args, deliveries)
        armed, seed = layers[0]
        try:
            copies = {name: keep(value) for name, value in args.items()}
            assert step.tool is not None
            twin = self.twin.steps if self.twin else None
            call = Call(step.tool, copies, seed, tools=self._tools, hits=armed.hits, twin=twin)
            return (yield from self._inject(layers, step, call, args, deliveries))
        finally:
            armed.idle += armed.index not in step.faults

    def _inject(
        self,
        layers: Sequence[_Layer],
        step: Draft,
        call: Call,
        args: Mapping[str, Any],
        deliveries: int,
    ) -> Waits:
        """Drive one fault. It has fired only if it made a difference."""
        armed = layers[0][0]
        script = armed.script(call)
        reply: Any = _NO_REPLY
        genuine = None  # What the layers below answered, before the fault could touch it.
        refusal: ToolError | None = None
        resume: Any = None
        meddled = False
        while True:
            try:
                action = (
                    script.throw(resume) if isinstance(resume, ToolError) else script.send(resume)
                )
            except StopIteration as stop:
                given = stop.value
                break
            except ToolError as error:
                if error is not refusal:
                    armed.fire(step, visibly=True)
                raise
            resume = None
            if isinstance(action, actions.Peek | actions.Recall | actions.Again):
                resume = self._look(step, action, args)
                continue
            if not isinstance(action, actions.Proceed | actions.Pretend | actions.Hold):
                resume = yield from self._act(armed, step, action)
                continue
            try:
                if isinstance(action, actions.Pretend):
                    meddled = True
                    answer = self._stage.pretend(step, args, action.lands_in, action.reply)
                elif isinstance(action, actions.Hold):
                    overtakes = partial(_overtakes, step, action)
                    answer = self._stage.hold(step, args, overtakes, partial(armed.fire, step))
                else:
                    same = canonical(action.args) == canonical(args)
                    if step.effect is Effect.APPLIED or not (same or call.writes):
                        armed.fire(step)
                    meddled = meddled or action.deliveries != 1 or not same
                    sent = args if same else clone(dict(action.args))
                    copies = deliveries * action.deliveries
                    answer = yield from self._through(layers[1:], step, sent, copies)
            except ToolError as error:
                resume = refusal = error
                if isinstance(action, actions.Proceed) and not same:
                    armed.fire(step, visibly=True)
                reply, genuine = None, None
            else:
                resume = reply = clone(answer)
                genuine = canonical(answer)
        if given is None and reply is _NO_REPLY:
            return (yield from self._through(layers[1:], step, args, deliveries))
        if meddled and step.effect not in (Effect.APPLIED, Effect.NONE):
            armed.fire(step)
        told = reply if given is None else given
        if canonical(told) != genuine:
            armed.fire(step, visibly=not getattr(armed.fault, "believable", False))
        return told

    def _look(self, step: Draft, action: Action, args: Mapping[str, Any]) -> Any:
        """A reply or an error that is not the step's own."""
        if isinstance(action, actions.Recall):
            return keep(self._recall(step))
        effect, true = step.effect, step.true
        try:
            if isinstance(action, actions.Peek):
                return self._stage.peek(step, action.args)
            return self._stage.apply(step, args)
        except ToolError as error:
            return error
        finally:
            step.effect, step.true = effect, true

    def _act(self, armed: Armed, step: Draft, action: object) -> Waits:
        if not isinstance(action, Action):
            raise armed.misuse(action)
        if isinstance(action, actions.Raise | actions.Restart | actions.Reveal | actions.Wait):
            armed.fire(step, visibly=True)
        elif isinstance(action, actions.Harm | actions.Advertise):
            armed.fire(step)
        match action:
            case actions.Wait(seconds):
                yield seconds
            case actions.Edit(edit):
                result, changed = self._stage.change(step, edit)
                if changed:
                    armed.fire(step)
                return result
            case actions.Forbid(name, check):
                self._stage.forbid(name, check)
            case actions.Harm(name):
                step.harms.append(name)
            case actions.ForbidCall():
                self._forbidden.append((action, step))
            case actions.AnswerNext(reply):
                self._owed[step.name, step.operation] = (armed, step, clone(reply))
            case actions.Advertise(None) if step.name in self._tools:
                self._changed_by[step.name, None] = armed
                self.withdrawn[step.name] = self._tools.pop(step.name)
            case actions.Advertise(renamed) if renamed and step.name in self._tools:
                tool = self._tools[step.name]
                self._changed_by |= {(step.name, old): armed for old in renamed}
                self._tools[step.name] = dataclasses.replace(
                    tool, renamed={**tool.renamed, **renamed}
                )
            case actions.Raise(exception, error):
                raise Thrown(exception, error)
            case actions.Restart():
                raise Restarted
        return None


def _overtakes(held: Draft, hold: actions.Hold, step: Draft) -> bool:
    same = step.operation == held.operation  # A retry is not another message.
    return step.name == held.name and not same and bool(hold.overtakes(step.args))


def _has_arguments(step: Draft, wanted: Mapping[str, Any] | None) -> bool:
    if not wanted:
        return True
    assert step.tool is not None
    args = {**step.tool.parameters.defaults, **step.args}
    return all(name in args and _equal(args[name], value) for name, value in wanted.items())


def _equal(sent: Any, wanted: Any) -> bool:
    numbers = {type(sent), type(wanted)} <= {int, float}
    return bool(sent == wanted) if numbers else canonical(sent) == canonical(wanted)
