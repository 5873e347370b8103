"""The calls that the fuzzer makes, the problems that they show, and what a run has learnt."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from chaos.lab.fuzz.options import Options
from chaos.lab.fuzz.report import Tally
from chaos.lab.fuzz.subject import Subject

Sign = tuple[str, str, str]
"""Of a problem: its check, its detail and its message."""


@dataclass(frozen=True)
class Call:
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
    calls: tuple[Call, ...]
    literal: tuple[Call, ...]
    """The calls with the values that were really sent."""
    costly: bool = False
    """Each repeat waits out a timeout, or starts a server again."""


@dataclass
class Bench:
    """What all the sessions of a run share."""

    subject: Subject
    options: Options
    seed: int
    seconds: float
    valid: defaultdict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    near: defaultdict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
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
    idle_example: dict[str, tuple[Call, ...]] = field(default_factory=dict)
    unseen: set[str] = field(default_factory=set)
    """The writes whose effect may lie outside the state that can be seen."""

    def is_on(self, check: str) -> bool:
        return check not in self.options.skip
