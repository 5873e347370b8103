"""Two-sided 95% intervals and exact tests. SciPy is large, so only the tests use it."""

import bisect
import functools
import itertools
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
    """Return a distribution-free interval for the median. Under six values it is unbounded."""
    ordered, n = sorted(values), len(values)
    rank = bisect.bisect_right(range(n), _TAIL, key=lambda at: _beta_cdf(0.5, n - at, at + 1))
    return (ordered[rank - 1], ordered[n - rank]) if rank else (floor, math.inf)


def mean_interval(values: Sequence[float], floor: float = -math.inf) -> Interval:
    """Return Student's t interval for the mean."""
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
