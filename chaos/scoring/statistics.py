"""Two-sided 95% intervals. SciPy would be most of the install, so it only checks these in tests."""

import bisect
import functools
import math
import statistics
from collections.abc import Callable, Sequence

Interval = tuple[float, float]

_TAIL = 0.025


@functools.lru_cache(maxsize=1024)
def clopper_pearson(hits: int, n: int) -> Interval:
    low = 0.0 if hits == 0 else _solve(lambda p: _beta_cdf(p, hits, n - hits + 1), _TAIL)
    high = 1.0 if hits == n else _solve(lambda p: _beta_cdf(p, hits + 1, n - hits), 1 - _TAIL)
    return low, high


def median_interval(values: Sequence[float], floor: float = -math.inf) -> Interval:
    """From order statistics, so it assumes no distribution. Under six values it is unbounded."""
    ordered, n = sorted(values), len(values)
    rank = bisect.bisect_right(range(n), _TAIL, key=lambda at: _beta_cdf(0.5, n - at, at + 1))
    return (ordered[rank - 1], ordered[n - rank]) if rank else (floor, math.inf)


def mean_interval(values: Sequence[float], floor: float = -math.inf) -> Interval:
    """Student's t."""
    n = len(values)
    if n < 2:
        return floor, math.inf
    x = _solve(lambda x: _beta_cdf(x, (n - 1) / 2, 0.5), 2 * _TAIL)
    reach = math.sqrt((n - 1) * (1 - x) / x) * statistics.stdev(values) / math.sqrt(n)
    mean = statistics.fmean(values)
    return max(floor, mean - reach), mean + reach


def _solve(rising: Callable[[float], float], target: float) -> float:
    low, high = 0.0, 1.0
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if rising(middle) < target else (low, middle)
    return (low + high) / 2


def _beta_cdf(x: float, a: float, b: float) -> float:
    """The regularised incomplete beta function, by its hypergeometric series (DLMF 8.17.8)."""
    if x > (a + 1) / (a + b + 2):
        return 1 - _beta_cdf(1 - x, b, a)
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    total = term = 1.0
    k = 0
    while term > total * 1e-16:
        term *= x * (a + b + k) / (a + 1 + k)
        total += term
        k += 1
    return total * math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta) / a
