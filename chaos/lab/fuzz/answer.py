"""What came of one call."""

from dataclasses import dataclass
from typing import Any, Literal

from chaos.core.redaction import redact
from chaos.lab.fuzz.report import short

DIED = "the server died"


@dataclass(frozen=True)
class Answer:
    kind: Literal["reply", "refusal", "crash", "hang"]
    data: Any
    """The reply as JSON data, or else text that says what went wrong."""
    mismatch: str = ""
    """How a reply differs from its declared type."""
    origin: str = ""
    """Equal for two crashes that have one cause."""
    deliberate: bool = False
    """A crash that reads as a complaint about the input."""

    def __str__(self) -> str:
        if self.kind == "reply":
            return f"gave {short(redact(self.data))}"
        return f"was refused with {short(self.data)}" if self.kind == "refusal" else str(self.data)


def no_answer(seconds: float) -> Answer:
    return Answer("hang", f"gave no answer in {seconds:g} s")
