"""The fuzzer's data types: calls, problems, and the state shared by a run."""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from chaos._fuzz.options import FuzzOptions
from chaos._fuzz.result import CallCounts
from chaos._fuzz.target import FuzzTarget

Violation = tuple[str, str, str]
"""A failed check, as (check name, detail that tells causes apart, message)."""


@dataclass(frozen=True)
class FuzzCall:
    tool: str
    sent: dict[str, Any]
    """The arguments. A tuple is a link into an earlier reply: (call index, *path)."""
    meant: dict[str, Any] | None = None
    """For a near miss, the valid arguments that were intended."""


class ProblemKey(NamedTuple):
    """Identifies a problem. Problems with equal keys are reported as one finding."""

    tool: str
    check: str
    detail: str = ""


@dataclass(frozen=True)
class Problem:
    cause: ProblemKey
    message: str
    calls: tuple[FuzzCall, ...]
    resolved_calls: tuple[FuzzCall, ...]
    """The calls, with each link replaced by the value that was sent."""
    costly: bool = False
    """Whether reproducing it costs a timeout or a server restart."""


@dataclass(frozen=True)
class NoOp:
    """A write that reported success and changed nothing."""

    calls: tuple[FuzzCall, ...]
    """The write, after the calls that led up to it."""
    reply: Any
    state: Any
    new: list[tuple[str, Any]]
    """The values that it sent and the state lacks, each with its argument's name."""


@dataclass
class FuzzState:
    """The settings and statistics that all sessions of a fuzzing run share."""

    target: FuzzTarget
    options: FuzzOptions
    seed: int
    seconds: float
    valid: defaultdict[str, CallCounts] = field(default_factory=lambda: defaultdict(CallCounts))
    near: defaultdict[str, CallCounts] = field(default_factory=lambda: defaultdict(CallCounts))
    refusals: defaultdict[str, deque[tuple[dict[str, Any], str]]] = field(
        default_factory=lambda: defaultdict(lambda: deque(maxlen=50))
    )
    """Each tool's latest valid calls that were refused, as arguments and reason."""
    ambiguous: dict[str, dict[str, None]] = field(default_factory=dict)
    """Each tool's refusals that may have been crashes, as an ordered set."""
    doubts: dict[tuple[str, str], str] = field(default_factory=dict)
    """By tool and check, a call that the check could only guess about."""
    used_keys: set[tuple[str, str]] = field(default_factory=set)
    """The idempotency keys sent so far, each with its tool, where there is no reset."""
    accepted_writes: list[FuzzCall] = field(default_factory=list)
    """The successful writes, in order, of a server that has no reset."""
    effective: set[str] = field(default_factory=set)
    """The writes that have been seen to change something."""
    additive: set[str] = field(default_factory=set)
    """The effective writes that have done more than remove data."""
    oversized: set[str] = field(default_factory=set)
    """The tools that gave a huge reply, even if that check is off."""
    hung: set[str] = field(default_factory=set)
    """The tools that hung while the hang check was off."""
    no_ops: defaultdict[str, list[NoOp]] = field(default_factory=lambda: defaultdict(list))
    unobservable: set[str] = field(default_factory=set)
    """The writes whose effect may lie outside the state that can be seen."""

    def is_enabled(self, check: str) -> bool:
        return check not in self.options.skip
