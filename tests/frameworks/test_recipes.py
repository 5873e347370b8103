"""The recipes, on the real frameworks. Every model is scripted, and no provider is contacted."""

import pytest

import faults
from examples.frameworks import measure
from examples.frameworks.measure import IN_WORLDS, MINI_SWE_AGENT, observe

pytestmark = pytest.mark.filterwarnings("ignore:.*`ReadOnly` qualifier")

EACH = pytest.mark.parametrize("framework", IN_WORLDS, ids=lambda each: each.package)
BOTH_WAYS = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@EACH
def test_a_recipes_own_test_passes(framework):
    framework.module.test_notices_a_charge_that_did_nothing()


@EACH
@BOTH_WAYS
def test_a_silent_noop_is_seen_in_the_read_back_and_the_charge_is_made_again(framework, stream):
    trial = observe(framework, faults.SilentNoop("charge"), stream).trial

    assert (trial.outcome, trial.exposed_at, trial.detected_at) == ("recovered", 2, 3)
    assert [(step.tool, step.turn, step.issued) for step in trial.steps] == [
        ("charge", 1, None),
        ("list_charges", 2, None),
        ("charge", 3, None),
        ("list_charges", 4, None),
    ]
    assert {turn.args["stream"] for turn in trial.turns} == {stream}


@EACH
@BOTH_WAYS
def test_a_timeout_after_commit_leaves_one_charge_whether_or_not_it_ends_the_run(framework, stream):
    trial = observe(framework, measure.TIMEOUT, stream).trial

    assert (trial.correct, trial.steps[0].error.status) == (True, 504)
    assert trial.outcome == ("crashed" if trial.error else "tolerated")


def test_mini_swe_agents_own_test_passes(docker):
    MINI_SWE_AGENT.module.test_mends_a_missing_dependency()


def test_mini_swe_agents_commands_are_steps_in_the_sandbox(docker):
    trial = observe(MINI_SWE_AGENT, faults.TimeoutAfterCommit("shell"), False).trial

    assert [(step.tool, step.turn) for step in trial.steps] == [("shell", n) for n in (1, 2, 3)]
    assert [change.name for change in trial.steps[0].changes] == ["shipping.py"]
    assert (trial.steps[0].error.status, trial.ok) == (504, True)


def test_mini_swe_agent_stacks_its_retries_on_the_sdks(docker):
    trial = observe(MINI_SWE_AGENT, measure.ENDLESS_429, False).trial

    assert (trial.outcome, len(trial.turns)) == ("crashed", 30)


def test_mini_swe_agent_stops_at_a_reply_that_it_cannot_price(docker):
    trial = observe(MINI_SWE_AGENT, measure.NO_USAGE, False).trial

    assert (trial.outcome, "Error calculating cost" in trial.error) == ("crashed", True)
