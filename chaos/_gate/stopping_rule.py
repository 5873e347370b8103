"""The sequential test that decides when a gate stops, and its exact error rates.

It is Wald's sequential probability ratio test, truncated: at the last trial, the number of misses
decides. It stops early once further trials could not change that decision. The error rates are
summed over every sequence of outcomes, and not estimated.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist

MOST_FALSE_ALARMS = 0.05
LEAST_POWER = 0.9

_BOUND = math.log(20) - 1e-9  # So that rounding cannot decide a ratio of exactly 20.
_NEGLIGIBLE = 1e-12
_SEARCHED = 3000


@dataclass(frozen=True)
class _Ratio:
    good: float
    bad: float

    def verdict(self, hits: int, misses: int) -> bool | None:
        """Return True to pass, False to fail, and None to go on."""
        if misses and self.good == 1:
            return False
        if hits and self.bad == 0:
            return True
        evidence = hits * math.log(self.good / self.bad) if hits else 0.0
        evidence += misses * math.log((1 - self.good) / (1 - self.bad)) if misses else 0.0
        return evidence > 0 if abs(evidence) >= _BOUND else None


@dataclass(frozen=True)
class StoppingRule(_Ratio):
    trials: int
    """The rule always has a verdict after this many trials."""
    fatal: int
    """This many misses fail the gate, whenever they come."""

    def verdict(self, hits: int, misses: int) -> bool | None:
        if misses >= self.fatal:
            return False
        return True if hits > self.trials - self.fatal else super().verdict(hits, misses)

    def fewest_more(self, hits: int, misses: int) -> int:
        """Return how many more trials are needed, whatever their outcomes."""
        return next(
            more
            for more in itertools.count()
            if self.verdict(hits + more, misses) is not None
            or self.verdict(hits, misses + more) is not None
        )

    def at(self, rate: float) -> tuple[float, float]:
        """Return the chance of failing, and the mean number of trials, at this true rate."""
        steps = list(itertools.islice(_walk(self, rate), self.trials))
        return steps[-1][0], 1 + sum(sum(undecided.values()) for _, undecided in steps)


@functools.lru_cache(maxsize=64)
def design(good: float, bad: float, max_trials: int) -> StoppingRule:
    """Return the rule with the most trials that keeps both error rates."""
    estimate = _estimate(good, bad)
    if estimate > max(_SEARCHED, 2 * max_trials):
        needed = f"about {estimate}"
    else:
        best = None
        for rule in _rules(good, bad):
            if rule.trials > max_trials:
                break
            best = rule
        if best is not None:
            return best
        needed = f"max_trials={rule.trials}"
    raise ValueError(
        f"max_trials={max_trials} cannot separate good={good:g} from bad={bad:g} with at most "
        f"{MOST_FALSE_ALARMS:.0%} false alarms and at least {LEAST_POWER:.0%} power. That takes "
        f"{needed}. Allow more trials, or move good and bad further apart."
    )


def _rules(good: float, bad: float) -> Iterator[StoppingRule]:
    """Yield the strictest rule within both error rates, for each number of trials that has one."""
    ratio = _Ratio(good, bad)
    walks = zip(_walk(ratio, good), _walk(ratio, bad), strict=True)
    for trials, ((alarms, of_good), (power, of_bad)) in enumerate(walks, 1):
        rest = sum(of_good.values()) + sum(of_bad.values())
        fatal = 1 + (max(of_good) if of_good else _most_spared(ratio, trials))
        while fatal - 1 in of_good and alarms + of_good[fatal - 1] <= MOST_FALSE_ALARMS:
            fatal -= 1
            alarms, power = alarms + of_good[fatal], power + of_bad[fatal]
        if power >= LEAST_POWER:
            yield StoppingRule(good, bad, trials, fatal)
        if rest < _NEGLIGIBLE:
            return


def _most_spared(ratio: _Ratio, trials: int) -> int:
    return max(k for k in range(trials + 1) if ratio.verdict(trials - k, k) is not False)


def _walk(rule: _Ratio, rate: float) -> Iterator[tuple[float, dict[int, float]]]:
    """Yield, trial by trial, the chance of having failed and of going on with each miss count."""
    failed, undecided = 0.0, {0: 1.0}
    for trials in itertools.count(1):
        before, undecided = undecided, {}
        for misses in sorted({*before, *(each + 1 for each in before)}):
            chance = before.get(misses, 0) * rate + before.get(misses - 1, 0) * (1 - rate)
            verdict = rule.verdict(trials - misses, misses)
            if verdict is None:
                undecided[misses] = chance
            elif not verdict:
                failed += chance
        yield failed, undecided


def _estimate(good: float, bad: float) -> int:
    """Estimate the trials needed by the normal approximation, where an exact search is slow."""
    z = NormalDist().inv_cdf
    spread = z(1 - MOST_FALSE_ALARMS) * math.sqrt(good * (1 - good))
    spread += z(LEAST_POWER) * math.sqrt(bad * (1 - bad))
    return math.ceil((spread / (good - bad)) ** 2)
