"""The metrics that are compared with a baseline, and how far each may worsen."""

import math
import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from chaos.core import validation
from chaos.scoring.metric import figure
from chaos.scoring.run_metrics import RECOVERIES, steps_to_detect
from chaos.scoring.trial import Outcome
from chaos.scoring.trial_summary import TrialSummary

Rows = Sequence[TrialSummary]
Tolerances = Mapping[str, float]

TOLERANCES: Tolerances = {
    "pass_rate": 0.05,
    "recovery_rate": 0.05,
    "detection_latency": 1,
    "repeated_failure_rate": 0.05,
    "escalation_quality": 0.05,
    "cost": 0.25,
}
"""Latency is in steps, and cost is a share of the baseline's. The rest are shares of trials."""


@dataclass(frozen=True)
class ComparedMetric:
    name: str
    loss: Callable[[TrialSummary], float | None]
    """How bad a trial is, or None if the metric says nothing of it."""
    show: Callable[[Rows], str]
    """Formats the metric of trials that all have a loss."""
    unit: str = ""
    """What a cost is counted in."""
    slack: float = 0
    """A worsening of this much is always tolerated."""

    def measured(self, rows: Rows) -> list[TrialSummary]:
        return [row for row in rows if self.loss(row) is not None]

    def allowance(self, tolerances: Tolerances, old: Sequence[float]) -> float:
        """Return the tolerance in the units of `loss`, given the baseline's losses."""
        tolerance = tolerances[self.name]
        if self.unit and math.isfinite(tolerance):
            tolerance *= statistics.fmean(old)
        return max(tolerance, self.slack) + 1e-9


def _rate(name: str, holds: Callable[[TrialSummary], bool]) -> ComparedMetric:
    def loss(row: TrialSummary) -> float:
        return float(row.failed_unfired or not holds(row))

    return ComparedMetric(
        name, loss, lambda rows: f"{sum(not loss(row) for row in rows)} of {len(rows)}"
    )


def _latency(row: TrialSummary) -> float | None:
    unmeasured = row.fired_at is None or row.outcome is Outcome.TOLERATED
    return None if unmeasured else steps_to_detect(row)


def _show_latency(rows: Rows) -> str:
    steps = [*map(steps_to_detect, rows)]
    if math.isinf(median := statistics.median_high(steps)):
        return "never"
    mean = statistics.fmean(filter(math.isfinite, steps))
    return _steps(median) + f" (mean {figure(mean)})" * (mean != median)


def _show_repeats(rows: Rows) -> str:
    return f"{sum(row.repeats for row in rows)} of {sum(row.failing for row in rows)}"


def _steps(steps: float) -> str:
    return f"{figure(steps)} step{'s' * (steps != 1)}"


def _dollars(dollars: float) -> str:
    places = max(2, 1 - math.floor(math.log10(dollars))) if dollars > 0 else 2
    return f"${dollars:,.{places}f}"


def _cost(
    unit: str, spent: Callable[[TrialSummary], float], show: Callable[[float], str], slack: int = 0
) -> ComparedMetric:
    def per_trial(rows: Rows) -> str:
        return f"{show(statistics.fmean(map(spent, rows)))} a trial"

    return ComparedMetric("cost", spent, per_trial, unit, slack)


PASS_RATE = _rate("pass_rate", lambda row: row.ok)
RECOVERY = _rate("recovery_rate", lambda row: row.outcome in RECOVERIES)
LATENCY = ComparedMetric("detection_latency", _latency, _show_latency)
REPEATS = ComparedMetric(
    "repeated_failure_rate", lambda row: row.repeats / (row.failing or 1), _show_repeats
)
ESCALATION = _rate("escalation_quality", lambda row: row.escalation.right)
DOLLARS = _cost("dollars", lambda row: row.dollars or 0, _dollars)
TOKENS = _cost("tokens", lambda row: row.tokens or 0, lambda tokens: f"{tokens:,.0f} tokens")
# A task of three steps would otherwise fail for one more read.
STEPS = _cost("steps", lambda row: row.steps, _steps, slack=2)
METRICS = (PASS_RATE, RECOVERY, LATENCY, REPEATS, ESCALATION, DOLLARS, TOKENS, STEPS)


def metrics_of(old: Rows, new: Rows) -> list[ComparedMetric]:
    """Return the metrics that both sides have. Cost is in the best unit that both know."""
    faulted = any(row.fired_at is not None for row in (*old, *new))
    cost = STEPS
    if is_metered(old) and is_metered(new):
        cost = DOLLARS if _is_priced(old) and _is_priced(new) else TOKENS
    found = [PASS_RATE, *[RECOVERY] * faulted, LATENCY, REPEATS, ESCALATION, cost]
    return [metric for metric in found if metric.measured(old) and metric.measured(new)]


def is_metered(rows: Rows) -> bool:
    return any(row.tokens for row in rows)


def _is_priced(rows: Rows) -> bool:
    return all(row.dollars is not None for row in rows if row.tokens)


def parse_tolerances(*texts: str) -> Tolerances:
    """Read texts such as "cost=50%, detection_latency=2". A later one overrides an earlier."""
    tolerances = dict(TOLERANCES)
    for item in re.findall(r"[^\s,]+", re.sub(r"\s*=\s*", "=", " ".join(texts))):
        name, _, value = item.partition("=")
        if name not in TOLERANCES:
            raise ValueError(
                f"No metric is called {name!r}. Give NAME=AMOUNT, as in cost=50%. "
                + validation.nearest(name, TOLERANCES)
            )
        tolerances[name] = _parse_tolerance(name, value)
    return tolerances


def _parse_tolerance(name: str, value: str) -> float:
    if value == "off":
        return math.inf
    in_steps = name == LATENCY.name
    if found := re.fullmatch(r"(\d+\.?\d*|\.\d+)(%?)", value):
        amount = float(found[1]) / (100 if found[2] else 1)
        # cost=5 could as well mean dollars or per cent.
        if not found[2] if in_steps else amount <= 1 or (name == "cost" and found[2]):
            return amount
    wanted = "a number of steps, such as 2" if in_steps else "a share, such as 0.1 or 10%"
    raise ValueError(f"The tolerance of {name} must be {wanted}, or off. It is {value!r}.")
