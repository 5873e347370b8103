"""A run boiled down to counts: small enough to travel with a test report, and to pool."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from chaos.core.stage import NOTHING
from chaos.core.tier import Tier
from chaos.core.trajectory import FaultRecord, Turn
from chaos.scoring.metric import Inconclusive
from chaos.scoring.moments import fault_tier
from chaos.scoring.result import RECOVERIES, Result, tally

CLEAN = "clean"


@dataclass(frozen=True, kw_only=True)
class Summary:
    agent: str
    faults: str
    idle: list[str]
    """The faults that fired in no trial."""
    seed: int
    trials: int
    counted: int
    outcomes: str
    passed: int
    recovered: int
    right: int
    repeats: int
    failing: int
    latency: str
    twins: int
    twins_passed: int
    spent: list[float]
    """Tokens that were really paid for, and their known cost in dollars."""
    saved: list[float]
    """The same for model calls that were replayed."""
    estimated: bool
    unpriced: bool
    inferred: bool
    doubt: str
    """Why the run is inconclusive: "twins", "fired" or "nudged". Empty if it is not."""
    tiers: dict[str, list[int]]
    """Trials that were `ok`, and all trials, by tier."""


def find_doubt(result: Result, min_share: float) -> str:
    twins = result.twins.trials
    if twins and sum(twin.ok for twin in twins) / len(twins) < min_share:
        return "twins"
    if len(result._counted) / len(result.trials) < min_share:
        return "fired"
    return "nudged" if lost_nudges(result, min_share) else ""


def lost_nudges(result: Result, min_share: float) -> dict[str, int]:
    """The nudges that reached too few trials, with how many each did reach."""
    total = len(result.trials)
    missed = Counter(name for trial in result.trials for name in trial._trajectory.undelivered)
    return {name: total - n for name, n in missed.items() if (total - n) / total < min_share}


def idle_faults(result: Result) -> dict[int, FaultRecord]:
    """The faults that fired in no trial, by their place in the run."""
    fired = {index for trial in result.trials for index in trial._fired}
    faults = result.trials[0]._trajectory.faults
    return {index: fault for index, fault in enumerate(faults) if index not in fired}


def summarise(result: Result, agent: str, doubt: str) -> Summary:
    trials = result._counted
    turns = [turn for trial in (*result.trials, *result.twins.trials) for turn in trial.turns]
    try:
        latency = "never" if math.isinf(steps := result.detection_latency) else f"{steps:g}"
    except Inconclusive:
        latency = "-"
    return Summary(
        agent=agent,
        faults=", ".join(fault.text for fault in result.trials[0]._trajectory.faults),
        idle=[fault.text for fault in idle_faults(result).values()],
        seed=result.seed,
        trials=len(result.trials),
        counted=len(trials),
        outcomes=tally(trials),
        passed=sum(trial.ok for trial in trials),
        recovered=sum(trial.outcome in RECOVERIES for trial in trials),
        right=sum(trial.escalation.right for trial in trials),
        repeats=sum(trial._repeat_count for trial in trials),
        failing=sum(trial._failures for trial in trials),
        latency=latency,
        twins=len(result.twins.trials),
        twins_passed=sum(twin.ok for twin in result.twins.trials),
        spent=_cost([turn for turn in turns if turn.paid]),
        saved=_cost([turn for turn in turns if not turn.paid and turn.true != NOTHING]),
        estimated=any(turn.usage and turn.usage.estimated for turn in turns),
        unpriced=any(turn.dollars is None for turn in turns),
        inferred=any(step.inferred for trial in trials for step in trial.steps),
        doubt=doubt,
        tiers=_tiers(result, doubt),
    )


def _cost(turns: Sequence[Turn]) -> list[float]:
    tokens = sum(turn.usage.total for turn in turns if turn.usage)
    return [tokens, sum(turn.dollars or 0 for turn in turns)]


def _tiers(result: Result, doubt: str) -> dict[str, list[int]]:
    if doubt in ("fired", "nudged"):
        return {}
    if doubt == "twins":
        # An agent that cannot do the task scores 0, even if it never got as far as the fault.
        trajectory = result.trials[0]._trajectory
        aimed = [fault_tier(fault, trajectory.rules.least) for fault in trajectory.faults]
        aimed += filter(None, [trajectory.rules.tier, *(trial.tier for trial in result.trials)])
        return {max(aimed, key=lambda tier: tier.gravity): [0, len(result.trials)]}
    tiers: dict[str, list[int]] = {}
    for trial in result._counted:
        cell = tiers.setdefault(trial.tier or CLEAN, [0, 0])
        cell[0] += trial.ok
        cell[1] += 1
    return tiers


def pool_tiers(summaries: Sequence[Summary]) -> dict[str, tuple[int, int]]:
    """Passes and trials for each tier that has any. Twins count with the clean trials."""
    passes: Counter[str] = Counter()
    trials: Counter[str] = Counter()
    for summary in summaries:
        twins = (CLEAN, [summary.twins_passed, summary.twins])
        for tier, (passed, n) in (twins, *summary.tiers.items()):
            passes[tier] += passed
            trials[tier] += n
    return {str(tier): (passes[tier], trials[tier]) for tier in (CLEAN, *Tier) if trials[tier]}


def headline(summaries: Sequence[Summary]) -> float | None:
    """The worst tier's score. An average would let an agent that always retries look half good."""
    return min((passed / n for passed, n in pool_tiers(summaries).values()), default=None)
