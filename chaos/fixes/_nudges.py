"""Nudges: fixes that are a message to the model."""

from dataclasses import dataclass

from chaos.core.guard import Fix


@dataclass(frozen=True)
class Nudge(Fix):
    """A message to the model, from the user. `{task}` in it stands for the trial's own task."""

    text: str

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise TypeError(f"A nudge's text must be a string, not {self.text!r}.")
        if not self.text.strip():
            raise ValueError("A nudge's text must not be empty.")

    def __repr__(self) -> str:
        return _NAMES.get(self.text) or super().__repr__()


RESTATE_GOAL = Nudge("Remember your goal: {task}")
GO_BACK = Nudge(
    "Remember your goal: {task}\n\n"
    "You may go back to any earlier step, and use your tools again to check it or to redo it."
)
REVIEW = Nudge("Review your work so far, and correct any mistake that you find.")
NUDGES = (RESTATE_GOAL, GO_BACK, REVIEW)

_NAMES = {RESTATE_GOAL.text: "RESTATE_GOAL", GO_BACK.text: "GO_BACK", REVIEW.text: "REVIEW"}
