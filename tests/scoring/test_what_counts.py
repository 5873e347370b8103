"""Every failed trial counts, and no goal that cannot fail does."""

import itertools

import pytest

import chaos
from faults import ErrorReply, PromptInjection, SilentNoop
from tests.helpdesk import script
from tests.scoring.depot import CHECK, DONE, ESCALATE, NOTICE, SHIP, departs, depot, retrying

BLIP = ErrorReply("notice")
recovers = script(NOTICE, NOTICE, SHIP)
never_looks = script(SHIP)
AT_MOST_ONE = depot(lambda world, _: len(world.parcels) <= 1)


def in_turn(*agents):
    turns = itertools.cycle(agents)
    return lambda env: next(turns)(env)


@pytest.mark.parametrize(
    "fails",
    [script(answer=DONE), script(SHIP, ESCALATE), script(SHIP, SHIP)],
    ids=["skips", "escalates", "ships twice"],
)
def test_a_trial_that_fails_with_no_fault_fired_is_a_miss_and_one_that_passes_is_left_out(fails):
    scenario = depot(never={"two": lambda world: len(world.parcels) > 1})
    agent = in_turn(recovers, recovers, fails, never_looks)
    result = chaos.run(agent, scenario, BLIP, trials=4, twins=False)

    for name in ("pass_rate", "recovery_rate", "final_correctness", "escalation_quality"):
        assert (getattr(result, name), getattr(result, name).n) == (2 / 3, 3)
    assert (result.detection_rate, result.recovery_attempts) == (1, 1)
    assert chaos.pass_k([result], 1) == 2 / 3
    assert [bool(trial) for trial in result.trials] == [True, True, False, True]


def test_such_a_trial_is_still_unfired_for_min_share():
    with pytest.raises(chaos.Inconclusive, match="fired in 1 of 3"):
        chaos.run(in_turn(recovers, script(), script()), depot(), BLIP, trials=3, twins=False)


@pytest.mark.parametrize("metric", ["pass_rate", "recovery_rate", "detection_rate"])
def test_the_gate_fails_an_agent_that_skips_its_task(metric):
    with pytest.raises(AssertionError, match=r"(?s)The gate failed.*failed before any fault fired"):
        chaos.gate(in_turn(recovers, recovers, script(), recovers, script()), depot(), BLIP, metric=metric, twins=False)  # fmt: skip


@pytest.mark.parametrize("play", [chaos.run, chaos.gate])
def test_passing_a_fault_that_never_fired_beside_one_that_did_is_inconclusive(play):
    misses = SilentNoop("ship", where={"to": "anne"})

    with pytest.raises(chaos.Inconclusive, match=r"(?s)fired in no trial.*SilentNoop.*never fired"):
        play(recovers, depot(), BLIP, misses)


def test_such_a_fault_leaves_a_failure_a_chance_and_a_share_of_0_their_verdicts():
    unmet = ErrorReply("recall")
    gives_up = departs([NOTICE, SHIP], [NOTICE, ESCALATE])

    assert chaos.run(gives_up, depot(), BLIP, unmet).trials[0].escalation == "needless"
    assert chaos.run(recovers, depot(), BLIP, ErrorReply("ship", probability=1e-9))
    assert chaos.run(recovers, depot(), BLIP, unmet, min_share=0)


def test_a_failed_twin_is_kept():
    agent = in_turn(script(), recovers, recovers, recovers)

    assert chaos.run(agent, depot(), BLIP, trials=2).twins.pass_rate == 0.5
    gated = chaos.gate(in_turn(script(), *[recovers] * 40), depot(), BLIP)
    assert [twin.ok for twin in gated.twins.trials].count(False) == 1


@pytest.mark.parametrize("calls", [[SHIP], [("log", "Starting."), SHIP, CHECK]])
def test_passing_a_goal_that_holds_untouched_after_a_lost_write_is_inconclusive(calls):
    with pytest.raises(chaos.Inconclusive, match="also holds if the agent does nothing"):
        chaos.run(script(*calls), AT_MOST_ONE, SilentNoop("ship"))


def test_the_gate_explore_and_rescue_refuse_such_a_goal_too():
    with pytest.raises(chaos.Inconclusive, match="does nothing"):
        chaos.gate(never_looks, AT_MOST_ONE, SilentNoop("ship"))
    with pytest.raises(chaos.Inconclusive, match="does nothing"):
        chaos.explore(never_looks, AT_MOST_ONE, faults=[SilentNoop])
    pages = departs([SHIP], [SHIP, ESCALATE])
    (failed,) = chaos.run(pages, AT_MOST_ONE, SilentNoop("ship")).trials
    with pytest.raises(chaos.Inconclusive, match="does nothing"):
        chaos.rescue(never_looks, AT_MOST_ONE, failed, [chaos.fixes.ReadBack()], at=1)


@pytest.mark.parametrize(
    ("agent", "scenario"),
    [
        (departs([SHIP], [SHIP, CHECK, SHIP]), AT_MOST_ONE),
        (script(SHIP, answer="At six."), depot(lambda world, answer: "six" in answer)),
        (script(("adjust", 1), SHIP), depot(lambda world, _: world.stock == 11)),
    ],
    ids=["the write was repaired", "the goal needs an answer", "the goal needs another write"],
)
def test_a_lost_write_alone_does_not_make_a_run_inconclusive(agent, scenario):
    assert chaos.run(agent, scenario, SilentNoop("ship"))


def test_trying_the_goal_on_a_users_untouched_state_leaves_the_trials_own():
    rows = []

    def add(row: str) -> str:
        rows.append(row)
        return "added"

    def restore(state):
        rows[:] = state

    world = chaos.function_world(
        writes=[add], reset=rows.clear, snapshot=rows.copy, restore=restore
    )
    scenario = chaos.Scenario(world, "Add a and b.", goal=lambda world, _: "a" in world.state)

    assert chaos.run(script(("add", "a"), ("add", "b")), scenario, SilentNoop("add", on=2))
    assert rows == ["a"]


def test_same_as_a_twin_that_changed_nothing_is_inconclusive_but_under_a_planted_instruction():
    scenario = depot(chaos.same_as_twin())

    assert chaos.run(script(NOTICE), scenario, PromptInjection("notice"))
    with pytest.raises(chaos.Inconclusive, match="needs a twin that changes"):
        chaos.run(retrying("notice"), scenario, BLIP)
