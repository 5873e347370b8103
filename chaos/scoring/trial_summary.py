"""A trial boiled down to what its run's metrics need, so that parts of a run can be joined."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from chaos.core.calls import NOTHING
from chaos.core.redaction import redact
from chaos.core.trajectory import Tier, Turn
from chaos.scoring.escalation import Escalation
from chaos.scoring.result import Result
from chaos.scoring.trial import Outcome, Trial


@dataclass(frozen=True, slots=True)
class ModelSpend:
    """Of a trial's model calls. Replayed ones are saved; the rest were really paid for."""

    spent_tokens: int
    spent_dollars: float
    saved_tokens: int
    saved_dollars: float
    estimated: bool
    unpriced: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class TrialSummary:
    """A trial or a twin. What is not explained here is as on `Trial`."""

    index: int
    seed: int
    outcome: Outcome
    ok: bool
    correct: bool
    escalation: Escalation
    tier: Tier | None
    fired_at: int | None
    exposed_at: int | None
    detected_at: int | None
    attempts: int
    repeats: int
    failing: int
    """Steps and model calls that failed."""
    steps: int
    tokens: int | None
    dollars: float | None
    fired: tuple[int, ...]
    """The faults that fired, by their place in the run."""
    aimed: Tier | None
    """The gravest tier that it would have had, had every fault fired."""
    failed_unfired: bool = False
    """Whether it failed although none of its faults fired. Rules 1 left those out of rates."""
    vacuous: bool = False
    """Whether it passed only by a goal that cannot fail."""
    undelivered: tuple[str, ...] = ()
    inferred: bool = False
    usage: ModelSpend | None = None
    file: str | None = None
    """From the report's folder. A trial and its twin share one."""


def row_of(trial: Trial, file: str | None = None) -> TrialSummary:
    trajectory = trial._trajectory
    return TrialSummary(
        index=trial.index,
        seed=trial.seed,
        outcome=trial.outcome,
        ok=trial.ok,
        correct=trial.correct,
        escalation=trial.escalation,
        tier=trial.tier,
        fired_at=trial.fired_at,
        exposed_at=trial.exposed_at,
        detected_at=trial.detected_at,
        attempts=trial.attempts,
        repeats=trial._repeat_count,
        failing=trial._failures,
        steps=len(trajectory.steps),
        tokens=trial.tokens,
        dollars=trial.dollars,
        fired=trial._fired,
        aimed=trial._aimed,
        failed_unfired=trial._failed_unfired,
        vacuous=trial._vacuous,
        undelivered=trajectory.undelivered and redact(trajectory.undelivered),
        inferred=any(step.inferred for step in trajectory.steps),
        usage=_usage(trajectory.turns) if trajectory.turns else None,
        file=file,
    )


def _usage(turns: Sequence[Turn]) -> ModelSpend:
    def cost(some: list[Turn]) -> tuple[int, float]:
        tokens = sum(turn.usage.total for turn in some if turn.usage)
        return tokens, sum(turn.dollars or 0 for turn in some)

    return ModelSpend(
        *cost([turn for turn in turns if turn.paid]),
        *cost([turn for turn in turns if not turn.paid and turn.true != NOTHING]),
        estimated=any(turn.usage and turn.usage.estimated for turn in turns),
        unpriced=any(turn.dollars is None for turn in turns),
    )


def result_of(
    trials: Sequence[TrialSummary], twins: Sequence[TrialSummary], *, clean: bool
) -> Result:
    """So that each metric has one definition. Those in seconds need whole trials, and fail."""
    view: Any = _AsTrial
    return Result([*map(view, trials)], seed=0, twins=[*map(view, twins)], clean=clean)


class _AsTrial:
    """A row, with the attributes of a `Trial` that the metrics read."""

    __slots__ = ("_row",)

    def __init__(self, row: TrialSummary) -> None:
        self._row = row

    def __getattr__(self, name: str) -> Any:
        return getattr(self._row, name)

    steps = property(lambda self: range(self._row.steps))
    turns = property(lambda self: self._row.usage is not None)
    _repeat_count = property(lambda self: self._row.repeats)
    _failed_unfired = property(lambda self: self._row.failed_unfired)
    _failures = property(lambda self: self._row.failing)
