"""What came of one call."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from chaos._fuzz.options import FuzzOptions
from chaos._fuzz.result import CallCounts, short
from chaos._fuzz.target import FuzzTarget
from chaos.core.redaction import redact

DIED = "the server died"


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
    """A crash that reads as a complaint about the input."""

    def __str__(self) -> str:
        if self.kind == "reply":
            return f"gave {short(redact(self.data))}"
        return f"was refused with {short(self.data)}" if self.kind == "refusal" else str(self.data)


def no_answer(seconds: float) -> CallOutcome:
    return CallOutcome("hang", f"gave no answer in {seconds:g} s")


Sign = tuple[str, str, str]
"""Of a problem: its check, its detail and its message."""


@dataclass(frozen=True)
class FuzzCall:
    tool: str
    sent: dict[str, Any]
    """A tuple in it stands for part of an earlier reply: that call's index, then the path."""
    meant: dict[str, Any] | None = None
    """For a near miss, the valid arguments that it stands for."""


class Cause(NamedTuple):
    """Equal for two problems that are one finding."""

    tool: str
    check: str
    detail: str = ""


@dataclass(frozen=True)
class Problem:
    cause: Cause
    message: str
    calls: tuple[FuzzCall, ...]
    literal: tuple[FuzzCall, ...]
    """The calls with the values that were really sent."""
    costly: bool = False
    """Each repeat waits out a timeout, or starts a server again."""


@dataclass
class FuzzState:
    """What all the sessions of a run share."""

    subject: FuzzTarget
    options: FuzzOptions
    seed: int
    seconds: float
    valid: defaultdict[str, CallCounts] = field(default_factory=lambda: defaultdict(CallCounts))
    near: defaultdict[str, CallCounts] = field(default_factory=lambda: defaultdict(CallCounts))
    refusals: dict[str, str] = field(default_factory=dict)
    effective: set[str] = field(default_factory=set)
    """The writes that have been seen to change something."""
    adds: set[str] = field(default_factory=set)
    """Those of them that have done more than take something out."""
    heavy: set[str] = field(default_factory=set)
    hung: set[str] = field(default_factory=set)
    """The tools that gave a huge reply, and those that hung, even with that check off."""
    idle: Counter[str] = field(default_factory=Counter)
    """How often a write said that it had done something, and nothing changed."""
    idle_example: dict[str, tuple[FuzzCall, ...]] = field(default_factory=dict)
    unseen: set[str] = field(default_factory=set)
    """The writes whose effect may lie outside the state that can be seen."""

    def is_on(self, check: str) -> bool:
        return check not in self.options.skip
