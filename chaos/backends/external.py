"""The backend of the user's own functions and servers, whose calls may run in parallel."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from chaos.backends.tool_invocation import ainvoke, invoke
from chaos.backends.world import WorldBackend
from chaos.backends.world_factory import WorldFactory
from chaos.core.calls import PendingStep, TrialStart, UserCall
from chaos.core.external_state import USER_TOOL
from chaos.core.trajectory import Effect, Judgement


class ExternalBackend(WorldBackend):
    """A running tool uses the real state, so snapshots and restores are put off until it ends."""

    has_user_tools = True

    def __init__(self, worlds: WorldFactory, start: TrialStart) -> None:
        super().__init__(worlds, start)
        self._user_calls: dict[int, UserCall] = {}
        self._running_writes: set[int] = set()
        self._overlapped: list[PendingStep] = []
        self._unprobed: list[tuple[PendingStep, Callable[[], list[int]]]] = []

    @property
    def has_pending_writes(self) -> bool:
        return bool(self._deferred or self._held)

    @property
    def can_simulate(self) -> bool:
        # An async tool on this very thread is suspended, and waiting would never let it end.
        here = threading.get_ident()
        return all(call.done or call.thread == here for call in self._user_calls.values())

    def start_user_call(self, step: PendingStep) -> UserCall | None:
        tool = step.tool
        assert tool is not None
        kind = getattr(tool.function, USER_TOOL, None)
        if kind is None:
            return None
        if tool.writes:
            if step.targeted:
                self._keep_state_before(step)
            self._running_writes.add(step.number)
        arguments = self._world, tool, step.args
        arun = partial(ainvoke, *arguments) if kind == "async" else None
        call = self._user_calls[step.number] = UserCall(partial(invoke, *arguments), arun)
        return call

    def after(self, step: PendingStep) -> None:
        self._user_calls.pop(step.number, None)
        self._running_writes.discard(step.number)
        self._probe_earlier_steps()
        self._note_effects(step)

    def _note_effects(self, step: PendingStep) -> None:
        super().after(step)

    def judge(self, answer: Any, *, answered: bool) -> Judgement:
        self._running_writes.clear()
        self._probe_earlier_steps()
        if self._overlapped:
            self._record_write(self._overlapped.pop())
        return super().judge(answer, answered=answered)

    def note_unfinished_call(self, tool: str, still_running: Callable[[], bool]) -> None:
        assert self._world._chaos_external is not None
        self._world._chaos_external.unfinished = tool, still_running

    def _probe(self, step: PendingStep, shown: Callable[[], list[int]]) -> None:
        if self.can_simulate:
            self._probe_earlier_steps()
            super()._probe(step, shown)
        else:
            self._unprobed.append((step, shown))

    def _probe_earlier_steps(self) -> None:
        while self._unprobed and self.can_simulate:
            step, shown = self._unprobed.pop(0)
            self._record_revealed(step, [number for number in shown() if number < step.number])

    def _run_tool(self, step: PendingStep, run: Callable[[], Any]) -> Any:
        call = self._user_calls.pop(step.number, None)
        return call.result() if call else super()._run_tool(step, run)

    def _record_write(self, step: PendingStep) -> None:
        """Give the changes of overlapping writes to one write of each operation that ran."""
        self._overlapped.append(step)
        if self._running_writes:
            return
        writes, self._overlapped = self._overlapped, []
        ran = [each for each in writes if each.effect in (Effect.APPLIED, Effect.ALTERED)] or [step]
        *others, last = {(each.name, each.operation): each for each in ran}.values()
        known = len(last.changes)
        self._record_changes(last)
        for other in others:
            other.changes += last.changes[known:]
