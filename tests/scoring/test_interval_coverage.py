"""Each interval holds the true value at least 95% of the time. The agents are simulated."""

import itertools
import json
import math
import random
import re
from collections import Counter
from dataclasses import replace

import pytest
from scipy import stats

import chaos
import faults
from chaos._gate.stopping_rule import design
from chaos.report.html.agent_data import scoreboard
from chaos.report.html.chart_data import figures
from chaos.report.join import join
from chaos.report.report_json import from_data
from chaos.report.report_records import GateStatus, Report, RunRecord
from chaos.report.run_table import scoreboards
from chaos.report.trial_recorder import ReportRecorder
from chaos.scoring.run_metrics import RunMetrics
from chaos.scoring.statistics import (
    FIXED,
    SEQUENTIAL,
    Sampling,
    mean_interval,
    median_interval,
    rate_interval,
)
from tests.helpdesk import desk, diligent, trusting
from tests.report.builders import recording, to_text

NOOP = faults.SilentNoop("open_ticket")
RULE = design(0.9, 0.6, 20)
RATES = [step / 200 for step in range(1, 200)]


@pytest.fixture(scope="module")
def rows():
    """A trial that failed and one that passed, to make simulated runs of."""
    return [chaos.run(agent, desk(), NOOP)._summaries[0] for agent in (trusting, diligent)]


def endings(stops):
    """Count the sequences of outcomes that end at each number of hits and misses."""
    going, ended = Counter({(0, 0): 1}), Counter()
    while going:
        before, going = going, Counter()
        for (hits, misses), ways in before.items():
            for state in ((hits + 1, misses), (hits, misses + 1)):
                (ended if stops(*state) else going)[state] += ways
    return ended


def exact_coverage(ended, rate, sampling):
    return sum(
        ways * rate**hits * (1 - rate) ** misses
        for (hits, misses), ways in ended.items()
        if holds(rate_interval(hits, hits + misses, sampling), rate)
    )


def holds(interval, truth):
    return interval[0] <= truth <= interval[1]


def coverage(covers, times=300):
    rng = random.Random(1)
    return sum(covers(rng) for _ in range(times)) / times


def gated(outcomes):
    """Return as many of the outcomes as a gate would run."""
    taken = []
    while RULE.verdict(sum(taken), taken.count(False)) is None:
        taken.append(next(outcomes))
    return taken


def record(rows, outcomes, **fields):
    trials = tuple(replace(rows[ok], index=index) for index, ok in enumerate(outcomes))
    named = {"test": "t", "agent": "a", "faults": ("f",), "again": ""}
    return RunRecord(**named, number=1, min_share=0.5, trials=trials, **fields)


@pytest.mark.parametrize("gate", [(0.9, 0.6, 20), (0.8, 0.5, 24), (0.95, 0.8, 39), (0.99, 0.9, 52)])
def test_the_rate_that_a_gate_stopped_on_is_covered(gate):
    ended = endings(lambda *state: design(*gate).verdict(*state) is not None)

    assert min(exact_coverage(ended, rate, SEQUENTIAL) for rate in RATES) >= 0.95


@pytest.mark.parametrize("rate", [0.3, 0.5, 0.9])
def test_a_rate_is_covered_under_the_worst_stopping_rule(rate):
    """That rule stops as soon as the interval is wrong, which bounds any gate on any metric."""

    def worst(sampling):
        def stops(hits, misses):
            n = hits + misses
            return n == 30 or not holds(rate_interval(hits, n, sampling), rate)

        return exact_coverage(endings(stops), rate, sampling)

    assert worst(FIXED) < 0.95 <= worst(SEQUENTIAL)


def test_a_median_is_covered_under_the_worst_stopping_rule():
    def covers(below, above):
        return holds(median_interval([-1] * below + [1] * above, SEQUENTIAL, -math.inf), 0)

    ended = endings(lambda *sides: sum(sides) == 30 or not covers(*sides))

    assert sum(ways / 2 ** sum(sides) for sides, ways in ended.items() if covers(*sides)) >= 0.95
    assert median_interval(range(7), SEQUENTIAL, -math.inf) == (0, 6)


@pytest.mark.parametrize("n", [1, 5, 20])
@pytest.mark.parametrize(("usual", "rare"), [(1, 49), (0, 1), (49, 0)])
def test_a_mean_is_covered_though_most_samples_are_constant(n, usual, rare):
    intervals = [mean_interval([rare] * k + [usual] * (n - k), FIXED, 50) for k in range(n + 1)]
    for share in RATES[::4]:
        chances = stats.binom.pmf(range(n + 1), n, share)
        mean = usual + share * (rare - usual)

        assert sum(chances[k] for k in range(n + 1) if holds(intervals[k], mean)) >= 0.95


@pytest.mark.parametrize("n", [1, 5, 20])
@pytest.mark.parametrize(("usual", "rare"), [((0, 1), (46, 50)), ((26, 30), (0, 50))])
def test_repeats_are_covered_when_a_few_trials_have_most_of_the_steps(rows, n, usual, rare):
    one, other = (replace(rows[0], repeats=r, failing=f) for r, f in (usual, rare))
    runs = (RunMetrics([other] * k + [one] * (n - k), (), clean=False) for k in range(n + 1))
    intervals = [run.repeated_failure_rate.interval for run in runs]
    for share in RATES[::4]:
        chances = stats.binom.pmf(range(n + 1), n, share)
        repeats, failing = (a + share * (b - a) for a, b in zip(usual, rare, strict=True))

        assert (
            sum(chances[k] for k in range(n + 1) if holds(intervals[k], repeats / failing)) >= 0.95
        )


def test_the_intervals_of_counts_narrow_with_more_trials(rows):
    row = replace(rows[1], repeats=6, failing=10, attempts=2)
    few, many = (RunMetrics([row] * n, (), clean=False) for n in (20, 2000))

    assert few.recovery_attempts.interval == pytest.approx((0.81, 10.56), abs=0.005)
    assert many.recovery_attempts.interval == pytest.approx((1, 1), abs=0.11)
    assert many.repeated_failure_rate.interval == pytest.approx((0.6, 0.6), abs=0.01)


@pytest.mark.parametrize("seeds", [range(6), [1] * 6, [1, 1, 1, 1, 2, 3]], ids=str)
@pytest.mark.parametrize("rates", [[0.8] * 6, [0.3, 0.6, 0.7, 0.8, 0.9, 0.99]], ids=str)
def test_unlike_gates_are_covered_together_though_a_seed_decides_its_trial(seeds, rates):
    def covers(rng):
        luck = {seed: [rng.random() for _ in range(20)] for seed in seeds}
        runs = [
            gated(x < rate for x in luck[seed]) for seed, rate in zip(seeds, rates, strict=True)
        ]
        n = sum(map(len, runs))
        truth = sum(len(run) * rate for run, rate in zip(runs, rates, strict=True)) / n
        return holds(rate_interval(sum(map(sum, runs)), n, Sampling.pooled(seeds)), truth)

    assert coverage(covers) >= 0.95


def test_the_pooled_median_of_unlike_gates_is_covered():
    """A trial costs under 1 just when it passes, so the stop depends on the costs."""
    scales = [1.05, 1.3, 1.6, 2]

    def covers(rng):
        runs = [[rng.uniform(0, scale) for _ in range(20)] for scale in scales]
        runs = [run[: len(gated(cost < 1 for cost in run))] for run in runs]
        costs = [*itertools.chain(*runs)]
        truth = len(costs) / 2 / sum(len(r) / s for r, s in zip(runs, scales, strict=True))
        return holds(median_interval(costs, Sampling.pooled(range(4)), 0), truth)

    assert coverage(covers) >= 0.95


def test_a_gate_has_the_same_sequential_intervals_live_and_in_its_report():
    parts = []
    recorder = ReportRecorder(lambda part, files: parts.append(part), "test")
    result = recording(recorder, lambda: chaos.gate(diligent, desk(), NOOP, seed=1))
    (run,) = from_data(json.loads(to_text(join(parts)))).runs
    fixed = chaos.run(diligent, desk(), NOOP, seed=1, trials=8)

    assert fixed.pass_rate.interval == pytest.approx((0.63, 1), abs=0.005)
    for rate in (result.pass_rate, result.detection_rate, result.twins.pass_rate):
        assert rate.interval == pytest.approx((0.58, 1), abs=0.005)
    for name, metric in run.metrics.items():
        assert metric.interval == getattr(result, name).interval


def test_the_result_on_a_gates_error_has_sequential_intervals():
    with pytest.raises(chaos.Inconclusive) as raised:
        chaos.gate(lambda env: "STATUS: done", desk(), NOOP)
    rate = raised.value.result.pass_rate

    assert rate.interval == rate_interval(0, rate.n, SEQUENTIAL)


@pytest.mark.parametrize(
    ("runs", "sampling"),
    [
        ([{"seed": 1}], FIXED),
        ([{"seed": 1, "gate": GateStatus.PASSED}], SEQUENTIAL),
        ([{"seed": 1}, {"seed": 2}], SEQUENTIAL),
        ([{"seed": 1}, {"seed": 1}, {"seed": 2}], Sampling(fixed=False, overlap=2)),
    ],
)
def test_the_page_and_the_scoreboard_allow_for_gates_and_shared_seeds(rows, runs, sampling):
    runs = tuple(record(rows, [True] * 8, **fields) for fields in runs)
    low, _ = rate_interval(8 * len(runs), 8 * len(runs), sampling)

    (card,), charts = scoreboard(Report(runs=runs)), figures(runs)
    shown = [*card["tiers"], charts["rates"][0], *charts["detection"]["within"]]
    printed = re.findall(r"(\S+) to 1", "\n".join(scoreboards([run.summary for run in runs])))

    assert [each["low"] for each in shown] == [round(low, 6)] * 3
    assert printed == [f"{low:.2f}"] * (len(runs) > 1)
