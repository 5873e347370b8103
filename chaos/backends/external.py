"""The backend of the user's own functions and servers, whose calls may run in parallel."""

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
    """A running write may have half changed the state, so the last to end takes the snapshot."""

    has_user_tools = restores_state = True

    def __init__(self, worlds: WorldFactory, start: TrialStart) -> None:
        super().__init__(worlds, start)
        self._user_calls: dict[int, UserCall] = {}
        self._running_writes: set[int] = set()
        self._overlapped: list[PendingStep] = []

    @property
    def has_pending_writes(self) -> bool:
        return bool(self._deferred or self._held)

    def start_user_call(self, step: PendingStep) -> UserCall | None:
        tool = step.tool
        assert tool is not None
        kind = getattr(tool.function, USER_TOOL, None)
        # A faulted write runs alone, so that the snapshots around it differ by that write only.
        if kind is None or (self.restores_state and step.targeted and tool.writes):
            return None
        if tool.writes:
            self._running_writes.add(step.number)
        arguments = self._world, tool, step.args
        arun = partial(ainvoke, *arguments) if kind == "async" else None
        call = self._user_calls[step.number] = UserCall(partial(invoke, *arguments), arun)
        return call

    def after(self, step: PendingStep) -> None:
        self._running_writes.discard(step.number)
        super().after(step)

    def judge(self, answer: Any, *, answered: bool) -> Judgement:
        self._running_writes.clear()
        if self._overlapped:
            self._record_write(self._overlapped.pop())
        return super().judge(answer, answered=answered)

    def note_unfinished_call(self, tool: str, still_running: Callable[[], bool]) -> None:
        assert self._world._chaos_external is not None
        self._world._chaos_external.unfinished = tool, still_running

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
