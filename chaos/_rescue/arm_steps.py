"""Chooses the step from which each fix is tried."""

from collections.abc import Iterable, Sequence

from chaos.core import validation
from chaos.core.guard import Fix
from chaos.core.trajectory import Origin, Tier
from chaos.fixes import Nudge
from chaos.scoring.trial import Trial


def plan_arms(
    trial: Trial, fixes: Sequence[Fix], at: int | Iterable[int] | None
) -> list[tuple[int, Fix | None]]:
    """Return each arm's step and fix, in order. Each step starts with a control, of no fix."""
    last = len(trial.steps) + 1
    if at is None:
        critical = min(trial.critical_step or trial.fired_at or 1, last)
        for_nudges = _after_the_fault(trial, critical)
        arms = [(for_nudges if isinstance(fix, Nudge) else critical, fix) for fix in fixes]
    else:
        arms = [(step, fix) for step in _checked(at, last) for fix in fixes]
    planned: list[tuple[int, Fix | None]] = []
    for step, fix in arms:
        planned += [(step, fix)] if (step, None) in planned else [(step, None), (step, fix)]
    return planned


def _after_the_fault(trial: Trial, critical: int) -> int:
    """Return the step after the model saw the fault, if the critical step is only that fault.

    The model made no mistake at such a step, and a nudge before it would be about nothing. If the
    fault never showed, this is the step after the faulted call.
    """
    if trial.harms or trial._trajectory.rules.tier is Tier.IMMEDIATE:
        return critical  # A later nudge may come after what cannot be undone.
    for fault in trial._timelines:
        first = fault.fired_at or fault.exposed_at  # A planted fault fires at 0.
        if first == critical and fault.record.origin is not Origin.MODEL:
            for seen in (fault.exposed_at or critical, critical):
                # A nudge travels with a model call, so there must be one left.
                if any(turn.steps_before >= seen for turn in trial.turns):
                    return seen + 1
    return critical


def _checked(at: int | Iterable[int], last: int) -> list[int]:
    steps = list(at) if isinstance(at, Iterable) and not isinstance(at, str) else [at]
    for step in steps:
        validation.whole(f"at, in a trial whose ending is step {last},", step, least=0, most=last)
    if not steps:
        raise ValueError("at is empty. Give a step, or leave it out for the critical one.")
    return sorted({*steps})
