"""Runs a gate's trials in rounds, and no more of them than its verdict needs."""

import bisect
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from chaos._gate.stopping_rule import StoppingRule
from chaos.engine.runner import Runner
from chaos.engine.trial_execution import TrialSpec
from chaos.report.trial_recorder import RunLog
from chaos.scoring.metric import Inconclusive
from chaos.scoring.result import Result
from chaos.scoring.trial import Trial


@dataclass
class GateTrials:
    runner: Runner
    metric: str
    with_twins: bool
    log: RunLog
    trials: list[Trial] = field(default_factory=list)
    twins: list[Trial] = field(default_factory=list)
    hits: int = 0
    misses: int = 0

    def run_until_decided(self, rule: StoppingRule, max_trials: int, min_share: float) -> None:
        """No verdict could cut a round short, so concurrency changes nothing but the time taken."""
        __tracebackhide__ = True
        too_many = bisect.bisect(
            range(max_trials + 1), False, key=lambda n: (max_trials - n) / max_trials < min_share
        )
        while True:
            done, unusable = len(self.trials), self._unusable()
            needed = rule.fewest_more(self.hits, self.misses)
            size = min(needed, too_many - unusable) if unusable else needed
            if size <= 0 or needed > max_trials - done or any(t._vacuous for t in self.trials):
                return
            self.run(range(done, done + size))

    def run(self, indexes: Sequence[int]) -> None:
        __tracebackhide__ = True
        runner, config = self.runner, self.runner.config
        ended: dict[int, tuple[Trial, Trial | None]] = {}

        def on_trial(spec: TrialSpec, trial: Trial, twin: Trial | None) -> None:
            ended[spec.index] = trial, twin
            self.log(trial, twin)

        self.log.expect(indexes)
        runner.stream([list(map(runner.numbered, indexes))], on_trial, twins=self.with_twins)
        runner.warn_of_abandoned()
        pairs = [ended[index] for index in indexes]
        trials = [trial for trial, _ in pairs]
        self.trials += trials
        self.twins += (twin for _, twin in pairs if twin is not None)
        # A trial that failed before any fault fired is a miss, whichever metric is gated.
        self.misses += sum(trial._failed_unfired for trial in trials)
        rest = [trial for trial in trials if not trial._failed_unfired]
        with suppress(Inconclusive):  # The metric leaves out all of them.
            rate = getattr(Result(rest, seed=config.seed, clean=not config.faults), self.metric)
            hits = round(rate * rate.n)
            self.hits, self.misses = self.hits + hits, self.misses + rate.n - hits

    def _unusable(self) -> int:
        """Return the largest count of unfired trials, failed twins, or undelivered nudges."""
        nudges = Counter(name for trial in self.trials for name in trial._trajectory.undelivered)
        unfired = sum(t.fired_at is None for t in self.trials) if self.runner.config.faults else 0
        return max(unfired, sum(not twin.ok for twin in self.twins), *nudges.values())
