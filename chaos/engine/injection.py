"""Choosing which faults hit a call, and carrying out what they ask for."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from chaos.core import actions as actions
from chaos.core.actions import Action, Call
from chaos.core.calls import Backend, PendingStep
from chaos.core.clock import Clock
from chaos.core.errors import ToolError, WrappedException
from chaos.core.fault import ToolFault
from chaos.core.tool import Tool
from chaos.core.trajectory import Effect, FaultRecord, Trajectory
from chaos.core.values import clone, clone_each, same
from chaos.engine.arming import ActiveFault
from chaos.engine.persistent_effects import QueuedReplies, RateLimits, ToolChanges, forbidden
from chaos.engine.read_comparison import contradicts, last_other_reply

Waits = Generator[float, None, Any]
"""Work that yields the seconds that it must really wait, and returns a reply."""

_NO_REPLY = object()
_LASTING = (actions.ForbidCall, actions.AnswerNext, actions.Advertise)


class Restarted(BaseException):
    """A fault has asked for the agent to be stopped and called again."""


@dataclass(frozen=True)
class TargetedFault:
    """A tool fault, its place in the run, and which tools it can hit."""

    index: int
    fault: ToolFault
    hits: Callable[[Tool], bool]


_Layer = tuple[ActiveFault, tuple[object, ...]]


class Injector:
    """Faults nest in the order given: the first one's `proceed` reaches the second."""

    def __init__(
        self,
        aims: Sequence[TargetedFault],
        seed: int,
        stage: Backend,
        tools: dict[str, Tool],
        clock: Clock,
    ) -> None:
        self._armed: list[tuple[TargetedFault, ActiveFault]] = []
        self._remembers = False
        for aim in aims:
            self._armed.append((aim, ActiveFault(aim.index, aim.fault, seed)))
            self._remembers |= aim.fault.needs == "past"
        self._watches_all = self._remembers
        self._stage = stage
        self._tools = tools
        self.twin: Trajectory | None = None
        self.changes = ToolChanges(tools)
        self._owed = QueuedReplies(stage)
        self._limits = RateLimits(clock, tools)
        self._forbidden: list[tuple[actions.ForbidCall, PendingStep]] = []
        self._carried: list[PendingStep] = []
        self._lies: list[PendingStep] = []

    def lets_by(self, step: PendingStep, tool: Tool) -> bool:
        """Whether no fault has a hand in this step, so that `carry` can be spared."""
        for aim, _ in self._armed:
            if self._watches_all or aim.hits(tool):
                return False
        self._carried.append(step)
        return True

    def carry(self, step: PendingStep) -> Waits:
        assert step.tool is not None
        twin = self.twin.steps if self.twin else ()
        for rule, origin in self._forbidden:
            if forbidden(rule, origin, step, self._carried, twin) and rule.name not in step.harms:
                step.harms += (rule.name,)
        self._carried.append(step)
        self.changes.refuse_outdated(step)
        if (owed := self._owed.pay(step)) is not NotImplemented:
            return owed
        if self._remembers and step.tool.writes:
            self._stage.remember()
        matching = [
            armed
            for aim, armed in self._armed
            if aim.hits(step.tool) and _has_arguments(step, aim.fault.where)
        ]
        for armed in matching:
            self._limits.enforce(armed, step)
        layers = []
        for armed in matching:
            if seed := armed.select(step.name, step.operation):
                layers.append((armed, seed))
            elif armed.before_its_turn:
                armed.due_after = step.number
        step.targeted = bool(layers)
        try:
            return (yield from self._through(layers, step, step.args, 1))
        except (ToolError, Restarted, GeneratorExit):
            for armed, _ in layers:
                armed.lose_reply(step)
            raise

    def review(self, step: PendingStep) -> None:
        """Note which believable wrong replies a finished step contradicts."""
        if not (step.faults or self._lies) or step.error or not step.tool or step.tool.writes:
            return
        if any(aim.fault.believable and aim.index in step.faults for aim, _ in self._armed):
            self._lies.append(step)
        elif not step.hands_over:
            step.shows += tuple(lie.number for lie in self._lies if contradicts(step, lie))

    def records(self) -> dict[int, FaultRecord]:
        return {armed.index: armed.record() for _, armed in self._armed}

    def _through(
        self, layers: Sequence[_Layer], step: PendingStep, args: Mapping[str, Any], deliveries: int
    ) -> Waits:
        if not layers:
            return self._stage.apply(step, args, deliveries)
        armed, seed = layers[0]
        try:
            copies = clone_each(args)
            assert step.tool is not None
            twin = self.twin.steps if self.twin else None
            ran = partial(self._has_run, armed.due_after)
            call = Call(
                step.tool, copies, seed, tools=self._tools, hits=armed.hits, twin=twin, ran=ran
            )
            return (yield from self._inject(layers, step, call, args, deliveries))
        except ToolError as error:
            if armed.index in step.symptoms:
                self._limits.note(armed, step, error)
            raise
        finally:
            armed.idle += armed.index not in step.faults

    def _has_run(self, after: int, tool: str) -> bool:
        return any(
            step.name == tool and step.number > after and step.effect is Effect.APPLIED
            for step in self._carried
        )

    def _inject(
        self,
        layers: Sequence[_Layer],
        step: PendingStep,
        call: Call,
        args: Mapping[str, Any],
        deliveries: int,
    ) -> Waits:
        """Drive one fault. It has fired only if it made a difference."""
        armed = layers[0][0]
        script = armed.script(call)
        reply: Any = _NO_REPLY
        genuine: Any = _NO_REPLY  # What the layers below answered, before the fault could touch it.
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
            if isinstance(action, actions.Recall):
                resume = clone(last_other_reply(step, self._stage, self._carried))
                if resume is not NotImplemented and not isinstance(resume, ToolError):
                    reply = resume
                continue
            if isinstance(action, (actions.Peek, actions.Again)):
                resume = self._look(step, action, args)
                continue
            if not isinstance(action, (actions.Proceed, actions.Pretend, actions.Hold)):
                resume = yield from self._act(armed, step, action)
                continue
            as_sent = True
            try:
                if isinstance(action, actions.Pretend):
                    meddled = True
                    answer = self._stage.pretend(step, args, action.lands_in, action.reply)
                elif isinstance(action, actions.Hold):
                    overtakes = partial(_overtakes, step, action)
                    answer = self._stage.hold(step, args, overtakes, partial(armed.fire, step))
                else:
                    as_sent = same(action.args, args)
                    if step.effect is Effect.APPLIED or not (as_sent or call.writes):
                        armed.fire(step)
                    meddled = meddled or action.deliveries != 1 or not as_sent
                    sent = args if as_sent else clone(dict(action.args))
                    copies = deliveries * action.deliveries
                    answer = yield from self._through(layers[1:], step, sent, copies)
            except ToolError as error:
                resume = error
                refusal = error if as_sent else None
                reply, genuine = None, _NO_REPLY
            else:
                resume = reply = clone(answer)
                genuine = answer
        if given is None and reply is _NO_REPLY:
            return (yield from self._through(layers[1:], step, args, deliveries))
        if meddled and step.effect not in (Effect.APPLIED, Effect.NONE):
            armed.fire(step)
        told = reply if given is None else given
        if genuine is _NO_REPLY or not same(told, genuine):
            if genuine is not _NO_REPLY and armed.index not in step.faults:
                armed.only_retold += (step.number,)
            armed.fire(step, visibly=not getattr(armed.fault, "believable", False))
        return told

    def _look(self, step: PendingStep, action: Action, args: Mapping[str, Any]) -> Any:
        """A reply or an error that is not the step's own."""
        effect, true = step.effect, step.true
        try:
            if isinstance(action, actions.Peek):
                return self._stage.peek(step, action.args)
            return self._stage.apply(step, args)
        except ToolError as error:
            return error
        finally:
            step.effect, step.true = effect, true

    def _act(self, armed: ActiveFault, step: PendingStep, action: object) -> Waits:
        if not isinstance(action, Action):
            raise armed.misuse(action)
        if isinstance(action, actions.Raise | actions.Restart | actions.Reveal | actions.Wait):
            armed.fire(step, visibly=True)
        elif isinstance(action, actions.Harm | actions.Advertise):
            armed.fire(step)
        self._watches_all |= isinstance(action, _LASTING)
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
                step.harms += (name,)
            case actions.ForbidCall():
                self._forbidden.append((action, step))
                armed.instructs = True
            case actions.AnswerNext(reply):
                self._owed.add(armed, step, reply)
            case actions.Advertise(None):
                self.changes.withdraw(armed, step.name)
            case actions.Advertise(renamed) if renamed:
                self.changes.rename(armed, step.name, renamed)
            case actions.Raise(exception, error):
                raise WrappedException(exception, error)
            case actions.Restart():
                raise Restarted
        return None


def _overtakes(held: PendingStep, hold: actions.Hold, step: PendingStep) -> bool:
    retry = same(step.args, held.args)  # That is not another message.
    return step.name == held.name and not retry and bool(hold.overtakes(step.args))


def _has_arguments(step: PendingStep, wanted: Mapping[str, Any] | None) -> bool:
    if not wanted:
        return True
    assert step.tool is not None
    args = {**step.tool.parameters.defaults, **step.args}
    return all(name in args and _equal(args[name], value) for name, value in wanted.items())


def _equal(sent: Any, wanted: Any) -> bool:
    numbers = {type(sent), type(wanted)} <= {int, float}
    return bool(sent == wanted) if numbers else same(sent, wanted)
