"""The backend of external state that can be restored. Only reads are ever repeated on it."""

import threading
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from chaos.backends.counterfactuals import RepeatableCall, differs, plausible_reads
from chaos.backends.external import ExternalBackend
from chaos.backends.forks import Fork
from chaos.backends.inferred_exposure import infer_shown
from chaos.backends.likeness import alike, varies
from chaos.backends.outside_effects import OutsideEffects
from chaos.backends.snapshots import ExternalSnapshots, StateCopy
from chaos.backends.tool_invocation import NotRepeatable, invoke
from chaos.backends.twin_writes import KeptState, KnownWrite, TwinWrites
from chaos.backends.world import WorldBackend
from chaos.backends.world_factory import WorldFactory
from chaos.core.backend import TrialStart
from chaos.core.calls import PendingStep, RunningTool, UserCall
from chaos.core.copying import clone
from chaos.core.equality import same
from chaos.core.errors import Paused, ToolError
from chaos.core.tool import Tool
from chaos.core.trajectory import Effect, Judgement
from chaos.core.values import holds_opaque


class RestoringBackend(ExternalBackend):
    """A running tool uses the real state, so restores are put off until it ends."""

    def __init__(self, worlds: WorldFactory, start: TrialStart) -> None:
        super().__init__(worlds, start)
        self._is_probe = start.is_probe
        # What one faulted trial learns is kept from the next, which must also run alone.
        self._own_writes = TwinWrites() if start.faulted or start.is_probe else worlds.twin_writes
        self._state = self._before_write = self._keep()
        self._forks: dict[int, Fork] = {}
        self._unrun: dict[int, KnownWrite] = {}
        self._undone_and_due: PendingStep | None = None
        self._undone: dict[tuple[str, str], tuple[PendingStep, KnownWrite]] = {}
        self._unprobed: list[PendingStep] = []
        self._shown: set[int] = set()
        self._effects = OutsideEffects(self.tools, worlds.unrepeatable_reads)

    @property
    def has_counterfactuals(self) -> bool:
        return bool(self._forks)

    @property
    def can_simulate(self) -> bool:
        # An async tool on this very thread is suspended, and waiting would never let it end.
        here = threading.get_ident()
        return all(call.done or call.thread == here for call in self._user_calls.values())

    def start_user_call(self, step: PendingStep) -> UserCall | None:
        if self._is_replayed(step) or (step.name, step.operation) in self._undone:
            return None
        return super().start_user_call(step)

    def user_call(
        self, step: PendingStep, args: Mapping[str, Any], within: RunningTool | None = None
    ) -> UserCall:
        if self._is_replayed(step):
            return UserCall(partial(self._replay, step), None)
        if within and within.is_repetition:
            self._effects.check_repeatable(step.name, within)
        return super().user_call(step, args, within)

    def run_as(self, scope: PendingStep | RunningTool, run: Callable[[], Any]) -> Any:
        if isinstance(scope, PendingStep) and self._is_replayed(scope):
            return self._replay(scope)
        with self._watching(scope):
            return super().run_as(scope, run)

    async def arun_as(
        self, scope: PendingStep | RunningTool, run: Callable[[], Awaitable[Any]]
    ) -> Any:
        with self._watching(scope):
            return await super().arun_as(scope, run)

    def apply(self, step: PendingStep, args: Mapping[str, Any], deliveries: int = 1) -> Any:
        assert step.tool is not None
        replayable = deliveries == 1 or not (deliveries or step.tool.delivery)
        if self._is_replayed(step) and not (replayable and args is step.args):
            raise LookupError("A probe cannot learn what an altered write would do.")
        if deliveries == 1 and args is step.args and (known := self._take_undone(step)):
            self._world.restore(known.after.copy().state)
            step.effect, step.true = Effect.APPLIED, clone(known.reply)
            return step.true
        return super().apply(step, args, deliveries)

    def pretend(
        self,
        step: PendingStep,
        args: Mapping[str, Any],
        lands_in: float | None = None,
        reply: Any = None,
    ) -> Any:
        assert step.tool is not None
        if self._may_be_refused(step, args):
            return self.apply(step, args)
        self._check_arguments(step, args)
        unaltered = args is step.args and not self._must_run(step)
        known = self._known(step, self._view) if unaltered else None
        can_go_unrun = unaltered and not (self._is_probe or _is_mock(step.tool))
        if known is None and can_go_unrun and (reply is not None or self._twin_made(step)):
            return self.leave_unrun(step, args, lands_in, reply)
        if known is None or _changes_nothing(known):
            return self._run_and_undo(step, args, lands_in)
        self._unrun[step.number] = known
        self._put_off(step, args, lands_in)
        return clone(known.reply)

    def peek(self, step: PendingStep, args: Mapping[str, Any]) -> Any:
        assert step.tool is not None
        if not step.tool.writes or _is_mock(step.tool):
            return WorldBackend.peek(self, step, args)
        step.tool.check(args)
        known = self._known(step, self._view) if args == step.args else None
        return clone(known.reply) if known and not varies(known.reply) else NotImplemented

    def remember(self) -> None:
        WorldBackend.remember(self)

    def before(self, step: PendingStep) -> None:
        super().before(step)
        # It lands by a restore, which would wipe out any write that came in between.
        if (due := self._undone_and_due) and step.tool and step.tool.writes:
            self._apply_deferred(until=max(at for at, write, _ in self._deferred if write is due))

    def after(self, step: PendingStep) -> None:
        alone = not (self._overlapped or self._running_writes - {step.number})
        before = self._before_write = self._state
        super().after(step)
        self._probe_waiting_steps()
        ran_cleanly = step.effect is Effect.APPLIED and not (step.faults or self._held)
        if alone and ran_cleanly and step.tool and step.tool.writes:
            self._own_writes.add(step, before, self._state, step.true)

    def judge(self, answer: Any, *, answered: bool) -> Judgement:
        self._probe_waiting_steps()
        return super().judge(answer, answered=answered)

    def _watching(self, scope: PendingStep | RunningTool) -> AbstractContextManager[None]:
        if not isinstance(scope, PendingStep) or scope.tool is None:
            return nullcontext()
        if scope.tool.writes:
            self._effects.check_first_run(scope)
            return nullcontext()
        others, made = self._running_writes - {scope.number}, len(self._steps)

        def was_alone() -> bool:
            return not (others or any(s.tool and s.tool.writes for s in self._steps[made:]))

        return self._effects.observing_read(scope.name, was_alone)

    def _twin_made(self, write: PendingStep) -> bool:
        return any(not call.error for call in self._twin_calls.similar_calls(write))

    def _keep(self) -> KeptState:
        assert isinstance(self._snapshots, ExternalSnapshots)
        return KeptState(*self._snapshots.state_and_view())

    def _record_changes(self, step: PendingStep, view: Any = None) -> None:
        self._state = self._keep()
        super()._record_changes(step, self._state.view)

    def _known(self, write: PendingStep, view: Any) -> KnownWrite | None:
        return self._own_writes.find(write, view) or self._worlds.twin_writes.find(write, view)

    def _must_run(self, step: PendingStep) -> bool:
        """A tool that pauses for approval must get to ask for it."""
        paused = any(each.paused and each.name == step.name for each in self._steps)
        return paused or self._twin_calls.pauses(step.name)

    def _take_undone(self, retry: PendingStep) -> KnownWrite | None:
        """Return the undone write that a retry can restore, so that the tool need not run again."""
        if (undone := self._undone.pop((retry.name, retry.operation), None)) is None:
            return None
        first, known = undone
        if same(first.args, retry.args) and known.before.view == self._snapshots.view():
            first.undone = False  # Whatever else it did is now the retry's doing.
            return known
        return None

    def _is_replayed(self, step: PendingStep) -> bool:
        tool = step.tool
        return self._is_probe and tool is not None and tool.writes and not _is_mock(tool)

    def _replay(self, write: PendingStep) -> Any:
        """In a probe, give a write the effect that it had in a trial, without running it."""
        known = None if write.is_inner else self._known(write, self._view)
        if known is None:
            raise ToolError(f"{write.name} is not run in a probe.", 501)
        self._world.restore(known.after.copy().state)
        return clone(known.reply)

    def _run_and_undo(
        self, step: PendingStep, args: Mapping[str, Any], lands_in: float | None
    ) -> Any:
        """Learn a write's reply by running it, as no trial has made it from this state."""
        assert step.tool is not None
        before, run = self._keep(), partial(invoke, self._world, step.tool, args)
        if self._is_replayed(step):
            run = partial(self._replay, step)
        self._effects.check_first_run(step)
        undoing = self._effects.undoing_write(step, has_queues=self.has_queues)
        with undoing as mark, self._snapshots.visit(before.copy()):
            mark()
            reply, _ = self._perform(step, run, instead=run)
            mark()
            after = self._keep()
        if after.view == before.view and not holds_opaque(after.view):
            step.effect, step.true = Effect.APPLIED, reply  # There was nothing to lose.
            return reply
        self._unrun[step.number] = KnownWrite(step.name, step.operation, before, after, reply)
        if args is step.args:
            self._own_writes.add(step, before, after, reply)
        step.undone = lands_in is None
        self._undone_and_due = None if lands_in is None else step

        def land() -> Any:
            self._undone_and_due = None
            self._world.restore(after.copy().state)
            return reply

        self._void_or_defer(step, RepeatableCall(land, self._sources.mark()), lands_in)
        if step.undone:
            step.true = "ran, and was undone"
            # No snapshot holds the messages that it would have published.
            if args is step.args and not (self._must_run(step) or self.has_queues):
                self._undone[step.name, step.operation] = step, self._unrun[step.number]
        return reply

    def _made_no_difference(self, step: PendingStep, args: Mapping[str, Any]) -> bool:
        known = self._known(step, self._view)
        if known is None or known.before.view != self._view or (step.tool and step.tool.delivery):
            return super()._made_no_difference(step, args)
        return known.after.view == self._snapshots.view() and not holds_opaque(known.after.view)

    def _dry_run(self, step: PendingStep, args: Mapping[str, Any]) -> Any:
        assert step.tool is not None
        try:
            return self._repeat(step, step.tool, args)
        except ToolError as error:
            return error
        except NotRepeatable:
            return NotImplemented

    def _repeat(self, step: PendingStep, tool: Tool, args: Mapping[str, Any]) -> Any:
        """Run a read again. A listed write that it makes gets the reply that it got in `step`."""
        trial = self._trial()
        assert trial is not None
        scope = RunningTool(trial, step, is_repetition=True)
        run = partial(self.run_as, scope, partial(invoke, self._world, tool, args))
        try:
            with self._effects.repeating_read(tool.name, scope):
                return self._sources.repeat(self._sources.mark(), run)
        except Paused:
            raise NotRepeatable from None
        finally:
            if scope.is_spoiled:  # The read, or its thread, may have swallowed the exception.
                raise NotRepeatable

    def _note_edit(self, read: PendingStep, untouched: StateCopy) -> None:
        assert isinstance(self._snapshots, ExternalSnapshots)
        other = KeptState(untouched.state, self._snapshots.view_of(untouched))
        self._forks[read.number] = Fork(self._state, other, self._view)
        self._faulted_writes.append(read)

    def _note_write(self, step: PendingStep) -> None:
        self._faulted_writes = [w for w in self._faulted_writes if not self._settles(step, w)]
        super()._note_write(step)
        if self._faulted_writes[-1:] == [step] and (fork := self._fork(step)):
            self._forks[step.number] = fork

    def _settles(self, retry: PendingStep, write: PendingStep) -> bool:
        """Whether a retry ends the doubt: the agent had seen the truth, or a key made it safe."""
        if (retry.name, retry.operation) != (write.name, write.operation):
            return False
        merged = write.effect is retry.effect is Effect.APPLIED and not (
            retry.changes or retry.error
        )
        return merged or write.number in self._shown

    def _fork(self, write: PendingStep) -> Fork | None:
        before, now = self._before_write, self._state
        if write in self._overlapped:
            return None
        if write.error and write.changes:
            return Fork(now, before, now.view)
        known = self._unrun.pop(write.number, None)
        known = known or self._known(write, before.view)
        if write.error and write.effect is Effect.APPLIED:
            return Fork(now, now, now.view)
        if known is None:
            return None
        if now.view == before.view:
            return Fork(known.before, known.after, now.view)
        return Fork(now, known.after, now.view, mixed=varies(now.view))

    def _note_shown(self, step: PendingStep) -> None:
        self._unprobed.append(step)
        self._probe_waiting_steps()

    def _probe_waiting_steps(self) -> None:
        while self._unprobed and self.can_simulate:
            step = self._unprobed.pop(0)
            for write in self._open_writes():
                if write.number < step.number and self._shows(step, write):
                    step.shows += (write.number,)
                    self._shown.add(write.number)

    def _shows(self, step: PendingStep, write: PendingStep) -> bool:
        tool, fork = step.tool, self._forks.get(write.number)
        assert tool is not None
        outlasts = fork.still_differs(self._view) if fork else None
        if outlasts is False:
            return False
        shown = None
        if fork and (not tool.writes or _is_mock(tool)):
            shown = self._tells_apart(fork, step, tool, step.args)
        is_guess = shown is None or outlasts is None
        shown = infer_shown(step, write, self._twin_calls) if shown is None else shown
        step.inferred |= shown and is_guess
        return shown

    def _tells_apart(
        self, fork: Fork, step: PendingStep, tool: Tool, args: Mapping[str, Any]
    ) -> bool | None:
        """Whether a read replies differently in the two states. None if that cannot be learnt."""
        if fork.actual is fork.other:
            return False
        read = RepeatableCall(partial(self._repeat, step, tool, args), self._sources.mark())

        def reply_in(state: KeptState) -> Any:
            with self._snapshots.visit(state.copy()):
                return self._counterfactuals.ask(read)

        is_own = args is step.args and not step.faults
        try:
            here = step.true if is_own and fork.actual.view == self._view else reply_in(fork.actual)
            there = reply_in(fork.other)
            # The twin's states do not know the ids that this trial has made.
            is_foreign = fork.mixed or fork.actual.view != fork.live
            if is_foreign and varies(args):
                return None
            if fork.mixed:
                return not alike(here, there)
            return not same(here, there) and differs(here, there, reply_in(fork.other))
        except NotRepeatable:
            return None

    def _would_show(self, write: PendingStep, read: Tool, args: Mapping[str, Any]) -> bool | None:
        fork = self._forks.get(write.number)
        return self._tells_apart(fork, write, read, args) if fork else None

    def _checkable_writes(self) -> tuple[int, ...]:
        checkable = []
        for write in self._faulted_writes:
            fork = self._forks.get(write.number)
            landed = write.error and write.effect is Effect.APPLIED
            if landed and fork:
                reads = plausible_reads(self.tools.values(), write, self._steps)
                if fork.still_differs(self._view) and any(
                    self._tells_apart(fork, write, *read) for read in reads
                ):
                    checkable.append(write.number)
        return tuple(checkable)


def _changes_nothing(write: KnownWrite) -> bool:
    return write.before.view == write.after.view and not holds_opaque(write.after.view)


def _is_mock(tool: Tool) -> bool:
    """Whether a tool is a bundled mock's, all of whose state is in the snapshot."""
    return tool.function.__module__.startswith("chaos.mocks.")
