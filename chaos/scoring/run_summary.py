"""Reduces a run to counts for tables and scoreboards, and decides whether it is inconclusive."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from chaos.core.trajectory import FaultRecord, Tier
from chaos.scoring.metric import Inconclusive
from chaos.scoring.result import Result, tally
from chaos.scoring.run_metrics import RECOVERIES, RunMetrics
from chaos.scoring.trial_summary import TrialSummary, is_counted

CLEAN = "clean"
# A report has a fault only as its source text, which leaves out the default of 1.
_BY_CHANCE = re.compile(r"[( ]probability=\d")
_Undelivered = Sequence[tuple[str, ...]]
"""For each trial, the nudges that did not reach it."""


@dataclass(frozen=True, kw_only=True)
class RunSummary:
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
    saved: list[float]
    """The tokens of the model calls that were replayed, and their known cost in dollars."""
    inferred: bool
    doubt: str
    """Why the run is inconclusive: a key of `run_table.DOUBTS`. Else empty."""
    tiers: dict[str, list[int]]
    """Trials that were `ok`, and all trials, by tier."""


def find_doubt(result: Result, min_share: float) -> str:
    faults = [fault.text for fault in result.trials[0]._trajectory.faults]
    return _doubt(
        [twin.ok for twin in result.twins.trials],
        sum(not faults or trial.fired_at is not None for trial in result.trials),
        _passes_an_untested_fault(faults, ((t.ok, t._fired) for t in result.trials)),
        any(trial._vacuous for trial in result.trials),
        _undelivered(result),
        min_share,
    )


def doubt_of(
    trials: Sequence[TrialSummary],
    twins: Sequence[TrialSummary],
    min_share: float,
    faults: Sequence[str],
) -> str:
    return _doubt(
        [twin.ok for twin in twins],
        sum(not faults or trial.fired_at is not None for trial in trials),
        _passes_an_untested_fault(faults, ((trial.ok, trial.fired) for trial in trials)),
        any(trial.vacuous for trial in trials),
        [trial.undelivered for trial in trials],
        min_share,
    )


def _doubt(
    twins: list[bool],
    fired: int,
    untested: bool,
    vacuous: bool,
    undelivered: _Undelivered,
    min_share: float,
) -> str:
    if twins and sum(twins) / len(twins) < min_share:
        return "twins"
    if vacuous:
        return "goal"
    if fired / len(undelivered) < min_share or (untested and min_share):
        return "fired"
    return "nudged" if _lost_nudges(undelivered, min_share) else ""


def _passes_an_untested_fault(
    faults: Sequence[str], trials: Iterable[tuple[bool, tuple[int, ...]]]
) -> bool:
    """Whether a trial passed although one of several faults fired in none.

    Each trial is given as whether it is `ok`, and the faults that fired in it. A fault with a
    `probability` was asked to fire only by chance.
    """
    if len(faults) < 2:
        return False
    untested = {index for index, text in enumerate(faults) if not _BY_CHANCE.search(text)}
    passed = False
    for ok, fired in trials:
        untested.difference_update(fired)
        passed = passed or (ok and bool(fired))
    return passed and bool(untested)


def lost_nudges(result: Result, min_share: float) -> dict[str, int]:
    """Return the nudges that reached too few trials, with how many each did reach."""
    return _lost_nudges(_undelivered(result), min_share)


def _undelivered(result: Result) -> _Undelivered:
    has_fixes = result.trials[0]._trajectory.fixes
    return [trial._trajectory.undelivered if has_fixes else () for trial in result.trials]


def _lost_nudges(undelivered: _Undelivered, min_share: float) -> dict[str, int]:
    total = len(undelivered)
    missed = Counter(name for names in undelivered for name in names)
    return {name: total - n for name, n in missed.items() if (total - n) / total < min_share}


def idle_faults(result: Result) -> dict[int, FaultRecord]:
    """Return the faults that fired in no trial, by their index in the run."""
    fired = {index for trial in result.trials for index in trial._fired}
    faults = result.trials[0]._trajectory.faults
    return {index: fault for index, fault in enumerate(faults) if index not in fired}


def summarise(result: Result, agent: str, doubt: str) -> RunSummary:
    faults = [fault.text for fault in result.trials[0]._trajectory.faults]
    return summarise_rows(
        result._summaries,
        result._twin_summaries,
        agent=agent,
        faults=faults,
        seed=result.seed,
        doubt=doubt,
    )


def summarise_rows(
    trials: Sequence[TrialSummary],
    twins: Sequence[TrialSummary],
    *,
    agent: str,
    faults: Sequence[str],
    seed: int,
    doubt: str,
) -> RunSummary:
    rows = [row for row in trials if is_counted(row, clean=not faults)]
    metrics = RunMetrics(rows, (), clean=True)
    usages = [row.usage for row in (*trials, *twins) if row.usage]
    fired = {index for trial in trials for index in trial.fired}
    try:
        latency = "never" if math.isinf(steps := metrics.detection_latency) else f"{steps:g}"
    except Inconclusive:
        latency = "-"
    return RunSummary(
        agent=agent,
        faults=", ".join(faults),
        idle=[fault for index, fault in enumerate(faults) if index not in fired],
        seed=seed,
        trials=len(trials),
        counted=len(rows),
        outcomes=tally(rows),
        passed=sum(row.ok for row in rows),
        recovered=sum(row.outcome in RECOVERIES for row in rows),
        right=sum(row.escalation.right and not row.failed_unfired for row in rows),
        repeats=sum(row.repeats for row in rows),
        failing=sum(row.failing for row in rows),
        latency=latency,
        twins=len(twins),
        twins_passed=sum(twin.ok for twin in twins),
        saved=[sum(u.saved_tokens for u in usages), sum(u.saved_dollars for u in usages)],
        inferred=any(row.inferred for row in rows),
        doubt=doubt,
        tiers=_tiers(trials, rows, doubt),
    )


def _tiers(
    trials: Sequence[TrialSummary], rows: Sequence[TrialSummary], doubt: str
) -> dict[str, list[int]]:
    if doubt == "twins":
        # An agent that cannot do the task scores 0, even if it never got as far as the fault.
        aimed = (trial.aimed for trial in trials if trial.aimed)
        return {max(aimed, key=lambda tier: tier.severity, default=CLEAN): [0, len(trials)]}
    tiers: dict[str, list[int]] = {}
    for row in () if doubt else rows:
        cell = tiers.setdefault((row.aimed if row.failed_unfired else row.tier) or CLEAN, [0, 0])
        cell[0] += row.ok
        cell[1] += 1
    return tiers


def pool_tiers(summaries: Sequence[RunSummary]) -> dict[str, tuple[int, int]]:
    """Return the passes and trials of each tier. Twins count as clean trials."""
    passes: Counter[str] = Counter()
    trials: Counter[str] = Counter()
    for summary in summaries:
        twins = (CLEAN, [summary.twins_passed, summary.twins])
        for tier, (passed, n) in (twins, *summary.tiers.items()):
            passes[tier] += passed
            trials[tier] += n
    return {str(tier): (passes[tier], trials[tier]) for tier in (CLEAN, *Tier) if trials[tier]}


def headline(summaries: Sequence[RunSummary]) -> float | None:
    """Return the worst tier's score. An average would flatter an agent that always retries."""
    return min((passed / n for passed, n in pool_tiers(summaries).values()), default=None)
