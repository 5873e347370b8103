"""Playing a gate's trials, and no more of them than its verdict needs."""

import bisect
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from chaos._gate.stopping_rule import StoppingRule
from chaos.core.fault import Fault
from chaos.core.seeding import derive
from chaos.core.trajectory import Trajectory
from chaos.engine.play import Past, Play
from chaos.engine.rig import Order, Rig
from chaos.report.recorder import RunLog
from chaos.scoring.metric import Inconclusive
from chaos.scoring.result import Result
from chaos.scoring.trial import Trial, score


@dataclass
class GateTrials:
    """Trials by their number, named and seeded as those of `run`, so that recordings serve both."""

    rig: Rig
    faults: Sequence[Fault]
    changes: Mapping[str, Any]
    seed: int
    metric: str
    with_twins: bool
    log: RunLog
    trials: list[Trial] = field(default_factory=list)
    twins: list[Trial] = field(default_factory=list)
    hits: int = 0
    misses: int = 0
    _played: dict[tuple[int, bool], Trajectory] = field(default_factory=dict)

    def play_to_a_verdict(self, rule: StoppingRule, max_trials: int, min_share: float) -> None:
        """In rounds that no verdict could cut short, so concurrency changes nothing but time."""
        __tracebackhide__ = True
        hopeless = bisect.bisect(
            range(max_trials + 1), False, key=lambda n: (max_trials - n) / max_trials < min_share
        )
        while True:
            done, lost = len(self.trials), self._lost()
            sure = rule.fewest_more(self.hits, self.misses)
            size = min(sure, hopeless - lost) if lost else sure
            if size <= 0 or sure > max_trials - done or any(t._vacuous for t in self.trials):
                return
            self.play(range(done, done + size))

    def play(self, indexes: Sequence[int]) -> None:
        __tracebackhide__ = True
        alike = Order("", 0, self.faults, changes=self.changes, never_a_twin=True)
        orders = [
            replace(alike, name=f"trial {i}", seed=derive(self.seed, i), index=i) for i in indexes
        ]
        self.log.expect(indexes)
        if not self.with_twins:
            trials = [each.trial for each in self.rig.play(orders, self._ended)]
        else:
            clean = [
                replace(order, name=f"twin {order.index}", faults=(), never_a_twin=False)
                for order in orders
            ]
            if self.rig.twin_first:
                twins = self.rig.play(clean, self._ended)
                pasts = (Past(twin.trial._trajectory, twin.exchanges) for twin in twins)
                played = self.rig.play(
                    [replace(order, past=past) for order, past in zip(orders, pasts, strict=True)],
                    self._ended,
                )
            else:
                both = self.rig.play([*clean, *orders], self._ended)
                twins, played = both[: len(clean)], both[len(clean) :]
            self.twins += (twin.trial for twin in twins)
            trials = [
                score(each.trial._trajectory, twin.trial._trajectory)
                for each, twin in zip(played, twins, strict=True)
            ]
        self.trials += trials
        # A trial that failed before any fault fired is a miss, whichever metric is gated.
        self.misses += sum(trial._failed_unfired for trial in trials)
        rest = [trial for trial in trials if not trial._failed_unfired]
        with suppress(Inconclusive):  # The metric leaves out all of them.
            rate = getattr(Result(rest, seed=self.seed, clean=not self.faults), self.metric)
            hits = round(rate * rate.n)
            self.hits, self.misses = self.hits + hits, self.misses + rate.n - hits

    def _ended(self, play: Play, trajectory: Trajectory) -> None:
        self._played[play.index, play.faulted] = trajectory
        trial, twin = (self._played.get((play.index, faulted)) for faulted in (True, False))
        if trial and (twin or not self.with_twins):
            self.log(score(trial, twin), score(twin) if twin else None)

    def _lost(self) -> int:
        """The largest count among those that `min_share` limits."""
        nudges = Counter(name for trial in self.trials for name in trial._trajectory.undelivered)
        unfired = sum(trial.fired_at is None for trial in self.trials) if self.faults else 0
        return max(unfired, sum(not twin.ok for twin in self.twins), *nudges.values())
