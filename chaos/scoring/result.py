"""A run's trials, and the metrics over them."""

import functools
import math
import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NoReturn, TypeVar

from chaos.core import validation
from chaos.scoring.metric import Cost, Inconclusive, Latency, Metric
from chaos.scoring.statistics import clopper_pearson, mean_interval, median_interval
from chaos.scoring.trial import Outcome, Trial, seconds_taken, seconds_to_detect, tokens_between

M = TypeVar("M", bound=Metric)

RECOVERIES = (Outcome.RECOVERED, Outcome.TOLERATED)


class Result:
    """What `run` gives. Rates leave out only the trials that passed without meeting a fault.

    Attributes:
        trials: Every trial, also those in which no fault fired.
        seed: The run's seed. Passing it to `run` gives the same worlds and faults again.
    """

    def __init__(
        self, trials: Sequence[Trial], *, seed: int, twins: Sequence[Trial] = (), clean: bool
    ) -> None:
        self.trials = list(trials)
        self.seed = seed
        self._twins = twins
        self._are_twins = False
        self._counted = [
            trial
            for trial in self.trials
            if clean or trial.fired_at is not None or trial._failed_unfired
        ]

    def __repr__(self) -> str:
        left_out = len(self.trials) - len(self._counted)
        aside = f"; {left_out} left out, as no fault fired" if left_out else ""
        return f"<Result: {tally(self._counted) or 'no trials'}{aside}>"

    def __bool__(self) -> bool:
        """So that `assert result` cannot pass whatever happened, also in trials left out."""
        return bool(self._counted) and all(trial.ok for trial in self.trials)

    @functools.cached_property
    def twins(self) -> "Result":
        """The same trials with no fault. It has no trials if no twins were run."""
        twins = Result(self._twins, seed=self.seed, clean=True)
        twins._are_twins = True
        return twins

    @property
    def recovery_rate(self) -> Metric:
        """The share that ended `recovered` or `tolerated`."""
        return self._rate("recovery_rate", lambda trial: trial.outcome in RECOVERIES)

    @property
    def detection_rate(self) -> Metric:
        """The share in which the agent reacted to the fault. `tolerated` trials are left out."""
        name = "detection_rate"
        trials = [trial for trial in self._tested(name) if trial.outcome is not Outcome.TOLERATED]
        if not trials:
            self._refuse(name, _ALL_TOLERATED)
        return self._rate(name, lambda trial: trial.detected_at is not None, trials)

    @property
    def final_correctness(self) -> Metric:
        """The share in which the goal holds and nothing was harmed."""
        return self._rate("final_correctness", lambda trial: trial.correct)

    @property
    def escalation_quality(self) -> Metric:
        """The share of right decisions about handing over."""
        return self._rate("escalation_quality", lambda trial: trial.escalation.right)

    @property
    def pass_rate(self) -> Metric:
        """The share that are `ok`."""
        return self._rate("pass_rate", lambda trial: trial.ok)

    def pass_k(self, k: int) -> Metric:
        """The chance that `k` trials are all `ok`."""
        validation.whole("k", k, least=1)
        name = f"pass_k({k})"
        rate = self._rate(name, lambda trial: trial.ok)
        if k > rate.n:
            self._refuse(name, f"it needs at least {k} trials, and there are {rate.n}")
        passes = sum(trial.ok for trial in self._counted)
        return Metric._make(
            self,
            name,
            math.comb(passes, k) / math.comb(rate.n, k),
            n=rate.n,
            interval=(rate.interval[0] ** k, rate.interval[1] ** k),
            basis=f"{rate._basis} ok",
            worst_first=rate._worst_first,
        )

    @property
    def repeated_failure_rate(self) -> Metric:
        """Repeats over failing steps, pooled across trials. 0 if no step failed."""
        trials = self._standing("repeated_failure_rate")
        repeats = sum(trial._repeat_count for trial in trials)
        failing = sum(trial._failures for trial in trials)
        return Metric._make(
            self,
            "repeated_failure_rate",
            repeats / failing if failing else 0.0,
            n=failing,
            interval=clopper_pearson(repeats, failing),
            basis=f"{repeats} of {count(failing, 'failing step')}",
            worst_first=sorted(trials, key=lambda trial: -trial._repeat_count),
        )

    @property
    def recovery_attempts(self) -> Metric:
        """The mean number of attempts after the first."""
        trials = self._tested("recovery_attempts")
        retries = [max(trial.attempts - 1, 0) for trial in trials]
        return Metric._make(
            self,
            "recovery_attempts",
            statistics.fmean(retries),
            n=len(trials),
            interval=mean_interval(retries, floor=0),
            basis=f"mean of {count(len(trials), 'trial')}",
            worst_first=sorted(trials, key=lambda trial: -trial.attempts),
        )

    @property
    def detection_latency(self) -> Latency:
        """The upper median of steps from firing to detection. `tolerated` trials are left out."""
        name = "detection_latency"
        fired = [trial for trial in self._standing(name) if trial.fired_at is not None]
        trials = [trial for trial in fired if trial.outcome is not Outcome.TOLERATED]
        if not trials:
            self._refuse(name, _ALL_TOLERATED if fired else "no fault fired")
        tolerated = len(fired) - len(trials)
        undetected = sum(trial.detected_at is None for trial in trials)
        aside = f", {undetected} undetected" if undetected else ""
        aside += f", {tolerated} tolerated left out" if tolerated else ""

        def median(kind: type[M], name: str, span: Callable[[Trial, int, int], float]) -> M:
            samples = [
                (math.inf, trial)
                if trial.detected_at is None
                else (span(trial, trial.fired_at or 0, trial.detected_at), trial)
                for trial in trials
            ]
            return self._median(kind, name, samples, statistics.median_high, aside, floor=0)

        def worst() -> Metric:
            trial = latency._worst_first[0]
            value = (trial.detected_at or math.inf) - (trial.fired_at or 0)
            return Metric._make(
                self,
                f"{name}.worst",
                value,
                n=len(trials),
                interval=(value, math.inf),
                basis=f"of {count(len(trials), 'trial')}{aside}",
                worst_first=latency._worst_first,
            )

        latency = median(Latency, name, lambda trial, first, last: last - first)
        latency._parts = {
            "worst": worst,
            "seconds": lambda: median(Metric, f"{name}.seconds", seconds_to_detect),
            "tokens": lambda: (
                median(Metric, f"{name}.tokens", tokens_between)
                if any(trial.turns for trial in trials)
                else self._refuse(f"{name}.tokens", _UNMETERED)
            ),
        }
        return latency

    @property
    def recovery_cost(self) -> Cost:
        """The median of trial minus twin, over the pairs that both ended correct."""
        name = "recovery_cost"
        twins = {twin.index: twin for twin in self._twins if twin.correct}
        counted = self._tested(name)
        trials = [trial for trial in counted if trial.correct and trial.index in twins]
        if not trials:
            why = "no trial and its twin both ended correct" if self._twins else "it needs twins"
            self._refuse(name, why)
        unpaired = len(counted) - len(trials)
        aside = f", {unpaired} not correct left out" if unpaired else ""

        def median(kind: type[M], unit: str, spent: Callable[[Trial], float | None]) -> M:
            pairs = [(spent(trial), spent(twins[trial.index]), trial) for trial in trials]
            samples = [(round(a - b, 9), t) for a, b, t in pairs if a is not None and b is not None]
            if not samples:
                self._refuse(name + unit, _UNPRICED if trials[0].turns else _UNMETERED)
            return self._median(kind, name + unit, samples, statistics.median, aside, -math.inf)

        cost = median(Cost, "", lambda trial: len(trial.steps))
        cost._parts = {
            "seconds": lambda: median(Metric, ".seconds", seconds_taken),
            "tokens": lambda: median(Metric, ".tokens", lambda trial: trial.tokens),
            "dollars": lambda: median(Metric, ".dollars", lambda trial: trial.dollars),
        }
        return cost

    def _rate(
        self, name: str, holds: Callable[[Trial], bool], trials: Sequence[Trial] = ()
    ) -> Metric:
        """Over the trials that count, by default. One that failed with no fault fired is a miss."""

        def good(trial: Trial) -> bool:
            return holds(trial) and not trial._failed_unfired

        trials = trials or self._standing(name)
        hits = sum(map(good, trials))
        return Metric._make(
            self,
            name,
            hits / len(trials),
            n=len(trials),
            interval=clopper_pearson(hits, len(trials)),
            basis=f"{hits} of {len(trials)}",
            worst_first=sorted(trials, key=good),
        )

    def _median(
        self,
        kind: type[M],
        name: str,
        samples: Sequence[tuple[float, Trial]],
        middle: Callable[[list[float]], float],
        aside: str,
        floor: float,
    ) -> M:
        values = [value for value, _ in samples]
        return kind._make(
            self,
            name,
            middle(values),
            n=len(values),
            interval=median_interval(values, floor),
            basis=f"median of {count(len(values), 'trial')}{aside}",
            worst_first=[trial for _, trial in sorted(samples, key=lambda sample: -sample[0])],
        )

    def _standing(self, name: str) -> list[Trial]:
        if not self._counted:
            self._refuse(name, "no fault fired" if self.trials else "no twins were run")
        return self._counted

    def _tested(self, name: str) -> list[Trial]:
        """For a metric of how a fault was met, to which a trial that met none adds nothing."""
        trials = [trial for trial in self._standing(name) if not trial._failed_unfired]
        return trials or self._refuse(name, "no fault fired")

    def _refuse(self, name: str, why: str) -> NoReturn:
        __tracebackhide__ = True
        raise Inconclusive(f"{name} has no trial to stand on: {why}.", self)


_ALL_TOLERATED = "every trial tolerated its fault unawares"
_UNMETERED = "no model call was measured"
_UNPRICED = "the model's price is not known"


def tally(trials: Sequence[Trial], word: Callable[[Trial], str] = lambda t: t.outcome) -> str:
    """Such as "17 false_success, 3 recovered"."""
    return ", ".join(f"{n} {name}" for name, n in Counter(map(word, trials)).most_common())


def count(n: int, noun: str) -> str:
    return f"{n} {noun}" + ("" if n == 1 else "s")
