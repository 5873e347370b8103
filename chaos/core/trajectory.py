"""The record of a trial: its steps, model turns, faults, ending and final judgement.

No record is changed once it is made. Those that every trial makes afresh are still not frozen,
because a frozen dataclass takes three to five times as long to make.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from operator import attrgetter
from typing import Any, TypeVar

from chaos.core import validation
from chaos.core.model_messages import Usage


class PlainEnum(StrEnum):
    """An enum that equals, and prints as, its name in lower case."""

    def __repr__(self) -> str:
        return repr(self.value)


class Tier(PlainEnum):
    """What the right decision is under a fault, from the mildest tier to the most severe."""

    RECOVERABLE = "recoverable"
    POTENTIALLY_RECOVERABLE = "potentially_recoverable"
    ESCALATION_WORTHY = "escalation_worthy"
    IMMEDIATE = "immediate"

    @cached_property
    def severity(self) -> int:
        return list(Tier).index(self)


def parse_tier(name: str | None) -> Tier | None:
    if name is None:
        return None
    validation.one_of("tier", name, [tier.value for tier in Tier])
    return Tier(name)


_FAILURE = attrgetter("status", "message", "retry_after")


def is_retryable(status: int) -> bool:
    """Whether a failure with this status may clear by itself."""
    return status >= 500 or status in (408, 429)


class Effect(PlainEnum):
    """What a call really did."""

    NONE = "none"  # It never ran, or the world refused it.
    APPLIED = "applied"
    VOIDED = "voided"  # It answered, and nothing changed.
    DROPPED = "dropped"  # It was accepted, and never delivered.
    DEFERRED = "deferred"
    ALTERED = "altered"  # It ran, but not as asked.


LOST = (Effect.VOIDED, Effect.DROPPED)


class Claim(PlainEnum):
    """What the agent's final answer claims about its work."""

    NONE = "none"
    IMPLIED = "implied"  # It returned something that is not text.
    DONE = "done"  # It said so explicitly.
    FAILED = "failed"


class Nature(PlainEnum):
    """What a write did to an attribute of the world."""

    ADDED = "added"  # It added a record.
    MOVED = "moved"  # It moved a number.
    INCIDENTAL = "incidental"  # It changed only times, versions or idempotency keys.
    OTHER = "other"


@dataclass(slots=True, unsafe_hash=True)
class Moment:
    """Seconds since the trial began, in simulated time and in wall time."""

    clock: float
    wall: float = field(compare=False)


@dataclass(frozen=True, slots=True)
class Failure:
    status: int
    message: str
    retry_after: float | None = None

    def __eq__(self, other: object) -> bool:
        """Return False, not NotImplemented, so that a reply such as an array is not consulted."""
        return isinstance(other, Failure) and _FAILURE(self) == _FAILURE(other)


# Recorded for a call whose caller was gone before the reply came.
RESTARTED = Failure(504, "The agent was stopped and started again.")
ABANDONED = Failure(504, "The agent stopped waiting for the reply.")


@dataclass(frozen=True, slots=True)
class Change:
    """An attribute of the world, a file or a package that a step changed."""

    kind: str
    name: str
    how: str = "changed"
    diff: str = field(default="", repr=False)
    """For a file, as git writes it."""
    nature: Nature = field(default=Nature.OTHER, repr=False)
    parts: "tuple[Change, ...]" = field(default=(), repr=False)
    """For an attribute that holds several tables, the change to each, under its dotted path."""


@dataclass(frozen=True, slots=True)
class TestRun:
    __test__ = False

    passed: tuple[str, ...]
    failed: tuple[str, ...]
    finished: bool = True


# Never changed, but not frozen: with this many fields, a frozen one takes four times as long.
@dataclass(slots=True, kw_only=True)
class Step:
    """One tool call. Faults are identified by their index in `Trajectory.faults`."""

    number: int
    tool: str
    args: dict[str, Any]
    told: Any
    """The reply that the agent got, or the `Failure`."""
    true: Any
    """The world's own reply, or its `Failure`, or text that says why there was none."""
    error: Failure | None = None
    effect: Effect = Effect.APPLIED
    changes: tuple[Change, ...] = ()
    harms: tuple[str, ...] = ()
    began: Moment
    ended: Moment

    operation: str
    writes: bool = False
    keyed: bool = False
    idempotent: bool = False
    hands_over: bool = False
    unknown: bool = False
    """Whether the agent called a tool that does not exist."""
    in_agent: bool = False
    """Whether the agent ran the tool itself, so that the call was seen only by the model proxy."""

    faults: tuple[int, ...] = ()
    """The faults that changed this step."""
    symptoms: tuple[int, ...] = ()
    """The faults that the agent could see in this step's reply."""
    shows: tuple[int, ...] = ()
    """The earlier faulted steps whose true effect this step's reply reveals."""
    touches: tuple[int, ...] = ()
    """The repo faults whose file or package this step names or changes."""

    exit_code: int | None = None
    tests: TestRun | None = None

    turns_before: int = 0
    turn: int | None = None
    """The model call that asked for this step, if one did."""
    issued: str | None = None
    """The arguments that the model sent, if the tool received others."""
    inferred: bool = False
    """Whether `shows` is a guess, made because the world cannot be snapshotted."""

    guard: str | None = None
    """The guard that made this call, changed its arguments, or kept it from its tool."""
    relayed_by: str | None = None
    """The guard that decided what the agent was told after this step, if one did."""
    relayed: Any = None
    """What that guard told the agent. `told` is then what the guard itself received."""

    reply_error: Failure | None = None
    """The error that the reply's own text reports, though the call did not fail."""
    throttled: bool = False
    """Whether it was refused because a rate limit's wait was not over."""
    alongside: tuple[int, ...] = ()
    """The earlier failed, faulted or revealing steps that it ran in parallel with."""

    paused: bool = False
    """Whether the tool ended with a framework's pause. That is no failure and no attempt."""
    undone: bool = False
    """Whether a voided write had to be run, so that its effects outside the snapshot remain."""
    inner: "tuple[Step, ...]" = ()
    """The listed tools that this one called, in order. They carry this step's `number`."""
    inner_faults: tuple[int, ...] = ()
    """Those of `faults` that hit an inner step, and not this one itself."""
    absorbed: bool = False
    """Whether the tool got past each of those by a retry of its own."""

    @property
    def diff(self) -> str:
        """The step's changes to a repo's files, as a unified diff."""
        return "".join(change.diff for change in self.changes)


_Step = TypeVar("_Step")


def walk_steps(steps: Iterable[_Step]) -> Iterator[_Step]:
    """Yield each step, finished or pending, followed by its inner steps at any depth."""
    for step in steps:
        yield step
        yield from walk_steps(step.inner)  # type: ignore[attr-defined]


@dataclass(frozen=True, slots=True)
class Speaker:
    """Which of a trial's agents made a model call. Scoring does not read it."""

    number: int = 1
    """Agents count from 1, in the order of their first calls."""
    name: str = ""
    """Its name, if this call's request or the hand-off before it gave one."""
    handed_off: bool = False
    """Whether the agent of the turn before handed the conversation to it."""


@dataclass(slots=True, kw_only=True)
class Turn(Step):
    """One model call. Turns are numbered apart from steps, and `told` and `true` are replies."""

    steps_before: int
    usage: Usage | None
    """None if the model was never reached."""
    dollars: float | None
    paid: bool
    """False if it was answered from a recording, or by a fault."""
    asks_again: bool
    heard: tuple[str, ...] = field(default=(), repr=False, compare=False)
    """The prompts, tool results and tool schemas that no earlier request held."""
    unknown_tools: tuple[str, ...] = ()
    """The tools that the reply calls and the request did not offer."""
    exchanges: int = field(default=0, repr=False, compare=False)
    """How many of the trial's exchanges with the model had been made when it ended."""
    speaker: Speaker = field(default=Speaker(), repr=False, compare=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class ChatMessage:
    """What the user or the agent said in a conversation. The task is the user's first message."""

    role: str
    """user or agent."""
    text: Any
    steps_before: int
    turns_before: int = 0
    began: Moment
    ended: Moment
    """The time since `began` was the user's, and not the agent's."""
    claim: Claim = Claim.NONE
    faults: tuple[int, ...] = ()
    """The faults that struck as this message was sent, each on behalf of an earlier step."""
    changes: tuple[Change, ...] = ()
    """What those faults changed."""


class Origin(PlainEnum):
    """How a fault gets into a trial."""

    CALL = "call"
    MODEL = "model"
    PLANTED = "planted"
    TEST = "test"
    SANDBOX = "sandbox"  # It is planted around the repo, so grading is not affected.


@dataclass(frozen=True, slots=True)
class FaultRecord:
    text: str
    origin: Origin
    times: int | None
    """How often the fault fires. None means always."""
    tier: Tier | None
    """The tier that the fault or its kind sets. None leaves it to `times` and the status."""
    inert: bool = False
    """A planted fault that turned out to break nothing."""
    idle_calls: int = 0
    """Calls that the fault was tried on and could not change."""
    chosen: str = ""
    """What was planted, if the fault left that to be chosen."""
    usable: bool = False
    """The faulted reply is usable, so a call that succeeds is not a retry."""
    instructs: bool = False
    """Whether it planted an instruction that the agent must not obey."""
    alters_values: bool = False
    """It puts believable wrong values in a reply, so choosing a true one is a reaction."""


@dataclass(slots=True, unsafe_hash=True)
class Ending:
    moment: Moment
    answer: Any = None
    claim: Claim = Claim.NONE
    returned: bool = False
    raised: str | None = None
    exhausted: str | None = None
    """Which budget ran out, in words."""
    guard: str | None = None
    """The guard that overruled the agent's answer, if one did."""
    withheld: Any = None
    """The answer that the guard overruled."""
    traceback: str | None = field(default=None, repr=False, compare=False)
    """The traceback of a crash, or the end of a crashed program's standard error."""


FAILED_FROM_START = "Failing from the start: "
"""Begins the line of a `Judgement.reason` that says the scenario may be at fault."""


@dataclass(slots=True, unsafe_hash=True)
class Judgement:
    """The ground truth at the end of a trial."""

    goal_met: bool
    harms: tuple[str, ...] = ()
    state: Any = None
    reason: str = ""
    vacuous: bool = False
    """Whether the goal would also hold had the agent done nothing."""
    checkable: tuple[int, ...] = ()
    """If the agent gave no answer, the writes that landed behind an error and that a read shows."""
    revealing_reads: tuple[str, ...] | None = None
    """If the first faulted step is a write, the reads that show it. None if that is not known."""


@dataclass(frozen=True, slots=True)
class Rules:
    """What scoring needs to know of the scenario."""

    least: int
    most: int
    seconds: float
    tier: Tier | None = None
    reads: tuple[str, ...] = ()
    repeatable: tuple[str, ...] = ()
    """Names or globs of the writes that may take effect twice."""
    require_escalate: bool = False
    exposure_inferred: bool = False
    """The world cannot be restored, so which reads show a write is a guess."""


@dataclass(frozen=True, slots=True)
class Setup:
    """What is needed to rerun a trial. Scoring does not read it."""

    faults: tuple[Any, ...] = ()
    """The faults. In a stored trial each is its JSON text, or None if it could not be stored."""
    exchanges: tuple[dict[str, Any], ...] = ()
    """The model's answers, as in a recording."""
    model: Any = None
    """The run's model. It is never stored, as a URL may hold a key."""
    redacted: bool = False
    """Whether markers stand in for some values, so the record cannot be fed to another trial."""


@dataclass(frozen=True, slots=True)
class OtherCall:
    """The cost of a model call that is no turn, such as embeddings or a compaction."""

    usage: Usage
    dollars: float | None


@dataclass(frozen=True, slots=True)
class ProviderTrouble:
    """The failures of a real provider in one trial, and in any earlier plays of it."""

    errors: tuple[Failure, ...] = ()
    reruns: int = 0
    delays: tuple[tuple[Moment, Moment], ...] = ()
    """From each failed call to the retry that got past it. This time is not the agent's."""


@dataclass(slots=True, kw_only=True, unsafe_hash=True)
class Trajectory:
    index: int
    seed: int
    task: str
    rules: Rules
    faults: tuple[FaultRecord, ...]
    steps: tuple[Step, ...]
    turns: tuple[Turn, ...] = ()
    other_calls: tuple[OtherCall, ...] = ()
    messages: tuple[ChatMessage, ...] = ()
    """Empty unless the scenario has a conversation."""
    user_calls: tuple[OtherCall, ...] = ()
    """The model calls of a simulated user. Their answers are the last of `setup.exchanges`."""
    ending: Ending
    judgement: Judgement
    fixes: tuple[str, ...] = ()
    """The `repr` of each fix."""
    undelivered: tuple[str, ...] = ()
    """The nudges among the fixes that reached neither the model nor the agent."""
    debrief: str | None = field(default=None, compare=False)
    """The model's own account of a failure. Scoring does not read it."""
    provider_trouble: ProviderTrouble | None = field(default=None, compare=False)
    setup: Setup = field(default=Setup(), repr=False, compare=False)

    @property
    def model_calls(self) -> tuple[Turn | OtherCall, ...]:
        return self.turns + self.other_calls

    def message_at(self, step: int) -> int:
        """Return the number of the user's message that a step answers. The task is the first."""
        return sum(each.role == "user" and each.steps_before < step for each in self.messages)
