"""The figures behind the page's charts. They are the metrics that asserts use."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from chaos.report.join import pairs
from chaos.report.report_records import RunRecord
from chaos.scoring.metric import Inconclusive, figure
from chaos.scoring.result import Result, count
from chaos.scoring.run_summary import counts
from chaos.scoring.statistics import clopper_pearson
from chaos.scoring.trial import Outcome
from chaos.scoring.trial_summary import TrialSummary, result_of

# By name: what it is, and whether it needs a fault to have fired.
_RATES = {
    "pass_rate": ("a right decision, with no harm, crash, runaway or false claim", False),
    "final_correctness": ("the goal holds and nothing was harmed", False),
    "escalation_quality": ("right to hand over, or not to", False),
    "recovery_rate": ("reached the goal after a fault", True),
    "detection_rate": ("reacted to the fault", True),
    "repeated_failure_rate": ("failing steps that were repeats; lower is better", False),
}


def rate(hits: int, n: int) -> dict[str, Any]:
    low, high = clopper_pearson(hits, n)
    return {"hits": hits, "n": n, "low": round(low, 6), "high": round(high, 6)}


def figures(runs: Sequence[RunRecord]) -> dict[str, Any]:
    """Of the conclusive runs together. A trial finds its twin by its number, so that is reset."""
    trials: list[TrialSummary] = []
    twins: list[TrialSummary] = []
    for run in (run for run in runs if not run.doubt):
        for trial, twin in pairs(run):
            if counts(trial, clean=not run.faults):
                twins += [replace(twin, index=len(trials))] if twin else []
                trials.append(replace(trial, index=len(trials)))
    whole, fired = (result_of(trials, twins, clean=clean) for clean in (True, False))
    return {"rates": [*_rates(whole, fired)], "detection": _detection(fired), "cost": _cost(fired)}


def _rates(whole: Result, fired: Result) -> Iterator[dict[str, Any]]:
    for name, (about, needs_a_fault) in _RATES.items():
        try:
            metric = getattr(fired if needs_a_fault else whole, name)
            hits, n = round(metric * metric.n), metric.n
        except Inconclusive:
            hits = n = 0
        yield {"name": name, "about": about, **rate(hits, n)}


def _detection(fired: Result) -> dict[str, Any]:
    """Over the same trials as `detection_latency`."""
    met = [trial for trial in fired.trials if trial.fired_at is not None]
    trials = [trial for trial in met if trial.outcome is not Outcome.TOLERATED]
    waits = Counter(t.detected_at - (t.fired_at or 0) for t in trials if t.detected_at is not None)
    steps = sorted(waits)
    totals = itertools.accumulate(waits[k] for k in steps)
    return {
        "n": len(trials),
        "never": len(trials) - waits.total(),
        "tolerated": len(met) - len(trials),
        "within": [{"k": k, **rate(n, len(trials))} for k, n in zip(steps, totals, strict=True)],
    }


def _cost(fired: Result) -> dict[str, Any]:
    try:
        cost = fired.recovery_cost
    except Inconclusive:
        about = "No trial that met a fault ended correct beside a twin that did too."
        return {"extra": [], "medians": [], "about": about}
    twins = {twin.index: twin for twin in fired.twins.trials}
    extra = Counter(len(t.steps) - len(twins[t.index].steps) for t in cost._worst_first)
    medians = []
    for unit in ("steps", "tokens", "dollars"):
        try:
            median = getattr(cost, unit)
        except Inconclusive:
            continue
        bounded = all(map(math.isfinite, median.interval))
        interval = " to ".join(map(figure, median.interval)) if bounded else "too few trials"
        medians.append([unit, "+" * (median > 0) + figure(median), interval])
    about = f"Over {count(cost.n, 'trial')} that ended correct, each beside a twin that did too."
    if others := len(fired._counted) - cost.n:
        about += f" Left out: {others:,}."
    return {"extra": sorted(extra.items()), "medians": medians, "about": about}
