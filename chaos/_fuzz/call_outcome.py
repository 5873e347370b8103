"""The outcome of one fuzzed call: a reply, a refusal, a crash or a hang."""

from dataclasses import dataclass
from typing import Any, Literal

from chaos._fuzz.result import short
from chaos.core.redaction import redact

SERVER_DIED = "the server died"


@dataclass(frozen=True)
class CallOutcome:
    kind: Literal["reply", "refusal", "crash", "hang"]
    data: Any
    """The reply as JSON data, or else text that says what went wrong."""
    mismatch: str = ""
    """How a reply differs from its declared type."""
    origin: str = ""
    """Equal for two crashes that have one cause."""
    deliberate: bool = False
    """Whether the crash looks like deliberate validation of the input."""
    ambiguous: bool = False
    """Whether the refusal came in a form that the server may also give to a crash."""

    def __str__(self) -> str:
        if self.kind == "reply":
            return f"gave {short(redact(self.data))}"
        return f"was refused with {short(self.data)}" if self.kind == "refusal" else str(self.data)


def timed_out(seconds: float) -> CallOutcome:
    return CallOutcome("hang", f"gave no answer in {seconds:g} s")
