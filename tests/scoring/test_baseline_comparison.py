import random

import pytest
from scipy import stats

from chaos.scoring.baseline_comparison import Scores, compare


def scores(passes, failures=0, *, first_seed=0):
    return Scores(dict(enumerate([True] * passes + [False] * failures, first_seed)))


def noisy(rng, rates, *, first_seed=0):
    seeds = range(first_seed, first_seed + 20)
    return {
        f"s{i}": Scores({seed: rng.random() < rate for seed in seeds})
        for i, rate in enumerate(rates)
    }


def share_failed(before, after, *, times, first_seed=0):
    rng = random.Random(8)
    runs = (
        compare(noisy(rng, before), noisy(rng, after, first_seed=first_seed)) for _ in range(times)
    )
    return sum(each.failed for each in runs) / times


def test_every_scenario_is_listed_under_its_verdict():
    full, none, void = scores(20), scores(0, 20), Scores({}, inconclusive=True)
    old = {"worse": full, "better": none, "same": full, "gone": full, "void": void}
    new = {"worse": none, "better": full, "same": scores(19, 1), "added": full, "void": void}

    found = compare(old, new)

    assert found.failed
    assert (found.names("regressed"), found.names("improved"), found.names("unchanged")) == (
        ["worse"],
        ["better"],
        ["same"],
    )
    assert (found.names("new"), found.names("missing"), found.names("inconclusive")) == (
        ["added"],
        ["gone"],
        ["void"],
    )
    assert found.lines[2] == "regressed: worse: 20 of 20 ok before, 0 of 20 now (p < 0.001)"
    assert [line.split(": ")[1] for line in found.lines[3:]] == ["void", "gone", "added", "better"]
    del new["worse"]
    assert not compare(old, new).failed


@pytest.mark.parametrize("now", [Scores({0: True}, inconclusive=True), Scores({})])
def test_a_scenario_that_has_become_inconclusive_fails(now):
    old, new = {"a": scores(9), "b": scores(9)}, {"a": scores(9), "b": now}

    assert compare(old, new).failed
    assert not compare(new, old).failed
    assert (
        compare(old, new).names("inconclusive") == compare(new, old).names("inconclusive") == ["b"]
    )


@pytest.mark.parametrize("old", [{}, {"other": scores(9)}])
def test_comparing_nothing_fails(old):
    found = compare(old, {"a": scores(9)})

    assert found.failed
    assert "Nothing was compared" in found.lines[1]


def test_too_few_pairs_are_said_to_be_so():
    few, enough = (compare({"a": scores(n)}, {"a": scores(0, n)}) for n in (5, 6))

    assert (few.failed, enough.failed) == (False, True)
    assert "too few pairs ever to show a regression by itself" in few.lines[2]
    assert "at least 6 pairs" in few.lines[2]
    assert not compare({"a": scores(6)}, {"a": scores(6)}).changes[0].too_few


@pytest.mark.parametrize("first_seed", [0, 100])
def test_a_small_drop_everywhere_fails_the_pooled_test(first_seed):
    old = dict.fromkeys("abcdefgh", scores(10))
    found = compare(old, dict.fromkeys(old, scores(9, 1, first_seed=first_seed)))

    assert (found.failed, found.names("regressed")) == (True, [])
    assert found.pooled.p == pytest.approx(0.5**8)


@pytest.mark.parametrize(("broke", "fixed"), [(1, 0), (7, 1), (12, 12), (3, 5), (700, 600)])
def test_pairs_get_the_exact_mcnemar_test_of_scipy(broke, fixed):
    old = Scores(dict(enumerate([True] * broke + [False] * fixed + [True, False])))
    new = Scores(dict(enumerate([False] * broke + [True] * fixed + [True, False])))
    expected = stats.binomtest(broke, broke + fixed, alternative="greater")

    assert compare({"a": old}, {"a": new}).changes[0].p == pytest.approx(expected.pvalue)


@pytest.mark.parametrize("table", [[[18, 2], [9, 11]], [[4, 0], [1, 30]], [[5, 5], [6, 4]]])
@pytest.mark.parametrize("first_seed", [3, 100])
def test_other_seeds_get_the_fisher_test_of_scipy(table, first_seed):
    old, new = scores(*table[0], first_seed=4 - sum(table[0])), table[1]
    found = compare({"a": old}, {"a": scores(*new, first_seed=first_seed)})

    assert found.changes[0].p == pytest.approx(stats.fisher_exact(table, "greater").pvalue)
    why = "too few seeds match" if first_seed == 3 else "the seeds do not match"
    assert f"{why}, so the test is unpaired" in found.lines[2]


def test_trials_without_a_partner_still_count():
    assert compare({"a": scores(20)}, {"a": scores(12, 8, first_seed=8)}).names("regressed") == [
        "a"
    ]


@pytest.mark.parametrize("first_seed", [0, 5, 100])
def test_an_unchanged_noisy_agent_seldom_fails(first_seed):
    rates = [0.5 + i / 50 for i in range(20)]

    assert share_failed(rates, rates, times=400, first_seed=first_seed) <= 0.05


@pytest.mark.parametrize("after", [[0.1] + [0.9] * 19, [0.8] * 20])
def test_a_real_regression_is_caught(after):
    assert share_failed([0.9] * 20, after, times=100) >= 0.9
