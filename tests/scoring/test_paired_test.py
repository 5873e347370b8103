import itertools

import pytest
from scipy import stats

from chaos.scoring.paired_test import PairedTest, adjusted, signed_rank


@pytest.mark.parametrize(("broke", "fixed"), [(1, 0), (7, 1), (12, 12), (3, 5), (700, 600)])
def test_passes_and_failures_get_mcnemars_mid_p_value(broke, fixed):
    coin = stats.binom(broke + fixed, 0.5)

    found = signed_rank([1] * broke + [-1] * fixed + [0] * 9)

    assert found.p == pytest.approx(coin.sf(broke) + coin.pmf(broke) / 2, rel=0.01)


@pytest.mark.parametrize(
    "differences", [[1, 2, 3, -4, 5], [2, 2, -2, 1, 7, 7, -0.5], [float("inf"), -1, 3, 3]]
)
def test_the_p_value_is_that_of_every_way_to_flip_the_signs(differences):
    ranks = stats.rankdata([abs(each) for each in differences])
    seen = sum(rank for rank, each in zip(ranks, differences, strict=True) if each > 0)
    sums = [ranks @ signs for signs in itertools.product((0, 1), repeat=len(ranks))]

    expected = sum((each > seen) + (each == seen) / 2 for each in sums) / len(sums)

    assert signed_rank(differences).p == pytest.approx(expected)


def test_only_tests_that_could_have_been_as_significant_count_against_one():
    strong, idle, weak = PairedTest(0.01, 0.001), signed_rank([0, 0]), signed_rank([1])

    assert adjusted([strong, idle, weak]) == [0.01, 1, 0.5]
    assert adjusted([strong, PairedTest(0.6, 0.001)]) == [0.02, 1]
