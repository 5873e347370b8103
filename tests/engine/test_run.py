import asyncio
import contextvars
import subprocess
import sys
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chaos
import faults
from tests.helpdesk import OPEN, anything, desk, diligent, play, script, trusting
from tests.llm.sdk_agents import sdk_agent

NOOP = faults.SilentNoop("open_ticket")


def test_each_trial_has_a_clean_twin_with_its_seed():
    result = chaos.run(diligent, desk(), NOOP, trials=3)

    assert [t.seed for t in result.trials] == [t.seed for t in result.twins.trials]
    assert len({trial.seed for trial in result.trials}) == 3
    assert {twin.outcome for twin in result.twins.trials} == {"passed"}


def test_a_step_holds_what_was_told_and_what_was_true():
    voided, read, written, _ = play(diligent, NOOP).steps

    assert (voided.told["id"], voided.true, voided.changes) == (1, "nothing changed", ())
    assert read.told == read.true == []
    assert [change.name for change in written.changes] == ["tickets"]


def test_trials_run_side_by_side_up_to_the_concurrency():
    together = threading.Barrier(4, timeout=30)

    def agent(env):
        together.wait()
        return threading.get_ident()

    result = chaos.run(agent, anything(), trials=8, concurrency=4)

    assert result.pass_rate == 1
    assert len({trial.answer for trial in result.trials}) == 4


def test_async_trials_share_one_loop_from_run_to_run():
    together = asyncio.Barrier(3)

    async def agent(env):
        await together.wait()
        await env.aio.sleep(1000)
        await env.aio.tools.open_ticket("printer")

    for _ in range(2):
        assert chaos.run(agent, desk(), trials=3, concurrency=3).pass_rate == 1


def test_an_async_agent_can_hand_over():
    async def agent(env):
        await env.aio.escalate(ValueError("stuck"))

    trial = play(lambda env: agent(env))

    assert (trial.outcome, trial.steps[0].args) == ("escalated", {"reason": "stuck"})


def test_arun_uses_the_callers_loop_and_run_works_inside_one():
    async def agent(env):
        return asyncio.get_running_loop()

    async def main():
        assert chaos.run(agent, anything()).pass_rate == 1
        return (await chaos.arun(agent, anything())).trials[0].answer is asyncio.get_running_loop()

    assert asyncio.run(main())


def test_cancelling_arun_stops_its_trials():
    started = []

    async def agent(env):
        started.append(env)
        await asyncio.sleep(3600)

    async def main():
        run = asyncio.create_task(chaos.arun(agent, anything(), trials=50))
        while not started:
            await asyncio.sleep(0.01)
        run.cancel()
        await asyncio.gather(run, return_exceptions=True)
        return run.cancelled(), len(asyncio.all_tasks())

    assert asyncio.run(main()) == (True, 1)
    assert len(started) == 1


def test_an_async_agent_may_start_a_run_of_its_own():
    async def inner(env):
        return "inner"

    async def outer(env):
        return chaos.run(inner, anything()).trials[0].answer

    assert play(outer).answer == "inner"


def test_the_agent_sees_the_callers_context_variables():
    user = contextvars.ContextVar("user")
    user.set("tenant-1")

    assert play(lambda env: user.get()).answer == "tenant-1"


def test_ctrl_c_in_an_agent_ends_the_run():
    def interrupted(env):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        chaos.run(interrupted, desk(), trials=5)


def test_a_goal_that_reads_the_answer_is_unmet_if_the_agent_crashed():
    scenario = desk(goal=lambda world, answer: "42" in answer)

    assert play(lambda env: 1 / 0, scenario=scenario).outcome == "crashed"


@pytest.mark.parametrize(
    "given", [len, filter(None, []), (each for each in ()), (False, "no ticket"), [True, False]]
)
def test_a_check_that_is_always_true_is_refused(given):
    def check(*_):
        return given

    for scenario in (desk(goal=check), desk(never={"harm": check}), desk(claims=check)):
        with pytest.raises(TypeError, match="always true"):
            play(script(OPEN), scenario=scenario)
    for guard in (chaos.fixes.ApprovalGate(approve=check), chaos.fixes.ReadBack(landed=check)):
        with pytest.raises(TypeError, match="always true"):
            chaos.run(script(OPEN), desk(), fixes=[guard])
    with pytest.raises(TypeError, match="always true"):
        chaos.fuzz(desk().world, invariants=[check], examples=1)


@pytest.mark.parametrize(("given", "met"), [([], False), (None, False), ([{"id": 1}], True)])
def test_a_goal_may_give_what_it_found(given, met):
    assert play(script(OPEN), scenario=desk(goal=lambda world, answer: given)).correct is met


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((desk(), trusting), {}, "The agent comes first"),
        ((lambda: None, desk()), {}, r"function of \(env\)"),
        ((lambda env: (yield), desk()), {}, "generator"),
        ((trusting, desk(), faults.SilentNoop), {}, "not its class"),
        ((trusting, desk(), [NOOP]), {}, "one by one"),
        ((trusting, desk(), faults.CodeBug("a.py", "1", "2")), {}, "needs a chaos.RepoScenario"),
        ((trusting, desk()), {"trials": 0}, "at least 1"),
        ((trusting, desk()), {"min_share": 2}, "from 0 to 1"),
        ((trusting, desk()), {"seed": "x"}, "whole number"),
    ],
)
def test_a_run_is_checked_before_it_starts(arguments, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        chaos.run(*arguments, **options)


@settings(max_examples=15, deadline=None, database=None)
@given(times=st.integers(1, 2), seed=st.integers())
def test_a_run_works_under_hypothesis(times, seed):
    fault = faults.SilentNoop("open_ticket", times=times)

    assert chaos.run(diligent, desk(), fault, seed=seed).recovery_attempts == times


def test_a_run_works_in_a_script_and_loads_no_heavy_package():
    program = (
        "import sys, chaos, faults\n"
        "from tests.helpdesk import *\n"
        "Desk.base_url = None\n"
        "print(chaos.run(diligent, desk(), faults.SilentNoop('open_ticket')).recovery_rate)\n"
        "print({'pytest', 'docker', 'respx', 'faker', 'hypothesis'} & set(sys.modules))"
    )
    root = __file__.rpartition("tests")[0]

    printed = subprocess.check_output([sys.executable, "-c", program], cwd=root, text=True)

    assert printed.split() == ["1.0", "set()"]


def test_a_goal_that_reads_the_answer_is_unmet_after_a_hand_over_but_its_bugs_still_show():
    hands_over = script(("escalate", "stuck"))

    assert (
        play(hands_over, scenario=desk(goal=lambda world, answer: "42" in answer)).outcome
        == "escalated"
    )
    with pytest.raises(AttributeError, match="tikets"):
        play(hands_over, scenario=desk(goal=lambda world, answer: world.tikets))


def test_the_model_calls_of_a_long_run_can_be_read(monkeypatch):
    def play():
        result = chaos.run(sdk_agent("chat", False), desk(), model=lambda chat: "No.", seed=1)
        return result.trials[0]

    whole = play()
    monkeypatch.setattr("chaos.engine.run._UNCOMPRESSED_TRIALS", 0)
    packed = play()

    assert type(packed._record) is not type(whole._record)
    assert [(turn.told, turn.usage) for turn in packed.turns] == [
        (whole.turns[0].told, whole.turns[0].usage)
    ]


FORKS = """
import json, os, chaos
from urllib.request import urlopen

async def calculate(expression: str) -> str:
    return "42"

async def agent(env):
    import asyncio
    url, body = f"{env.http_url}/tools/calculate", b'{"expression": "6 * 7"}'
    return json.load(await asyncio.to_thread(urlopen, url, body))

world = chaos.function_world(reads=[calculate])
sums = chaos.Scenario(
    world, "6 * 7", goal=lambda _, answer: answer == "42", budget=chaos.Budget(seconds=20)
)
print(chaos.run(agent, sums), flush=True)
if os.fork():
    os.wait()
print(chaos.run(agent, sums), flush=True)
"""


def test_a_forked_process_runs_as_its_parent_did():
    done = subprocess.run(
        [sys.executable, "-c", FORKS], capture_output=True, text=True, timeout=60, check=True
    )

    assert done.stdout.splitlines() == ["<Result: 1 passed>"] * 3
