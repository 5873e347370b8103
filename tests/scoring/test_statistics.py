import itertools
import random

import pytest
from scipy import stats

from chaos.scoring.statistics import fisher, holm


@pytest.mark.parametrize(("n", "other_n"), [(1, 1), (5, 5), (20, 20), (7, 30), (400, 300)])
def test_fishers_test_agrees_with_scipy(n, other_n):
    for hits, other in itertools.product(*({0, 1, m // 3, m // 2, m} for m in (n, other_n))):
        expected = stats.fisher_exact([[hits, n - hits], [other, other_n - other]])

        assert fisher(hits, n, other, other_n) == pytest.approx(expected.pvalue, abs=0, rel=1e-6)


def test_holms_correction_is_the_closure_of_bonferronis():
    """SciPy has no Holm, so this checks it against its definition."""
    rng = random.Random(8)
    for size in range(7):
        p = [round(rng.random() ** 3, 2) for _ in range(size)]
        groups = [g for k in range(size) for g in itertools.combinations(range(size), k + 1)]
        joint = {group: min(len(group) * min(p[i] for i in group), 1) for group in groups}

        assert holm(p) == [max(joint[g] for g in groups if i in g) for i in range(size)]
