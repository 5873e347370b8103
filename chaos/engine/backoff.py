"""Tracks whether an agent is retrying after a fault. While it is, `time.sleep` is skipped."""

from collections.abc import Sequence

from chaos.core.calls import PendingStep
from chaos.core.trajectory import Effect, Turn


class BackoffTracker(set[str]):
    """The names of the tools that those faults hit."""

    __slots__ = ()

    def note_turn(self, turn: Turn) -> None:
        if turn.error and turn.faults:
            self.add(turn.tool)
        else:
            self.discard(turn.tool)

    def note_step(self, step: PendingStep, steps: Sequence[PendingStep]) -> None:
        if step.hands_over:
            self.clear()
        elif step.symptoms and (step.error or step.effect is not Effect.APPLIED):
            self.add(step.name)
        elif step.error is None and not step.faults:
            self.discard(step.name)
        for number in step.shows:
            shown = steps[number - 1]
            if shown.error is None:
                self.add(shown.name)
            elif shown.effect is Effect.APPLIED:
                self.discard(shown.name)
