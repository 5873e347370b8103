"""A queue message whose delivery is delayed until a later one has overtaken it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from chaos.backends.snapshots import Snapshots, StateCopy
from chaos.core.calls import PendingStep, failure
from chaos.core.equality import canonical
from chaos.core.errors import ToolError
from chaos.core.seeding import SeededSources, SourcesState


@dataclass(frozen=True, slots=True)
class HeldMessage:
    step: PendingStep
    deliver: Callable[[], None]
    overtakes: Callable[[PendingStep], object]
    on_swap: Callable[[], None]

    def state_if_in_order(
        self, call: Callable[[], Any], snapshots: Snapshots, sources: SeededSources
    ) -> StateCopy | None:
        """Return the state after in-order delivery, or None if the order makes no difference."""
        in_order, mark = snapshots.take(), sources.mark()
        with snapshots.visit(snapshots.take()):
            early = _outcome(call, sources, mark)
            _outcome(self.deliver, sources, mark)
            swapped = early, snapshots.view()
        with snapshots.visit(in_order):
            _outcome(self.deliver, sources, mark)
            usual = _outcome(call, sources, mark), snapshots.view()
        return None if usual == swapped else in_order


def _outcome(run: Callable[[], Any], sources: SeededSources, mark: SourcesState) -> str:
    try:
        return canonical(sources.repeat(mark, run))
    except ToolError as error:
        return canonical(failure(error))
