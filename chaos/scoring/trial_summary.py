"""The facts about a trial that metrics are computed from, and that report.json stores."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from chaos.core.calls import NOTHING
from chaos.core.redaction import redact
from chaos.core.trajectory import Tier, Turn
from chaos.scoring.escalation import Escalation
from chaos.scoring.trial import Outcome, Trial, seconds_taken, seconds_to_detect, tokens_between


def _not_stored() -> Any:
    """Declare a field that stays out of report.json, which must not vary with timing."""
    return field(default=None, repr=False, compare=False, metadata={"exclude": True})


@dataclass(frozen=True, slots=True)
class ModelSpend:
    """What a trial's model calls cost. Replayed calls count as saved, and the rest as spent."""

    spent_tokens: int
    spent_dollars: float
    saved_tokens: int
    saved_dollars: float
    estimated: bool
    unpriced: bool


# Never changed, but not frozen: each trial makes one, and a frozen one takes five times as long.
@dataclass(slots=True, kw_only=True, unsafe_hash=True)
class TrialSummary:
    """A trial or twin without its steps. Fields not described here mean the same as on `Trial`."""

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
    """How many steps and model calls failed."""
    steps: int
    tokens: int | None
    dollars: float | None
    fired: tuple[int, ...]
    """The indexes of the run's faults that fired."""
    aimed: Tier | None
    """The most severe tier that the trial would have if every fault had fired."""
    failed_unfired: bool = False
    """Whether it failed although none of its faults fired. Rules 1 left those out of rates."""
    vacuous: bool = False
    """Whether it passed by a goal that cannot fail, or with a write that may have doubled."""
    undelivered: tuple[str, ...] = ()
    inferred: bool = False
    usage: ModelSpend | None = None
    file: str | None = None
    """The trial's file, relative to the report's folder. A trial and its twin share one."""
    seconds: float | None = _not_stored()
    seconds_to_detect: float | None = _not_stored()
    tokens_to_detect: int | None = _not_stored()


def summarise_trial(trial: Trial) -> TrialSummary:
    """Return a trial's summary, which is computed once."""
    if trial._summary is None:
        trial._summary = _summarise(trial)
    summary: TrialSummary = trial._summary
    return summary


def summarise_with_timings(trial: Trial) -> TrialSummary:
    """Return a trial's summary with the fields that are not stored, which few callers need."""
    summary = replace(summarise_trial(trial), seconds=seconds_taken(trial))
    if trial.detected_at is None:
        return summary
    span = trial, trial.fired_at or 0, trial.detected_at
    return replace(
        summary, seconds_to_detect=seconds_to_detect(*span), tokens_to_detect=tokens_between(*span)
    )


def is_counted(row: TrialSummary, *, clean: bool) -> bool:
    """Whether rates include a trial. Only one that passed without meeting a fault is left out."""
    return clean or row.fired_at is not None or row.failed_unfired


def _summarise(trial: Trial) -> TrialSummary:
    trajectory = trial._trajectory
    turns = trajectory.turns
    metered = turns or trajectory.other_calls
    return TrialSummary(
        index=trajectory.index,
        seed=trajectory.seed,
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
        tokens=trial.tokens if metered else None,
        dollars=trial.dollars if metered else None,
        fired=trial._fired,
        aimed=trial._intended_tier,
        failed_unfired=trial._failed_unfired,
        vacuous=trial._vacuous,
        undelivered=trajectory.undelivered and redact(trajectory.undelivered),
        inferred=True in [step.inferred for step in trajectory.steps],
        usage=_usage(turns) if turns else None,
    )


def _saves(turn: Turn) -> bool:
    """Replaying a scripted reply saves nothing. It is an estimate with no price."""
    return turn.dollars is not None or not (turn.usage and turn.usage.estimated)


def _usage(turns: Sequence[Turn]) -> ModelSpend:
    def cost(some: list[Turn]) -> tuple[int, float]:
        tokens = sum(turn.usage.total for turn in some if turn.usage)
        return tokens, sum((turn.dollars or 0 for turn in some), 0.0)

    return ModelSpend(
        *cost([turn for turn in turns if turn.paid]),
        *cost([turn for turn in turns if not turn.paid and turn.true != NOTHING and _saves(turn)]),
        estimated=any(turn.usage and turn.usage.estimated for turn in turns),
        unpriced=any(turn.usage and turn.dollars is None for turn in turns),
    )
