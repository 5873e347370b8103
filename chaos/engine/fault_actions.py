"""Performs the actions that a tool fault's script yields, such as `proceed` and `pretend`."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Protocol

from chaos.core import actions
from chaos.core.agent_tools import cannot
from chaos.core.backend import Backend
from chaos.core.calls import PendingStep, Work
from chaos.core.connections import ClientConnection, Revocation
from chaos.core.copying import clone
from chaos.core.equality import same
from chaos.core.errors import Restarted, ToolError, WrappedException
from chaos.core.trajectory import Effect
from chaos.engine.active_fault import NO_REPLY, ActiveFault, CallSeed, FaultInjection
from chaos.engine.generator_driver import drive
from chaos.engine.later_scripts import LaterScript, LaterScripts
from chaos.engine.persistent_effects import ForbiddenCalls, QueuedReplies, ToolChanges, never_check
from chaos.engine.read_comparison import last_other_reply

_SIMULATIONS = (
    actions.Pretend,
    actions.Hold,
    actions.Peek,
    actions.Recall,
    actions.Again,
)
_NEED_THE_TOOL = (actions.Hold, actions.Again, actions.Advertise)
_BETWEEN_MESSAGES = (actions.Edit, actions.Forbid, actions.Harm)
Selected = Sequence[tuple[ActiveFault, CallSeed]]


class NothingToChange(Exception):
    """Ends the script of a fault on writes, whose call has turned out to change nothing."""


class ActionHost(Protocol):
    """What the actions need of `FaultLayer`."""

    backend: Backend
    steps: list[PendingStep]
    tool_changes: ToolChanges
    queued_replies: QueuedReplies
    forbidden_calls: ForbiddenCalls
    later: LaterScripts

    def through(
        self, selected: Selected, step: PendingStep, args: Mapping[str, Any], deliveries: int
    ) -> Work: ...
    def rehearse(self, step: PendingStep, lands_in: float | None, reply: Any) -> Work: ...
    def wait_to_simulate(self) -> Work: ...
    def wait_to_edit(self, step: PendingStep) -> Work: ...
    def needs_a_change(self, active: ActiveFault, step: PendingStep) -> bool: ...


class ToolInjection(FaultInjection):
    ACTIONS = actions.TOOL_ACTIONS

    record: PendingStep
    _interfered = False
    """Whether the script has asked for something other than the call as it was sent."""
    _refusal: ToolError | None = None
    """Set once a user's own write has run with other arguments, and failed. It must not rerun."""

    def __init__(
        self,
        layer: ActionHost,
        active: ActiveFault,
        below: Selected,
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

    def run(self, call: Any) -> Work:
        told = yield from super().run(call)
        server = self.record.tool.server if self.record.tool else None
        return server.with_text_revised(self.genuine, told) if server else told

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
            active.reply_only += (step,)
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
                raise NothingToChange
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
            case actions.Revoke(what, error):
                _revocable(step, active, what).revoke(what, Revocation(active.index, error))
                active.fire(step, visibly=True)
                raise error
            case actions.AfterMessage(number):
                start = partial(drive, action, "script", (), self.perform, _BETWEEN_MESSAGES)
                layer.later.append(LaterScript(number, active, step, start))
            case actions.Restart():
                raise Restarted
        return None


def _revocable(step: PendingStep, active: ActiveFault, what: str) -> ClientConnection:
    """Return the step's connection. A call with none must not pass as one that has recovered."""
    if step.connection is None:
        instead = "Use faults.Disconnect" if what == "session" else "Name a tool in refresh="
        raise ValueError(
            f"{active.fault!r} expires the {what} of an MCP client's HTTP connection, and the call "
            f"of {step.name} did not come through env.mcp_url. {instead} for any other transport."
        )
    if what == "session" and step.connection.session is None:
        raise ValueError(
            f"{active.fault!r} needs a session, and the client that called {step.name} has none. "
            "Let it fall back to `initialize`, or use faults.Disconnect for a stateless client."
        )
    return step.connection


def _write_ran(step: PendingStep, action: actions.Action) -> bool:
    """Whether a failed call got as far as the body of a write, as its arguments were valid."""
    assert step.tool is not None
    assert isinstance(action, actions.Proceed)
    try:
        step.tool.signature.bind(**action.args)
        step.tool.check(action.args)
    except (ToolError, TypeError):
        return False
    return step.tool.writes


def _overtakes(held: PendingStep, hold: actions.Hold, step: PendingStep) -> bool:
    is_retry = same(step.args, held.args)  # A retry is not another message.
    return step.name == held.name and not is_retry and bool(hold.overtakes(step.args))
