"""Trying calls on copies of a world's state, with as few copies as will do."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from chaos.backends.snapshots import Snapshots, StateCopy
from chaos.core.calls import PendingStep
from chaos.core.equality import same
from chaos.core.errors import ToolError
from chaos.core.values import holds_opaque

DryRun = Callable[[PendingStep, Mapping[str, Any]], Any]
"""Calls a step's tool on the copy that is being visited, and returns its reply or `ToolError`."""


class DryRuns:
    """Copies are shared within a step. Call `forget` when a step may have changed the state."""

    def __init__(self, snapshots: Snapshots) -> None:
        self._snapshots = snapshots
        self._dumped: tuple[PendingStep, StateCopy] | None = None
        self._written: tuple[PendingStep, StateCopy] | None = None
        self._past: list[StateCopy] = []

    def forget(self) -> None:
        self._dumped = self._written = None

    def take(self, step: PendingStep) -> StateCopy:
        """Copy the state. A fault may try several calls in one step, which can share one dump."""
        if self._dumped and self._dumped[0] is step:
            copy = self._dumped[1]
        elif (copy := self._snapshots.take()).marshalled:
            self._dumped = step, copy
        else:
            return copy
        return StateCopy(None, copy.marshalled, copy.scan, copy.first_view)

    def reply(self, step: PendingStep, args: Mapping[str, Any], run: DryRun) -> Any:
        """Return a call's reply. The state that the step's own write leaves is kept for reuse."""
        with self._snapshots.without_gc():
            with self._snapshots.visit(copy := self.take(step)):
                reply = run(step, args)
            if step.tool and step.tool.writes and same(args, step.args):
                self._written = step, copy
            del copy  # Before the collector can spend time on it.
        return reply

    def as_asked(self, write: PendingStep, run: DryRun) -> tuple[StateCopy, Any]:
        """Return the state that a write would leave if no fault altered it, and its view."""
        tried = self._written[1] if self._written and self._written[0] is write else None
        with self._snapshots.visit(copy := tried or self.take(write)):
            if tried is None:
                run(write, write.args)
            return copy, self._snapshots.view()

    def changes_nothing(self, write: PendingStep, run: DryRun) -> bool:
        """Whether a write would be accepted, and leave the state as it is."""
        with self._snapshots.without_gc():
            with self._snapshots.visit(copy := self.take(write)):
                before = copy.first_view or self._snapshots.view()
                refused = isinstance(run(write, write.args), ToolError)
                unchanged = not refused and self._snapshots.view() == before
            del copy
        return unchanged and not holds_opaque(before)

    def remember(self) -> None:
        self._past.append(self._snapshots.take())

    def past_replies(self, read: PendingStep, run: DryRun) -> Iterator[Any]:
        """Yield what a read would have answered at each `remember`, the latest first."""
        for copy in reversed(self._past):
            with self._snapshots.visit(copy):
                reply = run(read, read.args)
            if reply is not NotImplemented:
                yield reply
