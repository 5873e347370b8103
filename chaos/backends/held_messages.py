"""A message that is kept back until a later one has overtaken it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from chaos.backends.snapshots import Snapshots, StateCopy
from chaos.core.calls import PendingStep, failure
from chaos.core.errors import ToolError
from chaos.core.seeding import SeededSources, SourcesState
from chaos.core.values import canonical


@dataclass(frozen=True, slots=True)
class HeldMessage:
    step: PendingStep
    deliver: Callable[[], None]
    overtakes: Callable[[PendingStep], object]
    on_swap: Callable[[], None]

    def weigh(
        self, call: Callable[[], Any], copies: Snapshots, draws: SeededSources
    ) -> StateCopy | None:
        """If it matters whether `call` comes first: the world in which the message does."""
        in_order, mark = copies.take(), draws.mark()
        with copies.visit(copies.take()):
            early = _answer(call, draws, mark)
            _answer(self.deliver, draws, mark)
            swapped = early, copies.view()
        with copies.visit(in_order):
            _answer(self.deliver, draws, mark)
            usual = _answer(call, draws, mark), copies.view()
        return None if usual == swapped else in_order


def _answer(run: Callable[[], Any], draws: SeededSources, mark: SourcesState) -> str:
    try:
        return canonical(draws.repeat(mark, run))
    except ToolError as error:
        return canonical(failure(error))
