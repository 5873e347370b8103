"""The metrics of a run, computed from the summaries of its trials."""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NoReturn, TypeVar

from chaos.core import validation
from chaos.core.scenario import Budget
from chaos.scoring.metric import Cost, Inconclusive, Latency, Metric
from chaos.scoring.statistics import (
    FIXED,
    Sampling,
    mean_interval,
    median_interval,
    rate_interval,
    ratio_interval,
)
from chaos.scoring.trial import Outcome
from chaos.scoring.trial_summary import TrialSummary, is_counted

M = TypeVar("M", bound=Metric)
Pair = tuple[TrialSummary, TrialSummary | None]
"""A trial and its twin."""

RECOVERIES = (Outcome.RECOVERED, Outcome.TOLERATED)


class RunMetrics:
    """Defines every metric, for live runs and for reports alike.

    With `clean`, trials count even if no fault fired in them.
    """

    def __init__(
        self,
        trials: Sequence[TrialSummary],
        twins: Sequence[TrialSummary],
        *,
        clean: bool,
        sampling: Sampling = FIXED,
    ) -> None:
        self._summaries, self._twin_summaries, self._clean = trials, twins, clean
        self._sampling = sampling

    @cached_property
    def _sample(self) -> list[TrialSummary]:
        return [trial for trial in self._summaries if is_counted(trial, clean=self._clean)]

    @property
    def recovery_rate(self) -> Metric:
        """The share that ended `recovered` or `tolerated`."""
        return self._rate("recovery_rate", lambda trial: trial.outcome in RECOVERIES)

    @property
    def detection_rate(self) -> Metric:
        """The share in which the agent reacted to the fault. `tolerated` trials are left out."""
        name = "detection_rate"
        trials = [
            trial for trial in self._require_faulted(name) if trial.outcome is not Outcome.TOLERATED
        ]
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
        passes = sum(trial.ok for trial in self._sample)
        return Metric._make(
            self,
            name,
            math.comb(passes, k) / math.comb(rate.n, k),
            n=rate.n,
            interval=lambda: (rate.interval[0] ** k, rate.interval[1] ** k),
            basis=f"{rate._basis} ok",
            worst_first=rate._worst_first,
        )

    @property
    def repeated_failure_rate(self) -> Metric:
        """Repeats over failing steps, pooled across trials. 0 if no step failed."""
        trials = self._require_sample("repeated_failure_rate")
        repeats = sum(trial.repeats for trial in trials)
        failing = sum(trial.failing for trial in trials)
        pairs = [(trial.repeats, trial.failing) for trial in trials]
        return Metric._make(
            self,
            "repeated_failure_rate",
            repeats / failing if failing else 0.0,
            n=failing,
            interval=lambda: ratio_interval(pairs, self._sampling, _most(n for _, n in pairs)),
            basis=f"{repeats} of {count(failing, 'failing step')}",
            worst_first=sorted(trials, key=lambda trial: -trial.repeats),
        )

    @property
    def recovery_attempts(self) -> Metric:
        """The mean number of attempts after the first."""
        trials = self._require_faulted("recovery_attempts")
        retries = [max(trial.attempts - 1, 0) for trial in trials]
        return Metric._make(
            self,
            "recovery_attempts",
            statistics.fmean(retries),
            n=len(trials),
            interval=lambda: mean_interval(retries, self._sampling, _most(retries)),
            basis=f"mean of {count(len(trials), 'trial')}",
            worst_first=sorted(trials, key=lambda trial: -trial.attempts),
        )

    @property
    def detection_latency(self) -> Latency:
        """The upper median of steps from firing to detection. `tolerated` trials are left out."""
        name = "detection_latency"
        fired = [trial for trial in self._require_sample(name) if trial.fired_at is not None]
        trials = [trial for trial in fired if trial.outcome is not Outcome.TOLERATED]
        if not trials:
            self._refuse(name, _ALL_TOLERATED if fired else "no fault fired")
        tolerated = len(fired) - len(trials)
        undetected = sum(trial.detected_at is None for trial in trials)
        aside = f", {undetected} undetected" if undetected else ""
        aside += f", {tolerated} tolerated left out" if tolerated else ""

        def median(kind: type[M], name: str, span: Callable[[TrialSummary], float]) -> M:
            samples = [
                (math.inf, trial) if trial.detected_at is None else (span(trial), trial)
                for trial in trials
            ]
            return self._median(kind, name, samples, statistics.median_high, aside, floor=0)

        def worst() -> Metric:
            trial = latency._worst_first[0]
            value = steps_to_detect(trial)
            return Metric._make(
                self,
                f"{name}.worst",
                value,
                n=len(trials),
                interval=lambda: (value, math.inf),
                basis=f"of {count(len(trials), 'trial')}{aside}",
                worst_first=latency._worst_first,
            )

        latency = median(Latency, name, steps_to_detect)
        latency._parts = {
            "worst": worst,
            "seconds": lambda: median(
                Metric, f"{name}.seconds", lambda trial: self._timed(trial).seconds_to_detect or 0
            ),
            "tokens": lambda: (
                median(
                    Metric, f"{name}.tokens", lambda trial: self._timed(trial).tokens_to_detect or 0
                )
                if any(trial.usage for trial in trials)
                else self._refuse(f"{name}.tokens", _UNMETERED)
            ),
        }
        return latency

    @property
    def recovery_cost(self) -> Cost:
        """The median of trial minus twin, over the pairs that both ended correct."""
        name = "recovery_cost"
        twins = {twin.index: twin for twin in self._twin_summaries if twin.correct}
        counted = self._require_faulted(name)
        trials = [trial for trial in counted if trial.correct and trial.index in twins]
        if not trials:
            why = (
                "no trial and its twin both ended correct"
                if self._twin_summaries
                else "it needs twins"
            )
            self._refuse(name, why)
        unpaired = len(counted) - len(trials)
        aside = f", {unpaired} not correct left out" if unpaired else ""

        def median(kind: type[M], unit: str, spent: Callable[[TrialSummary], float | None]) -> M:
            pairs = [(spent(trial), spent(twins[trial.index]), trial) for trial in trials]
            samples = [(round(a - b, 9), t) for a, b, t in pairs if a is not None and b is not None]
            if not samples:
                self._refuse(name + unit, _UNPRICED if trials[0].usage else _UNMETERED)
            return self._median(kind, name + unit, samples, statistics.median, aside, -math.inf)

        cost = median(Cost, "", lambda trial: trial.steps)
        cost._parts = {
            "seconds": lambda: median(Metric, ".seconds", lambda trial: self._timed(trial).seconds),
            "tokens": lambda: median(Metric, ".tokens", lambda trial: trial.tokens),
            "dollars": lambda: median(Metric, ".dollars", lambda trial: trial.dollars),
        }
        return cost

    def _rate(
        self, name: str, holds: Callable[[TrialSummary], bool], trials: Sequence[TrialSummary] = ()
    ) -> Metric:
        """Return the share of trials that satisfy `holds`. Failing before any fault is a miss."""

        def good(trial: TrialSummary) -> bool:
            return holds(trial) and not trial.failed_unfired

        trials = trials or self._require_sample(name)
        missed = [trial for trial in trials if not good(trial)]
        hits = len(trials) - len(missed)
        return Metric._make(
            self,
            name,
            hits / len(trials),
            n=len(trials),
            interval=lambda: rate_interval(hits, len(trials), self._sampling),
            basis=f"{hits} of {len(trials)}",
            worst_first=missed or trials,
        )

    def _median(
        self,
        kind: type[M],
        name: str,
        samples: Sequence[tuple[float, TrialSummary]],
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
            interval=lambda: median_interval(values, self._sampling, floor),
            basis=f"median of {count(len(values), 'trial')}{aside}",
            worst_first=[trial for _, trial in sorted(samples, key=lambda sample: -sample[0])],
        )

    def _require_sample(self, name: str) -> list[TrialSummary]:
        if not self._sample:
            self._refuse(name, "no fault fired" if self._summaries else "no twins were run")
        return self._sample

    def _require_faulted(self, name: str) -> list[TrialSummary]:
        """Return the counted trials, less those that failed before any fault fired."""
        trials = [trial for trial in self._require_sample(name) if not trial.failed_unfired]
        return trials or self._refuse(name, "no fault fired")

    def _refuse(self, name: str, why: str) -> NoReturn:
        __tracebackhide__ = True
        raise self._inconclusive(f"{name} cannot be computed: {why}.")

    def _timed(self, summary: TrialSummary) -> TrialSummary:
        """Return a summary with its timings filled in. Only a live run has them."""
        raise Inconclusive("report.json holds no timings. They are in the trials' files.")

    def _inconclusive(self, message: str) -> Inconclusive:
        return Inconclusive(message)


_ALL_TOLERATED = "every trial tolerated its fault without detecting it"
_UNMETERED = "no model call was measured"
_UNPRICED = "the model is scripted, or its price is not known"


def steps_to_detect(trial: TrialSummary) -> float:
    return (trial.detected_at or math.inf) - (trial.fired_at or 0)


def _most(counts: Iterable[int]) -> int:
    """Return the largest count that an interval allows for in a trial that was not drawn."""
    return max(Budget().steps, max(counts))


def pooled(pairs: Iterable[Pair], *, clean: bool, sampling: Sampling) -> RunMetrics:
    """Combine trials of several runs. They are renumbered, as a twin is found by its index."""
    numbered = [*enumerate(pairs)]
    trials = [replace(trial, index=index) for index, (trial, _) in numbered]
    twins = [replace(twin, index=index) for index, (_, twin) in numbered if twin]
    return RunMetrics(trials, twins, clean=clean, sampling=sampling)


def count(n: int, noun: str) -> str:
    return f"{n} {noun}" + ("" if n == 1 else "s")
