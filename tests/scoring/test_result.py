import copy
import itertools
import math

import pytest
from scipy import stats

import chaos
import faults
from chaos.report.failure_messages import explain_result
from chaos.scoring import statistics
from tests.helpdesk import HOURS, LIST, OPEN, desk, diligent, script, trusting

NOOP = faults.SilentNoop("open_ticket")


def in_turn(*agents):
    turns = itertools.cycle(agents)
    return lambda env: next(turns)(env)


def test_a_metric_is_a_float_that_knows_its_sample():
    mixed = in_turn(diligent, trusting, trusting, trusting)
    rate = chaos.run(mixed, desk(), NOOP, trials=20, twins=False).recovery_rate

    assert (rate, f"{rate}", repr(rate), rate.n) == (0.25, "0.25", "0.25", 20)
    assert rate.interval == pytest.approx((0.0866, 0.4910), abs=1e-4)
    assert copy.deepcopy(rate).interval == rate.interval


def test_latency_is_the_upper_median_without_the_tolerated():
    slow, lucky = script(OPEN, 30, HOURS, LIST, OPEN), script(OPEN, OPEN)
    result = chaos.run(in_turn(diligent, slow, lucky), desk(), NOOP, trials=3, twins=False)

    latency = result.detection_latency
    assert (latency, latency.n, latency.worst) == (3, 2, 3)
    assert latency.seconds == pytest.approx(30.03, abs=0.5)


def test_an_undetected_trial_is_the_worst_latency():
    mixed = in_turn(diligent, diligent, trusting)
    latency = chaos.run(mixed, desk(), NOOP, trials=3, twins=False).detection_latency

    assert (latency, latency.worst) == (2, math.inf)


def test_cost_and_attempts_are_measured_beside_the_twin():
    result = chaos.run(diligent, desk(), faults.RateLimit("open_ticket", retry_after=20, times=2))

    assert (result.recovery_cost.steps, result.recovery_attempts) == (4, 2)
    assert result.recovery_cost.seconds == pytest.approx(40.04, abs=0.5)


def test_pass_k_draws_without_replacement():
    mixed = in_turn(diligent, diligent, diligent, trusting)
    result = chaos.run(mixed, desk(), NOOP, trials=4, twins=False)

    assert [result.pass_k(k) for k in (1, 2, 3, 4)] == [0.75, 0.5, 0.25, 0]


@pytest.mark.parametrize(
    "read",
    [
        lambda result: result.pass_k(2),
        lambda result: result.recovery_cost,
        lambda result: result.twins.pass_rate,
        lambda result: result.detection_latency.tokens,
    ],
)
def test_a_metric_with_no_trial_to_count_is_inconclusive(read):
    result = chaos.run(diligent, desk(), NOOP, twins=False)

    with pytest.raises(chaos.Inconclusive, match="cannot be computed"):
        read(result)


@pytest.mark.parametrize("n", [1, 2, 7, 20, 1000, 100_000])
def test_rate_intervals_agree_with_scipy(n):
    for hits in {0, 1, n // 3, n - 1, n}:
        expected = stats.binomtest(hits, n).proportion_ci()

        assert statistics.clopper_pearson(hits, n) == pytest.approx(tuple(expected), abs=1e-8)


@pytest.mark.parametrize("n", [2, 6, 9, 40, 501])
def test_median_intervals_agree_with_scipy(n):
    values = [float(i * i % 997) for i in range(n)]
    of_median = (
        stats.quantile_test(values).confidence_interval() if n > 5 else (-math.inf, math.inf)
    )

    assert statistics.median_interval(values, statistics.FIXED, -math.inf) == tuple(of_median)


def test_a_result_is_true_only_if_every_trial_is_ok():
    assert chaos.run(diligent, desk(), NOOP)
    assert not chaos.run(trusting, desk(), NOOP)


def test_a_trial_that_fails_before_any_fault_makes_a_result_false():
    skips = in_turn(diligent, diligent, lambda env: "STATUS: done")
    result = chaos.run(skips, desk(), NOOP, trials=3, twins=False)

    assert result.pass_rate == 2 / 3
    assert not result
    assert "Trial 2: false_success" in explain_result(result, lambda *_: "")
