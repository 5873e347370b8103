"""Wilcoxon's signed-rank test, and a correction for making many such tests at once.

On passes and failures it is McNemar's test. The p-values are mid-p: the observed result counts
for half. With few trials an exact p-value is so cautious that it misses plain regressions.
"""

import bisect
import functools
import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist

_MOST_EXACT = 60


@dataclass(frozen=True)
class PairedTest:
    p: float
    """The chance of differences that lean so far above 0, if each sign were a coin's toss."""
    least: float
    """The smallest `p` that so many differences could give."""


def signed_rank(differences: Iterable[float]) -> PairedTest:
    ordered = sorted((each for each in differences if each), key=abs)
    ranks: list[int] = []  # Doubled, so that the mean rank of a tie is whole.
    for _, tie in itertools.groupby(ordered, key=abs):
        size = len(list(tie))
        ranks += [2 * len(ranks) + size + 1] * size
    seen = sum(rank for rank, each in zip(ranks, ordered, strict=True) if each > 0)
    if not ranks:
        return PairedTest(1.0, 1.0)
    least = 0.5 ** (len(ranks) + 1)
    if len(ranks) > _MOST_EXACT:
        spread = math.sqrt(sum(rank * rank for rank in ranks)) / 2
        return PairedTest(max(NormalDist().cdf((sum(ranks) / 2 - seen) / spread), least), least)
    ways = _ways_to_sum(tuple(ranks))
    return PairedTest((sum(ways[seen + 1 :]) + ways[seen] / 2) / 2 ** len(ranks), least)


@functools.lru_cache(maxsize=256)
def _ways_to_sum(ranks: tuple[int, ...]) -> list[int]:
    """Return, for each total, how many subsets of the ranks add up to it."""
    ways = [1]
    for rank in ranks:
        ways = [*map(operator.add, ways + [0] * rank, [0] * rank + ways)]
    return ways


def adjusted(tests: Sequence[PairedTest]) -> list[float]:
    """Return Bonferroni's p-values, with Tarone's gain: a test that could never have given so
    small a value is not counted. So scenarios that did not change cost the others no power."""
    least = sorted(test.least for test in tests)
    return [min(test.p * bisect.bisect_right(least, test.p), 1.0) for test in tests]
