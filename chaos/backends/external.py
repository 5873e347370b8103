"""The backend of the user's own functions and servers, whose calls may run in parallel.

A write may have effects that no snapshot holds, so it is never run to learn something. Here a
voided write is not run at all, and which reads reveal it is inferred. `RestoringBackend` does
better where the state can be restored.
"""

import weakref
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from chaos.backends.counterfactuals import RepeatableCall
from chaos.backends.held_messages import HeldMessage
from chaos.backends.inferred_exposure import infer_shown, seems_to_show
from chaos.backends.inner_calls import InnerCallBackend
from chaos.backends.outer_steps import settle, unfire_idle_faults
from chaos.backends.snapshots import StateCopy
from chaos.backends.tool_invocation import (
    Message,
    ainvoke,
    deliver_late,
    in_callers_context,
    invoke,
    invoke_delivering,
)
from chaos.backends.twin_calls import TwinCalls
from chaos.backends.world import WorldBackend
from chaos.backends.world_factory import WorldFactory
from chaos.core.agent_tools import AgentResult
from chaos.core.backend import InnerBackend, TrialStart
from chaos.core.calls import PendingStep, RunningTool, ToolHost, UserCall, failure, running_tool
from chaos.core.copying import clone
from chaos.core.equality import same
from chaos.core.errors import Paused, Restarted, ToolError, WrappedException
from chaos.core.external_state import USER_TOOL
from chaos.core.tool import RESERVED_TOOLS
from chaos.core.trajectory import RESTARTED, Change, Effect, Failure, Judgement, walk_steps
from chaos.core.values import holds_opaque
from chaos.core.world import World


class ExternalBackend(WorldBackend):
    """A running tool uses the real state, so snapshots are put off until it ends."""

    has_user_tools = True

    def __init__(self, worlds: WorldFactory, start: TrialStart) -> None:
        super().__init__(worlds, start)
        assert self._world._chaos_external is not None
        self._external = self._world._chaos_external
        self._twin_calls = TwinCalls(start.twin)
        self._trial: Callable[[], ToolHost | None] = lambda: None
        self._user_calls: dict[int, UserCall] = {}
        self._running_writes: set[int] = set()
        self._overlapped: list[PendingStep] = []
        self._faulted_writes: list[PendingStep] = []
        self._overtaking: PendingStep | None = None

    @property
    def world(self) -> World:
        return self._world

    @property
    def has_pending_writes(self) -> bool:
        return bool(self._deferred or self._held)

    def inner_backend(self, trial: ToolHost) -> InnerBackend:
        self._trial = weakref.ref(trial)
        return InnerCallBackend(self)

    def agents_step(self, step: PendingStep) -> PendingStep:
        """Return the agent's step that an inner step is part of."""
        return next(each for each in reversed(self._steps) if each.number == step.number)

    def user_call(
        self, step: PendingStep, args: Mapping[str, Any], within: RunningTool | None = None
    ) -> UserCall:
        """Return a call of a step's tool, beneath which the calls that it makes are recorded."""
        tool = step.tool
        assert tool is not None
        scope, arguments = within or step, (self._world, tool, args)
        call = UserCall(partial(self.run_as, scope, partial(invoke, *arguments)), None)
        if getattr(tool.function, USER_TOOL, None) == "async":
            call.arun = partial(self.arun_as, scope, partial(ainvoke, *arguments))
        return call

    def run_as(self, scope: PendingStep | RunningTool, run: Callable[[], Any]) -> Any:
        with _Running(self._trial(), scope):
            return run()

    async def arun_as(
        self, scope: PendingStep | RunningTool, run: Callable[[], Awaitable[Any]]
    ) -> Any:
        with _Running(self._trial(), scope):
            return await run()

    def start_user_call(self, step: PendingStep) -> UserCall | None:
        assert step.tool is not None
        if not hasattr(step.tool.function, USER_TOOL):
            return None
        if step.tool.writes:
            if step.targeted:
                self._record_changes_by_reads(step)
            self._running_writes.add(step.number)
        call = self._user_calls[step.number] = self.user_call(step, step.args)
        return call

    def pretend(
        self,
        step: PendingStep,
        args: Mapping[str, Any],
        lands_in: float | None = None,
        reply: Any = None,
    ) -> Any:
        if self.is_still_to_pause(step) or self._may_be_refused(step, args):
            return self.apply(step, args)
        return self.leave_unrun(step, args, lands_in, reply)

    def is_still_to_pause(self, step: PendingStep) -> bool:
        """A tool that pauses for approval must get to ask for it, before it is voided."""
        return self._twin_calls.is_still_to_pause(step, self._steps)

    def leave_unrun(
        self, step: PendingStep, args: Mapping[str, Any], lands_in: float | None, reply: Any
    ) -> Any:
        """Void or defer a write without running it now. Return `reply`, or else the twin's."""
        self._check_arguments(step, args)
        reply = self._twin_calls.reply(step) if reply is None else reply
        self._put_off(step, args, lands_in)
        return clone(reply)

    def peek(self, step: PendingStep, args: Mapping[str, Any]) -> Any:
        assert step.tool is not None
        step.tool.check(args)
        return NotImplemented

    def remember(self) -> None:
        pass

    def hold(
        self,
        step: PendingStep,
        args: Mapping[str, Any],
        overtakes: Callable[[PendingStep], object],
        on_swap: Callable[[], None],
    ) -> Any:
        return self.hold_message(step, args, overtakes, on_swap, self.apply)

    def hold_message(
        self,
        step: PendingStep,
        args: Mapping[str, Any],
        overtakes: Callable[[PendingStep], object],
        on_swap: Callable[[], None],
        apply: Callable[[PendingStep, Mapping[str, Any]], Any],
    ) -> Any:
        """Do as `hold` does, or call `apply` if there is no message that can be held."""
        tool = step.tool
        assert tool is not None
        if tool.delivery is None or self._held:
            return apply(step, args)
        sent: list[Message] = []
        try:
            reply = self.run_as(step, partial(invoke_delivering, self._world, tool, args, 0, sent))
        except ToolError as error:
            step.true = failure(error)
            raise
        step.effect, step.true = Effect.APPLIED, reply
        if sent:
            deliver = partial(deliver_late, self._world, tool, sent)
            self._held = HeldMessage(step, deliver, overtakes, on_swap)
        return reply

    def will_change_nothing(self, step: PendingStep) -> bool:
        if self._external.snapshot is None or (step.tool and step.tool.delivery):
            return False
        # After a fault, the twin's state may not be this trial's.
        if any(each.faults for each in self._steps) or holds_opaque(self._view):
            return False
        return self._twin_calls.changed_nothing(step)

    def changed_nothing(self, step: PendingStep) -> bool:
        if self._external.snapshot is None or (step.tool and step.tool.delivery):
            return False
        if self._overlapped or self._running_writes - {step.number}:
            return False
        return bool(self._snapshots.view() == self._view) and not holds_opaque(self._view)

    def record_finished(self, calls: Sequence[tuple[PendingStep, AgentResult]]) -> None:
        super().record_finished(calls)
        if self._external.snapshot is None or self._running_writes or not self.can_simulate:
            return
        last = calls[-1][0]
        self._record_changes(last)
        for step, _ in calls if last.changes else ():
            assert step.tool is not None
            step.changes, step.tool = last.changes, replace(step.tool, writes=True)

    def before(self, step: PendingStep) -> None:
        self._steps.append(step)
        if self._deferred:
            self._apply_deferred(until=self._clock.waited)
        self.before_call(step)

    def before_call(self, step: PendingStep) -> None:
        """Deliver what is due, or held and about to be looked for. Note an overtaking call."""
        if step.is_inner and self._deferred:
            self._land_inner_writes()
        if (held := self._held) is None or step.tool is None:
            return
        if held.overtakes(step):
            self._overtaking = step
        elif self._may_look_for(step, held.step):
            self._release(held, step)

    def after_call(self, step: PendingStep) -> None:
        """Deliver a message that this call has overtaken, and pass a late inner fault upwards."""
        if (held := self._held) and step is self._overtaking and step.effect is Effect.APPLIED:
            self._release(held, step)
            held.on_swap()
            held.step.effect, held.step.true = Effect.ALTERED, f"arrives after step {step.number}"
            self._note_late_fault(held.step)
        if step.is_inner and step.faults:
            self._note_late_fault(step)

    def after(self, step: PendingStep) -> None:
        self._user_calls.pop(step.number, None)
        self._running_writes.discard(step.number)
        self._notes.pop(step.number, None)
        step.has_ended = True
        if (tool := step.tool) is None or step.name in RESERVED_TOOLS:
            return
        if tool.writes:
            self._record_write(step)
            if self._view is None and _may_have_written(step):
                step.changes += (Change("state", "state"),)
        if step.inner:
            settle(step, self._twin_calls)
        heard = step.error is None or step.error == step.true
        only_told = not tool.writes or not (step.changes or step.faults or step.paused)
        if self._faulted_writes and heard and only_told:
            self._note_shown(step)
        if tool.writes:
            self._note_write(step)
        if self._held:
            self.after_call(step)

    def judge(self, answer: Any, *, answered: bool) -> Judgement:
        self._running_writes.clear()
        if self._overlapped:
            self._record_write(self._overlapped.pop())
        judgement = super().judge(answer, answered=answered)
        if self._twin and judgement.goal_met and self._external.snapshot:
            unfire_idle_faults(self._steps, judgement.state, self._twin)
        return judgement

    def note_unfinished_call(self, tool: str, still_running: Callable[[], bool]) -> None:
        self._external.unfinished = tool, still_running

    def _record_changes_by_reads(self, write: PendingStep) -> None:
        if self._external.snapshot is not None and not (self._user_calls or self._overlapped):
            super()._record_changes_by_reads(write)

    def _may_be_refused(self, step: PendingStep, args: Mapping[str, Any]) -> bool:
        """Whether a call must be sent and not faked, as the tool itself may well refuse it.

        The twin knows better than the schema: many servers take "3" for an integer.
        """
        tool = step.tool
        if tool is None or tool.find_misfit is None:
            return False
        if tried := [each for each in self._twin_calls.same_calls(step) if same(each.args, args)]:
            return all(each.error for each in tried)
        return tool.is_unlisted or tool.find_misfit(tool.arguments(args)) is not None

    def _check_arguments(self, step: PendingStep, args: Mapping[str, Any]) -> None:
        assert step.tool is not None
        try:
            step.tool.arguments(args)
        except ToolError as error:
            step.true = failure(error)
            raise

    def _put_off(self, step: PendingStep, args: Mapping[str, Any], lands_in: float | None) -> None:
        assert step.tool is not None
        run = in_callers_context(partial(invoke, self._world, step.tool, args))
        self._void_or_defer(step, RepeatableCall(run, self._sources.mark()), lands_in)

    def _note_edit(self, read: PendingStep, untouched: StateCopy) -> None:
        pass  # There is no going back to that state.

    def _land_inner_writes(self) -> None:
        """Run the delayed inner writes that are due. The outer step records what they change."""
        for each in [*self._deferred]:
            at, write, call = each
            if write.is_inner and at <= self._clock.waited:
                self._deferred.remove(each)
                with suppress(ToolError, Paused):
                    self.run_as(write, call.run)

    def _prepare_write(self, write: PendingStep, altered: bool) -> None:
        pass  # It cannot be tried on a copy.

    def _made_no_difference(self, step: PendingStep, args: Mapping[str, Any]) -> bool:
        return args is step.args and self.changed_nothing(step)

    def _may_look_for(self, step: PendingStep, message: PendingStep) -> bool:
        sends = (
            step.tool is not None and step.tool.writes and hasattr(step.tool.function, USER_TOOL)
        )
        return step.name != message.name and not sends and seems_to_show(step, message)

    def _release(self, held: HeldMessage, during: PendingStep) -> None:
        if during.is_inner:  # The outer step records what this changes.
            self._held = None
            held.deliver()
        else:
            self._deliver_held()

    def _note_late_fault(self, hit: PendingStep) -> None:
        """Note a fault that fired after the agent's step had ended, as in a thread that it left."""
        if (step := self.agents_step(hit)).has_ended:
            settle(step, self._twin_calls)
            if step.tool and step.tool.writes and step not in self._faulted_writes:
                self._note_write(step)

    def _note_write(self, step: PendingStep) -> None:
        """Keep a write whose true effect the agent may not know."""
        if not step.faults or (step.absorbed and step.faults == step.inner_faults):
            return
        never_ran = step.effect is Effect.NONE and not isinstance(step.true, Failure)
        if never_ran and step.error is None and not step.paused:
            step.effect, step.true = Effect.VOIDED, "nothing changed"
        if step.error or step.effect is not Effect.APPLIED:
            self._faulted_writes.append(step)

    def _note_shown(self, step: PendingStep) -> None:
        for write in self._open_writes():
            if infer_shown(step, write, self._twin_calls):
                step.shows, step.inferred = (*step.shows, write.number), True

    def _open_writes(self) -> list[PendingStep]:
        """Return the faulted writes, but for those that were only delayed, and have landed."""
        pending = {write.number for _, write, _ in self._deferred}
        return [w for w in self._faulted_writes if w.number in pending or not _only_delayed(w)]

    def _run_tool(self, step: PendingStep, run: Callable[[], Any]) -> Any:
        call = self._user_calls.pop(step.number, None)
        return call.result() if call else super()._run_tool(step, partial(self.run_as, step, run))

    def _record_changes(self, step: PendingStep, view: Any = None) -> None:
        super()._record_changes(self.agents_step(step) if step.is_inner else step, view)
        if self._view is None and step.number in self._late_replies and not step.is_inner:
            step.changes = step.changes or (Change("state", "state"),)

    def _record_write(self, step: PendingStep) -> None:
        """Give the changes of overlapping writes to one write of each operation that ran."""
        self._overlapped.append(step)
        if self._running_writes:
            return
        writes, self._overlapped = self._overlapped, []
        ran = [each for each in writes if _may_have_written(each)] or [step]
        *others, last = {(each.name, each.operation): each for each in ran}.values()
        known = len(last.changes)
        self._record_changes(last)
        for other in others:
            other.changes += last.changes[known:]


class _Running:
    """Surrounds a user's tool, and makes its ending agree with that of the inner call behind it."""

    def __init__(self, trial: ToolHost | None, scope: PendingStep | RunningTool) -> None:
        self._step, self._tool = None, scope if isinstance(scope, RunningTool) else None
        if trial and isinstance(scope, PendingStep):
            self._step, self._tool = scope, RunningTool(trial, scope)

    def __enter__(self) -> None:
        self._token = running_tool.set(self._tool)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with suppress(ValueError):  # The garbage collector closes a task in another context.
            running_tool.reset(self._token)
        for call in self._step.inner if self._step else ():
            if call.error is RESTARTED:  # The tool, or its thread, may have swallowed it.
                raise Restarted
            passed_on = isinstance(error, WrappedException) and error.exception is call.raised
            if passed_on and call.raised and call.error:
                told = ToolError(call.error.message, call.error.status, call.error.retry_after)
                raise WrappedException(call.raised, told, from_tool=True) from None


def _may_have_written(step: PendingStep) -> bool:
    ran = (s for s in walk_steps([step]) if s.effect in (Effect.APPLIED, Effect.ALTERED))
    return any(each.tool and each.tool.writes for each in ran)


def _only_delayed(write: PendingStep) -> bool:
    hits = [each for each in walk_steps(write.inner) if each.faults] or [write]
    return all(each.effect is Effect.DEFERRED for each in hits)
