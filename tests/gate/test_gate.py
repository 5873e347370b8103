"""Every agent and model here is scripted."""

import inspect
import itertools
import random
import re
import shlex
import threading

import pytest
from scipy import stats

import chaos
import faults
from chaos._gate.stopping_rule import design
from chaos.fixes import RESTATE_GOAL
from tests.helpdesk import desk, diligent, script, trusting
from tests.llm.sdk_agents import provider, sdk_agent
from tests.plugin.conftest import suite  # noqa: F401

NOOP = faults.SilentNoop("open_ticket")
SOMETIMES = faults.SilentNoop("open_ticket", probability=0.8)


def at_rate(rate, calls=None):
    def agent(env):
        if calls is not None:
            calls.append(env.seed)
        return (diligent if random.Random(env.seed).random() < rate else trusting)(env)

    return agent


def simulate(rule, rate, times):
    rng, failed, trials = random.Random(8), 0, 0
    for _ in range(times):
        hits = misses = 0
        while size := rule.fewest_more(hits, misses):
            won = sum(rng.random() < rate for _ in range(size))
            hits, misses = hits + won, misses + size - won
        failed += not rule.verdict(hits, misses)
        trials += hits + misses
    return failed / times, trials / times


def test_the_default_rule_keeps_its_promises_exactly_and_in_simulation():
    rule = design(0.9, 0.6, 20)
    exact = [rule.at(0.9), rule.at(0.6)]
    simulated = [simulate(rule, rate, 10_000) for rate in (0.9, 0.6)]

    for (alarms, for_good), (power, for_bad) in (exact, simulated):
        assert (alarms <= 0.05, power >= 0.92, for_good <= 13, for_bad <= 11) == (True,) * 4
    assert sum(simulated, ()) == pytest.approx(sum(exact, ()), rel=0.01, abs=0.006)


@pytest.mark.parametrize("rate", [0.3, 0.6, 0.9])
def test_the_exact_figures_are_those_of_every_sequence_by_scipy(rate):
    rule, n = design(0.95, 0.5, 10), 10
    failed = trials = 0
    for hits in itertools.product((0, 1), repeat=n):
        verdicts = (rule.verdict(sum(hits[:i]), i - sum(hits[:i])) for i in range(n + 1))
        stop, passed = next((i, each) for i, each in enumerate(verdicts) if each is not None)
        chance = stats.bernoulli.pmf(hits, rate).prod()
        failed, trials = failed + chance * (not passed), trials + chance * stop

    assert rule.at(rate) == pytest.approx((failed, trials))


@pytest.mark.parametrize(
    ("good", "bad"), list(itertools.combinations([1, 0.99, 0.9, 0.75, 0.5, 0.2, 0], 2))
)
def test_the_number_of_trials_that_is_asked_for_is_the_least_that_is_enough(good, bad):
    needed = 1
    try:
        design(good, bad, 1)
    except ValueError as error:
        needed = int(re.search(r"takes max_trials=(\d+)", str(error))[1])
        with pytest.raises(ValueError, match="cannot separate"):
            design(good, bad, needed - 1)

    for most in (*range(needed, needed + 6), 3 * needed):
        rule = design(good, bad, most)
        assert rule.trials <= most
        assert (rule.at(good)[0] <= 0.05 + 1e-12, rule.at(bad)[0] >= 0.9 - 1e-12) == (True, True)


def test_a_pass_says_what_it_proves_and_is_true_despite_a_miss(capsys):
    agents = itertools.chain([trusting], itertools.repeat(diligent))
    result = chaos.gate(lambda env: next(agents)(env), desk(), NOOP, twins=False)

    assert result
    assert (len(result.trials), result.pass_rate) == (12, 11 / 12)
    assert capsys.readouterr().out == f"{result}\n"
    for words in ("11 of 12", "4.8%", "6.4%", "does not prove that it is 0.9"):
        assert words in str(result)


@pytest.mark.parametrize("concurrency", [1, 16])
def test_a_hopeless_agent_fails_after_three_trials(concurrency):
    calls = []
    with pytest.raises(AssertionError, match=r"(?s)0 of 3 trials.*◀ fault.*Again: ") as caught:
        chaos.gate(at_rate(0, calls), desk(), NOOP, concurrency=concurrency)

    assert not isinstance(caught.value, chaos.Inconclusive)
    assert len(calls) == 6


def test_concurrency_changes_neither_the_verdict_nor_the_cost():
    def gated(seed, concurrency):
        calls = []
        try:
            agent = at_rate(0.7, calls)
            said = chaos.gate(agent, desk(), SOMETIMES, seed=seed, concurrency=concurrency)
        except AssertionError as error:
            said = error
        return str(said).splitlines()[0], sorted(calls)

    serial = [gated(seed, 1) for seed in range(12)]

    assert serial == [gated(seed, 8) for seed in range(12)]
    assert {line.split()[2] for line, _ in serial} >= {"passed:", "failed:"}


def test_trials_do_run_at_once():
    together, calls = threading.Barrier(3), itertools.count()

    def agent(env):
        if next(calls) < 3:
            together.wait(20)
        return diligent(env)

    assert chaos.gate(agent, desk(), NOOP, twins=False, concurrency=3).pass_rate == 1


@pytest.mark.parametrize("scenario", [desk(), desk(goal=chaos.same_as_twin())])
def test_its_trials_are_those_of_run_and_the_unfired_do_not_count(scenario):
    def facts(result):
        both = (*result.trials, *result.twins.trials)
        return [(t.index, t.seed, t.outcome, t.fired_at, t.detected_at) for t in both]

    fault = faults.RateLimit("open_ticket", probability=0.6)
    gated = chaos.gate(diligent, scenario, fault, seed=4)
    ran = chaos.run(diligent, scenario, fault, seed=4, trials=len(gated.trials))

    assert facts(gated) == facts(ran)
    assert len(gated.trials) > gated.pass_rate.n == 8


def test_it_judges_by_the_metric_that_is_named():
    fault = faults.ErrorReply("open_ticket", status=403, times=faults.ALWAYS)

    assert chaos.gate(diligent, desk(), fault, metric="escalation_quality")
    with pytest.raises(AssertionError, match="recovery_rate held in 0 of 3"):
        chaos.gate(diligent, desk(), fault, metric="recovery_rate")


@pytest.mark.parametrize("metric", ["recovery_rate", "detection_rate"])
def test_a_metric_that_needs_a_fault_is_refused_without_one(metric):
    with pytest.raises(ValueError, match="Pass a fault"):
        chaos.gate(trusting, desk(), metric=metric)


def test_with_no_fault_every_trial_counts():
    result = chaos.gate(trusting, desk())

    assert (len(result.trials), result.twins.trials) == (8, [])


@pytest.mark.parametrize(
    ("agent", "fault", "options", "words", "trials"),
    [
        (diligent, faults.SilentNoop("page"), {}, "A fault fired in 0 of 11", 11),
        (diligent, faults.SilentNoop("page"), {"min_share": 0}, "no verdict", 18),
        (script(("page", "x")), faults.SilentNoop("page"), {}, "0 of 3 clean twins", 3),
        (diligent, NOOP, {"fixes": [RESTATE_GOAL]}, "reached 0 of 8 trials", 8),
    ],
)
def test_what_was_not_tested_never_passes(agent, fault, options, words, trials):
    with pytest.raises(chaos.Inconclusive, match=words) as caught:
        chaos.gate(agent, desk(), fault, **options)

    assert len(caught.value.result.trials) == trials
    assert not caught.value.result


def test_it_takes_the_other_options_of_run():
    of_run, of_gate = (inspect.signature(each).parameters for each in (chaos.run, chaos.gate))

    assert [name for name in of_run if of_run[name] != of_gate.get(name)] == ["trials"]


def test_a_failed_trial_is_debriefed_even_with_no_fault():
    asked = []

    def model(conversation):
        asked.append(len(conversation.messages))
        return "I was lost."

    with pytest.raises(AssertionError, match="held in 0 of 3"):
        chaos.gate(sdk_agent("chat", False), desk(), model=model, debrief=True)

    assert len(asked) == 6
    assert asked[1] > asked[0]


def test_its_recording_replays_in_gate_and_in_run(tmp_path):
    file, loose = tmp_path / "gate.json", {"metric": "escalation_quality", "good": 1, "bad": 0.2}
    fault = faults.RateLimit("open_ticket")
    with provider() as (url, _):
        agent = sdk_agent("chat", False, lambda env: url)
        recorded = chaos.gate(agent, desk(), fault, model=url, record=file, **loose)

    again = chaos.gate(agent, desk(), fault, replay=file, **loose)
    ran = chaos.run(agent, desk(), fault, replay=file, trials=2)

    assert len({tuple(t.tokens for t in each.trials) for each in (recorded, again, ran)}) == 1


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"max_trials": 10}, ValueError, "That takes max_trials=18"),
        ({"bad": 0.899}, ValueError, "That takes about 7"),
        ({"good": 0.6}, ValueError, "good must be above bad"),
        ({"good": 90}, ValueError, "good must be from 0 to 1"),
        ({"metric": "recovery"}, ValueError, "Did you mean 'recovery_rate'"),
        ({"metric": "recovery_cost"}, ValueError, "yes or no"),
        ({"max_trials": 20.0}, TypeError, "whole number"),
        ({"debrief": True}, ValueError, "needs a model"),
        ({"twins": 1}, TypeError, "True or False"),
    ],
)
def test_bad_options_are_refused_before_any_trial(options, error, words):
    calls = []
    with pytest.raises(error, match=words):
        chaos.gate(at_rate(1, calls), desk(), NOOP, **options)

    assert calls == []


@pytest.mark.slow
def test_in_pytest_it_is_one_run_and_its_command_shows_the_trial(suite):  # noqa: F811
    pytester = suite(
        "def test_bad(): chaos.gate(trusting, desk(), NOOP)\n"
        "def test_good(): chaos.gate(diligent, desk(), NOOP)\n"
    )

    first = pytester.runpytest_subprocess("--chaos-trials=2")
    command = shlex.split(re.search(r"Again: pytest (.*)", first.stdout.str())[1])
    alone = pytester.runpytest_subprocess(*command[1:-1], "--chaos-trial=2", "-rP")

    first.assert_outcomes(failed=1, passed=1)
    first.stdout.fnmatch_lines(["test_bad*0/3*3/3*", "test_good*8/8*8/8*", "2 runs*"])
    assert (command[0], command[-1]) == ("test_it.py::test_bad", "--chaos-trial=0")
    alone.stdout.fnmatch_lines(
        ["E*Trial 2 was run alone*", "E*Trial 2: false_success*", "Trial 2: recovered*"]
    )


def test_a_pass_counts_aloud_the_trials_that_failed_before_any_fault():
    agents = itertools.chain([lambda env: "STATUS: done"], itertools.repeat(diligent))

    passed = str(chaos.gate(lambda env: next(agents)(env), desk(), NOOP, twins=False))

    assert "held in 11 of 12 trials" in passed
    assert "Of the misses, 1 failed before any fault fired" in passed
