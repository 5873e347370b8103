"""Builds the data for the page's charts, from the same metrics that asserts use."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from chaos.report.join import pairs
from chaos.report.report_records import RunRecord
from chaos.scoring.metric import Inconclusive, figure
from chaos.scoring.result import count
from chaos.scoring.run_metrics import RunMetrics, pooled
from chaos.scoring.statistics import FIXED, Interval, Sampling, rate_interval
from chaos.scoring.trial import Outcome
from chaos.scoring.trial_summary import is_counted

# By name: what it is, and whether it needs a fault to have fired.
_RATES = {
    "pass_rate": ("a right decision, with no harm, crash, runaway or false claim", False),
    "final_correctness": ("the goal holds and nothing was harmed", False),
    "escalation_quality": ("right to hand over, or not to", False),
    "recovery_rate": ("reached the goal after a fault", True),
    "detection_rate": ("reacted to the fault", True),
    "repeated_failure_rate": ("failing steps that were repeats; lower is better", False),
}


def rate(hits: int, n: int, sampling: Sampling = FIXED) -> dict[str, Any]:
    return _rate(hits, n, rate_interval(hits, n, sampling))


def _rate(hits: int, n: int, interval: Interval) -> dict[str, Any]:
    low, high = interval
    return {"hits": hits, "n": n, "low": round(low, 6), "high": round(high, 6)}


def figures(runs: Sequence[RunRecord]) -> dict[str, Any]:
    """Return the chart data for all the conclusive runs together."""
    runs = [run for run in runs if not run.doubt]
    whole, fired = _pool(runs, clean=True), _pool([run for run in runs if run.faults], clean=False)
    return {"rates": [*_rates(whole, fired)], "detection": _detection(fired), "cost": _cost(fired)}


def _pool(runs: Sequence[RunRecord], *, clean: bool) -> RunMetrics:
    counted = (p for run in runs for p in pairs(run) if is_counted(p[0], clean=not run.faults))
    sampling = runs[0].sampling if len(runs) == 1 else Sampling.pooled(run.seed for run in runs)
    return pooled(counted, clean=clean, sampling=sampling)


def _rates(whole: RunMetrics, fired: RunMetrics) -> Iterator[dict[str, Any]]:
    for name, (about, needs_a_fault) in _RATES.items():
        try:
            metric = getattr(fired if needs_a_fault else whole, name)
            shown = _rate(round(metric * metric.n), metric.n, metric.interval)
        except Inconclusive:
            shown = rate(0, 0)
        yield {"name": name, "about": about, **shown}


def _detection(fired: RunMetrics) -> dict[str, Any]:
    """Return the detection curve, over the same trials as `detection_latency`."""
    met = [trial for trial in fired._summaries if trial.fired_at is not None]
    trials = [trial for trial in met if trial.outcome is not Outcome.TOLERATED]
    waits = Counter(t.detected_at - (t.fired_at or 0) for t in trials if t.detected_at is not None)
    steps = sorted(waits)
    totals = itertools.accumulate(waits[k] for k in steps)
    return {
        "n": len(trials),
        "never": len(trials) - waits.total(),
        "tolerated": len(met) - len(trials),
        "within": [
            {"k": k, **rate(n, len(trials), fired._sampling)}
            for k, n in zip(steps, totals, strict=True)
        ],
    }


def _cost(fired: RunMetrics) -> dict[str, Any]:
    try:
        cost = fired.recovery_cost
    except Inconclusive:
        about = "No trial that met a fault ended correct beside a twin that did too."
        return {"extra": [], "medians": [], "about": about}
    twins = {twin.index: twin for twin in fired._twin_summaries}
    extra = Counter(t.steps - twins[t.index].steps for t in cost._worst_first)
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
    if others := len(fired._sample) - cost.n:
        about += f" Left out: {others:,}."
    return {"extra": sorted(extra.items()), "medians": medians, "about": about}
