"""How one metric differs between a baseline's trials and today's."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from chaos.scoring.compared_metrics import LATENCY, ComparedMetric, Rows, Tolerances
from chaos.scoring.paired_test import PairedTest, signed_rank
from chaos.scoring.trial_summary import TrialSummary

TrialPair = tuple[TrialSummary, TrialSummary]
"""A trial of the baseline, and the one that it is compared with."""


def pair_trials(old: Rows, new: Rows) -> list[TrialPair]:
    """Pair trials by seed, and the rest in their order. Outcomes must play no part."""
    by_seed = {row.seed: row for row in old}
    pairs = [(by_seed.pop(row.seed), row) for row in new if row.seed in by_seed]
    paired = {row.seed for _, row in pairs}
    rest = (row for row in new if row.seed not in paired)
    return [*pairs, *zip(by_seed.values(), rest, strict=False)]


@dataclass(frozen=True)
class _Losses:
    old: float
    new: float
    mended: bool
    """Whether the trial is `ok` now and was not. What it takes to get there is no worsening."""
    trial: TrialSummary

    @property
    def difference(self) -> float:
        return 0.0 if self.old == self.new else round(self.new - self.old, 12)

    @property
    def worsening(self) -> float:
        return min(self.difference, 0.0) if self.mended else self.difference


@dataclass(frozen=True, eq=False)
class MetricEvidence:
    """One metric in one scenario, or in several together."""

    metric: ComparedMetric
    old: Rows
    new: Rows
    pairs: Sequence[TrialPair]
    tolerances: Tolerances

    @cached_property
    def rise(self) -> PairedTest:
        """The test that the loss has risen, so that the metric is worse."""
        return _test(each.worsening for each in self._losses)

    @cached_property
    def fall(self) -> PairedTest:
        return _test(-each.difference for each in self._losses)

    @property
    def is_worse(self) -> bool:
        """Whether it worsened by more than its tolerance, be it by chance or not."""
        return self._exceeds([each.worsening for each in self._losses], 1)

    @property
    def is_better(self) -> bool:
        return self._exceeds([-each.difference for each in self._losses], -1)

    @property
    def is_always_worse(self) -> bool:
        """Whether today's best trial is worse than the baseline's worst, by more than the
        tolerance and by more than the baseline's trials differ among themselves."""
        if not self._losses or not all(each.worsening > 0 for each in self._losses):
            return False
        old, new = self._sides
        return min(new) - max(old) > max(self._allowance, max(old) - min(old))

    @property
    def compared(self) -> int:
        return len(self._losses)

    @property
    def worst(self) -> TrialSummary:
        """Today's trial that worsened most."""
        return max(self._losses, key=lambda each: each.worsening).trial

    @cached_property
    def _losses(self) -> list[_Losses]:
        found = ((self.metric.loss(a), self.metric.loss(b), a, b) for a, b in self.pairs)
        return [
            _Losses(was, now, new.ok and not old.ok, new)
            for was, now, old, new in found
            if was is not None and now is not None
        ]

    @cached_property
    def _sides(self) -> list[list[float]]:
        losses = (map(self.metric.loss, rows) for rows in (self.old, self.new))
        return [[loss for loss in side if loss is not None] for side in losses]

    @cached_property
    def _allowance(self) -> float:
        return self.metric.allowance(self.tolerances, self._sides[0])

    def _exceeds(self, changes: Sequence[float], sign: int) -> bool:
        finite = [*filter(math.isfinite, changes)]
        if finite and statistics.fmean(finite) > self._allowance:
            return True
        if self.metric is not LATENCY or not changes:
            return False
        # A fault that goes undetected has no finite latency, so only the median shows it.
        old, new = map(statistics.median_high, self._sides)
        return sign * (new - old) > self._allowance


def _test(changes: Iterable[float]) -> PairedTest:
    """An undetected fault gets the least weight, or a few chance failures would hide a slowdown."""
    return signed_rank(math.copysign(1e-15, each) if math.isinf(each) else each for each in changes)
