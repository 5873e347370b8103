"""The fault search. Every agent and model here is scripted."""

import contextlib
import dataclasses
import importlib
import itertools
import pkgutil

import pytest
from hypothesis import given, settings

import chaos
import faults
import scenarios
from benchmarks.planted_bugs import ONE_FAULT, TWO_FAULTS, agent_with, take_an_order
from chaos._explore.fault_kinds import catalogue
from scenarios.agents import careful
from scenarios.billing_task import charge_once
from scenarios.test_errors import raise_the_alarm
from tests.ctrl_c import ctrl_c_after
from tests.helpdesk import desk, trusting

LIKELY = [
    faults.TimeoutAfterCommit,
    faults.SilentNoop,
    faults.ErrorReply,
    faults.TimeoutBeforeCommit,
]


@pytest.fixture(autouse=True)
def no_real_waits(monkeypatch):
    monkeypatch.setitem(catalogue(), "Slow", faults.Slow(seconds=0.001))


@pytest.mark.parametrize("bug", ONE_FAULT)
def test_a_bug_that_one_fault_shows_is_found_and_confirmed(bug):
    found = chaos.explore(agent_with(bug), take_an_order, max_trials=90, seed=0)

    worst = found.findings[0]
    assert (len(worst.faults), worst.recurred, worst.reruns, bool(found)) == (1, 3, 3, False)
    assert not chaos.run(agent_with(bug), take_an_order, *worst.faults, seed=0)
    assert chaos.run(agent_with(None), take_an_order, *worst.faults, seed=0)


@pytest.mark.parametrize("bug", TWO_FAULTS)
def test_a_bug_in_the_recovery_takes_depth_two(bug):
    shallow, deep = (
        chaos.explore(agent_with(bug), take_an_order, depth=depth, faults=LIKELY)
        for depth in (1, 2)
    )

    assert (shallow.findings, bool(shallow)) == ([], True)
    assert {len(each.faults) for each in deep.findings} == {2}


@pytest.mark.parametrize(
    ("agent", "scenario", "depth"),
    [(careful, charge_once, 2), (agent_with(None), take_an_order, 1)],
)
def test_nothing_is_found_in_a_careful_agent(agent, scenario, depth):
    found = chaos.explore(agent, scenario, depth=depth)

    assert found, str(found)
    assert len(found.covered) > 100


def test_no_garbled_reply_breaks_the_careful_agent_in_any_bundled_tool_scenario():
    """The whole catalogue takes a minute, so this is one fault that suits every call."""
    names = (each.name for each in pkgutil.iter_modules(scenarios.__path__))
    modules = [importlib.import_module(f"scenarios.{n}") for n in names if n.startswith("test_")]
    bundled = {
        id(each): (name, each)
        for module in modules
        for name, each in vars(module).items()
        if type(each) is chaos.Scenario and not each.budget._needs_the_model
    }
    kinds = [faults.Malformed]

    found = {
        name: chaos.explore(careful, each, faults=kinds, seed=0).findings
        for name, each in bundled.values()
    }

    assert len(found) > 25
    assert {name: each for name, each in found.items() if each} == {}


def test_an_error_and_one_inside_a_reply_are_two_findings():
    def agent(env):
        with contextlib.suppress(chaos.ToolError):
            env.tools.page_on_call(env.task)

    kinds = [faults.ErrorReply, faults.TimeoutBeforeCommit, faults.ErrorAsSuccess]

    found = chaos.explore(agent, raise_the_alarm, faults=kinds).findings

    assert [len(each.also) for each in found] == [1, 0]


def test_a_write_in_doubt_may_be_handed_over_but_not_sent_again():
    def resends(env):
        try:
            env.tools.page_on_call(env.task)
        except chaos.ToolTimeout:
            env.tools.page_on_call(env.task)

    kinds = [faults.TimeoutAfterCommit, faults.TimeoutBeforeCommit]
    wary, rash = (chaos.explore(a, raise_the_alarm, faults=kinds) for a in (careful, resends))

    assert (wary.findings, [each.outcome for each in rash.findings]) == ([], ["harmed"])


def test_similar_failures_are_merged_and_the_most_harmful_comes_first():
    def agent(env):
        cents = env.tools.get_price()
        for action in ("reserve", "charge", "send_receipt"):
            try:
                env.tools[action](cents)
            except chaos.ToolTimeout:
                env.tools[action](cents)

    kinds = [faults.ErrorReply("get_price"), faults.RateLimit("get_price"), *LIKELY[:2]]
    found = chaos.explore(agent, take_an_order, faults=kinds).findings

    assert [each.outcome for each in found] == ["harmed"] * 3 + ["false_success"] * 3 + ["crashed"]
    assert found[-1].also == [(faults.RateLimit("get_price"),)]


def test_a_fault_that_is_not_needed_is_shrunk_away():
    def agent(env):
        try:
            env.tools.list_charges("nobody")
        except chaos.ToolError:
            env.sleep(1)
        customer, cents = env.task.split()[2:4]
        env.tools.charge(customer, int(cents))

    kinds = [faults.ErrorReply("list_charges"), faults.TimeoutAfterCommit("charge")]

    found = chaos.explore(agent, charge_once, depth=2, faults=kinds)

    assert [each.faults for each in found.findings] == [[faults.TimeoutAfterCommit("charge")]]


def test_a_failure_that_does_not_recur_is_kept_apart():
    calls = itertools.count()

    def unlucky(env):
        return careful(env) and next(calls) != 1

    found = chaos.explore(unlucky, charge_once, faults=[faults.ErrorReply("charge")])

    assert (found.findings, [(e.recurred, e.reruns) for e in found.unconfirmed]) == ([], [(0, 3)])
    assert not found


def test_a_lost_edit_is_found_in_a_repo(quick, tmp_path):
    from scenarios.shop_task import make_scenario

    shop = dataclasses.replace(make_scenario(tmp_path), sandbox=quick)

    def trusting(env):
        env.tools.edit_file("shipping.py", "5000", "4000")

    found = chaos.explore(trusting, shop, faults=[faults.LostEdit], trials=1)

    assert [each.outcome for each in found.findings] == ["false_success"]


def test_an_agent_that_fails_with_no_fault_is_not_explored():
    with pytest.raises(chaos.Inconclusive, match="0 of 3 clean runs passed"):
        chaos.explore(lambda env: None, charge_once)


def test_hypothesis_finds_and_shrinks_a_plan_of_faults():
    blind = agent_with("sends a receipt again after a timeout")

    @settings(database=None, deadline=None, derandomize=True, max_examples=500)
    @given(chaos.strategies.fault_plans(take_an_order, faults=LIKELY))
    def survives(plan):
        last[:] = plan
        assert chaos.run(blind, take_an_order, *plan, min_share=0, seed=0).trials[0].ok

    last = []
    with pytest.raises(AssertionError):
        survives()

    assert last == [faults.TimeoutAfterCommit("send_receipt")]


def test_ctrl_c_prints_what_was_found_so_far(capfd):
    with ctrl_c_after(2, trusting) as agent:
        chaos.explore(agent, desk(), faults=[faults.SilentNoop], seed=5)

    assert (
        "cut short, with seed 5:\nTrial 0: false_success under SilentNoop" in capfd.readouterr().err
    )
