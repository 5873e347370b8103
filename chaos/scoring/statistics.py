"""Two-sided 95% intervals and exact tests. SciPy is large, so only the tests use it."""

import bisect
import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

Interval = tuple[float, float]

_TAIL = 0.025
# Stakes and their shares of the capital. A large one suits few trials, and a small one many.
_BETS = [(math.expm1(8 / 2**k), 0.25 * 0.75**k) for k in range(16)]


@dataclass(frozen=True)
class Sampling:
    """How trials were drawn, which decides the intervals that are valid for them.

    Attributes:
        fixed: Whether they are one run, whose number of trials was set in advance.
        overlap: The most runs that share a seed, and so may depend on each other in any way.
    """

    fixed: bool = True
    overlap: int = 1

    @classmethod
    def pooled(cls, seeds: Iterable[int]) -> "Sampling":
        """Describe the runs with these seeds, taken together. Any of them may be a gate."""
        return cls(fixed=False, overlap=max(Counter(seeds).values(), default=1))


FIXED = Sampling()
SEQUENTIAL = Sampling(fixed=False)


def rate_interval(hits: int, n: int, sampling: Sampling) -> Interval:
    if sampling.fixed:
        return clopper_pearson(hits, n)
    low = _least_mean(((0, n - hits), (1, hits)), _TAIL, sampling.overlap)
    return low, 1 - _least_mean(((0, hits), (1, n - hits)), _TAIL, sampling.overlap)


@functools.lru_cache(maxsize=1024)
def clopper_pearson(hits: int, n: int) -> Interval:
    low = 0.0 if hits == 0 else _solve(lambda p: _beta_cdf(p, hits, n - hits + 1), _TAIL)
    high = 1.0 if hits == n else _solve(lambda p: _beta_cdf(p, hits + 1, n - hits), 1 - _TAIL)
    return low, high


def median_interval(values: Sequence[float], sampling: Sampling, floor: float) -> Interval:
    """Return a distribution-free interval for the median. With few values it is unbounded."""
    ordered, n = sorted(values), len(values)

    def too_few(below: int) -> bool:
        if sampling.fixed:
            return _beta_cdf(0.5, n - below, below + 1) <= _TAIL
        return _least_mean(((0, below), (1, n - below)), _TAIL, sampling.overlap) > 0.5

    rank = bisect.bisect_left(range(n), True, key=lambda below: not too_few(below))
    return (ordered[rank - 1], ordered[n - rank]) if rank else (floor, math.inf)


def mean_interval(
    values: Sequence[int], sampling: Sampling, most: int, tail: float = _TAIL
) -> Interval:
    """Return an interval for the mean of counts from 0 to `most`, whatever their distribution."""
    counts = sorted(Counter(values).items())
    shortfalls = tuple((1 - value / most, n) for value, n in counts)
    low = _least_mean(tuple(counts), tail, sampling.overlap)
    return low, most * (1 - _least_mean(shortfalls, tail, sampling.overlap))


def ratio_interval(pairs: Sequence[tuple[int, int]], sampling: Sampling, most: int) -> Interval:
    """Return an interval for the sum of parts over the sum of wholes, given each trial's pair."""
    parts = mean_interval([part for part, _ in pairs], sampling, most, _TAIL / 2)
    rests = mean_interval([whole - part for part, whole in pairs], sampling, most, _TAIL / 2)
    return parts[0] / (parts[0] + rests[1]), parts[1] / (parts[1] + rests[0])


@functools.lru_cache(maxsize=4096)
def _least_mean(counts: tuple[tuple[float, int], ...], tail: float, overlap: int) -> float:
    """Bound the mean of values that are never negative from below, given each and its count.

    A bet multiplies its capital by (1 + stake * value) / (1 + stake * mean) for each trial. At the
    true mean that is fair, so by Ville's inequality the capital ever reaches 1 / `tail` with a
    chance of at most `tail`, wherever the run stops. Unlike means only lower the capital, as the
    logarithm is concave. By Hölder's inequality, its root stays fair when runs overlap.
    """
    n = sum(times for _, times in counts)
    observed = sum(value * times for value, times in counts) / n if n else 0.0
    gains = [
        (stake, share, sum(times * math.log1p(stake * value) for value, times in counts))
        for stake, share in _BETS
    ]

    def is_plausible(mean: float) -> bool:
        logs = ((share, gain - n * math.log1p(stake * mean)) for stake, share, gain in gains)
        return sum(share * math.exp(min(log / overlap, 100)) for share, log in logs) < 1 / tail

    if is_plausible(0):
        return 0.0
    return observed * _solve(lambda part: is_plausible(part * observed), 0.5, halvings=30)


def _solve(rising: Callable[[float], float], target: float, halvings: int = 50) -> float:
    low, high = 0.0, 1.0
    for _ in range(halvings):
        middle = (low + high) / 2
        low, high = (middle, high) if rising(middle) < target else (low, middle)
    return (low + high) / 2


def _beta_cdf(x: float, a: float, b: float) -> float:
    """The regularised incomplete beta function, by its continued fraction (DLMF 8.17.22)."""
    if x > (a + 1) / (a + b + 2):
        return 1 - _beta_cdf(1 - x, b, a)
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    # Lentz's method: `up` and `down` are the ratios of successive numerators and denominators.
    fraction, up, down = 1.0, 1.0, math.inf
    for k in itertools.count(1):
        m, odd = divmod(k, 2)
        term = x * (-(a + m) * (a + b + m) if odd else m * (b - m)) / ((a + k - 1) * (a + k))
        up, down = 1 + term / up, 1 + term / down
        fraction *= up / down
        if abs(up / down - 1) < 1e-15:
            break
    return math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta) / (a * fraction)


def fisher(hits: int, n: int, other_hits: int, other_n: int) -> float:
    """The two-sided p-value of Fisher's exact test that two rates are equal."""
    total = hits + other_hits

    def ways(k: int) -> int:
        return math.comb(n, k) * math.comb(other_n, total - k)

    tables = [ways(k) for k in range(max(total - other_n, 0), min(total, n) + 1)]
    seen = ways(hits)
    return sum(each for each in tables if each <= seen) / sum(tables)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values for multiple comparisons, by Holm's method."""
    adjusted, floor = [0.0] * len(p_values), 0.0
    for rank, place in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = adjusted[place] = max(floor, min((len(p_values) - rank) * p_values[place], 1.0))
    return adjusted
