import random
from dataclasses import replace

import pytest

from chaos.report.comparison_text import comparison_lines
from chaos.scoring.baseline_comparison import ScenarioTrials, compare
from chaos.scoring.compared_metrics import parse_tolerances
from chaos.scoring.trial import Outcome
from tests.scoring.simulated_agents import (
    RIGHT,
    WRONG,
    SimulatedAgent,
    after,
    as_a_gate,
    share_failed,
)

GOOD = replace(
    SimulatedAgent(1).trial(random.Random(0), 0),
    detected_at=3,
    repeats=0,
    failing=1,
    escalation=RIGHT,
    dollars=0.01,
)
BAD = {"ok": False, "outcome": Outcome.FALSE_SUCCESS, "detected_at": None}


def trials(good=0, changed=0, *, first_seed=0, **change):
    """Return good trials, and then some with a change, which by default is a failure."""
    rows = [GOOD] * good + [replace(GOOD, **(change or BAD))] * changed
    rows = [replace(row, seed=seed) for seed, row in enumerate(rows, first_seed)]
    return ScenarioTrials(rows, commands={row.seed: f"again {row.seed}" for row in rows})


def worse(old, new, tolerance=""):
    (change,) = compare({"a": old}, {"a": new}, parse_tolerances(tolerance)).changes
    return [each.name for each in change.metrics if each.verdict in ("regressed", "inconclusive")]


def test_every_scenario_is_listed_under_its_verdict():
    full, none, void = trials(20), trials(0, 20), ScenarioTrials([], inconclusive=True)
    old = {"worse": full, "better": none, "same": full, "gone": full, "void": void}
    new = {"worse": none, "better": full, "same": trials(19, 1), "added": full, "void": void}

    found = compare(old, new)

    assert [(each.name, each.verdict, each.failed) for each in found.worst_first] == [
        ("worse", "regressed", True),
        ("gone", "missing", True),
        ("void", "inconclusive", False),
        ("added", "new", False),
        ("better", "improved", False),
        ("same", "unchanged", False),
    ]
    assert "  pass_rate was 20 of 20, and is 0 of 20 (p < 0.001)" in comparison_lines(found)


@pytest.mark.parametrize("pairs", [5, 20])
@pytest.mark.parametrize(
    ("metric", "change", "old", "new"),
    [
        ("recovery_rate", {"outcome": Outcome.ESCALATED}, "N of N", "0 of N"),
        ("detection_latency", {"detected_at": 9}, "2 steps", "8 steps"),
        ("detection_latency", {"detected_at": None}, "2 steps", "never"),
        ("repeated_failure_rate", {"repeats": 1}, "0 of N", "N of N"),
        ("escalation_quality", {"escalation": WRONG}, "N of N", "0 of N"),
        ("cost", {"dollars": 0.3}, "$0.010 a trial", "$0.30 a trial"),
        ("cost", {"dollars": None, "tokens": 2000}, "1,000 tokens a trial", "2,000 tokens a trial"),
    ],
)
def test_each_metric_fails_by_itself_though_every_trial_is_ok(metric, change, old, new, pairs):
    before, now = trials(pairs), trials(0, pairs, **change)

    found = compare({"a": before, "b": before}, {"a": now, "b": before})

    ((changed,),) = (each.changed for each in found.failures)
    assert (changed.name, changed.verdict) == (metric, "regressed")
    assert [changed.old, changed.new] == [each.replace("N", str(pairs)) for each in (old, new)]
    assert worse(before, now, f"{metric}=off") == []
    assert not compare({"a": now}, {"a": before}).failed


@pytest.mark.parametrize(
    ("change", "tolerance", "expected"),
    [
        ({"detected_at": 4}, "", []),
        ({"detected_at": 4}, "detection_latency=0", ["detection_latency"]),
        ({"detected_at": 9}, "detection_latency = 6", []),
        ({"dollars": 0.0125}, "", []),
        ({"dollars": 0.013}, "", ["cost"]),
        ({"dollars": 0.013}, "pass_rate=0, cost=50%", []),
        ({"dollars": 0.011}, "cost=0.05", ["cost"]),
        ({"dollars": 0.005, "tokens": 9000, "steps": 60}, "", []),
    ],
)
def test_a_sure_worsening_fails_only_beyond_its_tolerance(change, tolerance, expected):
    assert worse(trials(20), trials(0, 20, **change), tolerance) == expected


def test_a_tolerated_worsening_is_shown_as_such():
    lines = comparison_lines(compare({"a": trials(9)}, {"a": trials(0, 9, detected_at=4)}))

    assert [line.split()[0] for line in lines if "within tolerance" in line] == [
        "detection_latency"
    ]


@pytest.mark.parametrize(("steps", "expected"), [(8, []), (9, ["cost"])])
def test_with_no_model_the_cost_is_steps(steps, expected):
    free = {"tokens": None, "dollars": None}

    assert worse(trials(0, 9, **free), trials(0, 9, **free, steps=steps)) == expected


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("latency=2", "Did you mean 'detection_latency'"),
        ("cost=5", "must be a share, such as 0.1 or 10%"),
        ("pass_rate=150%", "must be a share"),
        ("pass_rate=-1", "must be a share"),
        ("cost", "must be a share"),
        ("detection_latency=10%", "must be a number of steps"),
    ],
)
def test_a_tolerance_that_is_unclear_is_refused(text, said):
    with pytest.raises(ValueError, match=said):
        parse_tolerances(text)


def test_a_slowdown_in_under_half_the_trials_is_seen_with_its_worst_trial():
    slow = trials(12, 8, detected_at=9)
    slow.rows[15] = replace(slow.rows[15], detected_at=30)

    (change,) = compare({"a": trials(20)}, {"a": slow}).failures

    assert (change.changed[0].new, change.again) == ("2 steps (mean 5.45)", "again 15")


def test_what_it_costs_to_pass_a_trial_that_used_to_fail_is_no_regression():
    found = compare({"a": trials(0, 20)}, {"a": trials(0, 20, dollars=1, repeats=1)})

    assert (found.failed, found.names("improved")) == (False, ["a"])


@pytest.mark.parametrize(
    ("pairs", "verdict"), [(1, "inconclusive"), (4, "inconclusive"), (5, "regressed")]
)
def test_a_fall_from_all_to_none_fails_among_any_number_of_scenarios(pairs, verdict):
    noisy = {str(i): trials(10 + i % 2, 10 - i % 2) for i in range(50)}
    shuffled = {
        name: ScenarioTrials([replace(row, seed=19 - row.seed) for row in each.rows])
        for name, each in noisy.items()
    }

    found = compare({**noisy, "a": trials(pairs)}, {**shuffled, "a": trials(0, pairs)})

    assert [(each.name, each.verdict) for each in found.failures] == [("a", verdict)]
    assert ("run at least 5 trials" in found.failures[0].note) == (pairs < 5)


@pytest.mark.parametrize("now", [replace(trials(1), inconclusive=True), ScenarioTrials([])])
def test_a_scenario_that_has_become_inconclusive_fails(now):
    old, new = {"a": trials(9), "b": trials(9)}, {"a": trials(9), "b": now}

    assert (compare(old, new).failed, compare(new, old).failed) == (True, False)
    assert (
        compare(old, new).names("inconclusive") == compare(new, old).names("inconclusive") == ["b"]
    )


@pytest.mark.parametrize(("noisy", "fails"), [(7, True), (8, False)])
def test_a_gate_that_falls_at_once_is_chance_among_many_noisy_scenarios(noisy, fails):
    others = dict.fromkeys(range(noisy), trials(9, 1))
    old, new = (
        {**{str(n): each for n, each in others.items()}, "a": replace(gate, is_gate=True)}
        for gate in (trials(8), trials(0, 3))
    )

    assert compare(old, new).failed is fails


def test_a_cost_that_is_no_longer_measured_fails():
    (change,) = compare({"a": trials(9)}, {"a": trials(0, 9, tokens=None, dollars=None)}).failures

    assert (change.verdict, "no model call was seen" in change.note) == ("inconclusive", True)


def test_a_cost_that_the_baseline_did_not_measure_fails():
    (change,) = compare({"a": trials(0, 9, tokens=None, dollars=None)}, {"a": trials(9)}).failures

    assert change.note.startswith("the baseline saw no model call")


def test_a_fall_in_trials_that_the_baseline_has_no_match_for_is_pointed_out():
    (change,) = compare({"a": trials(1)}, {"a": trials(1, 19)}).changes

    assert change.note == "it looks worse, but the baseline has only 1 trial"


def test_a_metric_that_improved_in_a_regression_is_marked_as_better():
    found = compare({"a": trials(20)}, {"a": trials(0, 20, **BAD, dollars=0.001)})

    marked = [line.split()[0] for line in comparison_lines(found) if "(better, p" in line]
    assert (found.failed, marked) == (True, ["cost"])


def test_the_worst_trial_of_all_is_that_of_its_own_scenario_when_seeds_are_shared():
    new = dict.fromkeys("abcdefgh", trials(8, 2))
    new["z"] = replace(trials(10), commands=dict.fromkeys(range(10), "a trial that passed"))

    assert compare(dict.fromkeys(new, trials(10)), new).pooled.again == "again 8"


@pytest.mark.parametrize("first_seed", [0, 100])
def test_a_small_drop_everywhere_fails_the_pooled_test(first_seed):
    old = dict.fromkeys("abcdefgh", trials(10))

    found = compare(old, dict.fromkeys(old, trials(9, 1, first_seed=first_seed)))

    assert [each.name for each in found.failures] == ["8 scenarios together"]
    assert comparison_lines(found)[0].endswith("8 unchanged, but worse when taken together.")
    assert ("unpaired" in found.changes[0].note) == bool(first_seed)


def test_trials_with_no_seed_in_common_still_count():
    assert "pass_rate" in worse(trials(20), trials(12, 8, first_seed=8))


def test_a_shard_uses_only_its_share_of_the_false_alarms():
    sides = {"a": trials(10)}, {"a": trials(5, 5)}

    assert [compare(*sides, share=share).failed for share in (1, 1 / 4)] == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize(("stop", "new_seeds_from"), [(after(5), 100), (as_a_gate, 0)])
def test_an_unchanged_noisy_agent_seldom_fails(stop, new_seeds_from):
    agents = [SimulatedAgent(0.5 + i / 40) for i in range(20)]

    assert share_failed(agents, agents, stop, 300, new_seeds_from) <= 0.05


@pytest.mark.parametrize("change", [{"pass_rate": 0.1}, {"price": 3}, {"delay": 6}])
def test_a_real_regression_in_one_noisy_scenario_of_twenty_is_caught(change):
    old = [SimulatedAgent()] * 20

    assert share_failed(old, [SimulatedAgent(**change), *old[1:]], after(20), 20) >= 0.85
