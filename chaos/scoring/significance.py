"""Exact tests of a difference, and their correction for making many."""

import math
from collections.abc import Sequence


def fisher(hits: int, n: int, other_hits: int, other_n: int) -> float:
    """The two-sided p-value of Fisher's exact test that two rates are equal."""
    total = hits + other_hits

    def ways(k: int) -> int:
        return math.comb(n, k) * math.comb(other_n, total - k)

    tables = [ways(k) for k in range(max(total - other_n, 0), min(total, n) + 1)]
    seen = ways(hits)
    return sum(each for each in tables if each <= seen) / sum(tables)


def holm(p_values: Sequence[float]) -> list[float]:
    """Each p-value, adjusted so that the chance of any false verdict is that of one test."""
    adjusted, floor = [0.0] * len(p_values), 0.0
    for rank, place in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = adjusted[place] = max(floor, min((len(p_values) - rank) * p_values[place], 1.0))
    return adjusted
