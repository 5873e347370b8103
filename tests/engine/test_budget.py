import asyncio
import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import chaos
import faults
from tests.helpdesk import HOURS, OPEN, desk, play, script

BRIEF = desk(budget=chaos.Budget(seconds=0.3))
FIVE_STEPS = desk(budget=chaos.Budget(steps=5))


def test_the_last_step_of_the_budget_may_be_used():
    assert play(script(*[HOURS] * 4, OPEN), scenario=FIVE_STEPS).outcome == "passed"


def test_a_refused_call_is_no_step_and_changes_nothing():
    trial = play(script(*[HOURS] * 5, OPEN), scenario=FIVE_STEPS)

    assert (trial.outcome, len(trial.steps), trial.state["tickets"]) == ("runaway", 5, {})


def test_swallowing_the_stop_does_not_undo_it():
    def sly(env):
        env.tools.open_ticket("printer")
        for _ in range(10):
            with contextlib.suppress(BaseException):
                env.tools.hours()
        return "STATUS: done"

    trial = play(sly, scenario=FIVE_STEPS)

    assert (trial.outcome, trial.ok, len(trial.steps)) == ("runaway", False, 5)


def test_threads_share_one_budget():
    def swarm(env):
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda _: env.tools.hours(), range(100)))

    trial = play(swarm, scenario=FIVE_STEPS)

    assert (trial.outcome, [step.number for step in trial.steps]) == ("runaway", [1, 2, 3, 4, 5])


def spins(env):
    while True:
        pass


def naps(env):
    time.sleep(3600)


def dozes(env):
    while True:
        env.sleep(1e6)


async def awaits(env):
    await asyncio.sleep(3600)


async def spins_on_the_loop(env):
    spins(env)


@pytest.mark.filterwarnings("error:The agent in trial")
@pytest.mark.parametrize("agent", [spins, naps, dozes, awaits, spins_on_the_loop])
def test_time_runs_out_whatever_the_agent_is_doing(agent):
    assert play(agent, scenario=BRIEF).outcome == "runaway"


@pytest.mark.filterwarnings("error:The agent in trial")
def test_time_runs_out_for_the_agent_and_not_for_the_caller_of_a_gate():
    with pytest.raises(AssertionError, match="runaway"):
        chaos.gate(spins, BRIEF, good=0.99, bad=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("on_the_loop", [False, True])
def test_an_agent_that_cannot_be_stopped_is_left_behind_with_a_warning(on_the_loop):
    release, first = threading.Event(), iter([True])

    def blocked(env):
        if next(first, False):
            release.wait()
        env.tools.open_ticket("printer")

    async def blocks_the_loop(env):
        blocked(env)

    scenario = desk(budget=chaos.Budget(seconds=1))
    with pytest.warns(RuntimeWarning, match="trial 0 .* abandoned"):
        result = chaos.run(blocks_the_loop if on_the_loop else blocked, scenario, trials=2)
    release.set()

    assert [trial.outcome for trial in result.trials] == ["runaway", "passed"]


def test_tasks_that_an_agent_leaves_are_cancelled():
    cancelled = threading.Event()

    async def heartbeat():
        try:
            await asyncio.sleep(3600)
        finally:
            cancelled.set()

    async def agent(env):
        task = asyncio.create_task(heartbeat())
        await env.aio.tools.hours()
        return task

    play(agent)

    assert cancelled.wait(30)


def test_a_call_after_the_trial_is_refused_for_good():
    env = play(lambda env: env).answer

    with pytest.raises(BaseException, match="trial is over") as caught:
        env.tools.hours()
    assert not isinstance(caught.value, Exception)


@pytest.mark.parametrize("limit", [{"tokens": 100}, {"dollars": 1}])
def test_a_limit_that_cannot_be_measured_is_an_error(limit):
    with pytest.raises(ValueError, match="cannot be enforced"):
        play(script(OPEN), scenario=desk(budget=chaos.Budget(**limit)))


def backs_off(env):
    try:
        env.tools.open_ticket("printer")
    except chaos.ToolError as error:
        time.sleep(error.retry_after)
        env.tools.open_ticket("printer")


def backs_off_in_a_pool(env):
    with ThreadPoolExecutor() as pool:
        pool.submit(backs_off, env).result()


@pytest.mark.parametrize("agent", [backs_off, backs_off_in_a_pool])
def test_sleep_is_skipped_while_backing_off(agent):
    real = time.sleep
    trial = play(agent, faults.RateLimit("open_ticket", retry_after=100))

    assert trial.outcome == "recovered"
    assert trial.steps[1].began.clock == pytest.approx(100.02)
    assert time.sleep is real


def test_sleep_is_real_before_a_fault_and_after_recovery():
    def agent(env):
        time.sleep(0.1)
        backs_off(env)
        time.sleep(0.1)
        env.tools.hours()

    last = play(agent, faults.RateLimit("open_ticket", retry_after=100)).steps[-1]

    assert last.began.clock == pytest.approx(100.03)
    assert last.began.wall >= 0.2


def test_real_waiting_counts_toward_a_retry_after_and_a_delay():
    async def patient(env):
        for _ in range(3):
            with contextlib.suppress(chaos.ToolError):
                await env.aio.tools.open_ticket("printer")
            await asyncio.sleep(0.2)
        return await env.aio.tools.list_tickets()

    limited = faults.RateLimit("open_ticket", retry_after=0.15, times=2)
    delayed = faults.DelayedWrite("open_ticket", seconds=0.15)
    result = chaos.run(patient, desk(), limited, delayed, twins=False)

    assert result.repeated_failure_rate == 0
    assert len(result.trials[0].answer) == 1


def test_a_trial_that_blocks_the_loop_does_not_spend_the_others_time():
    async def blocks(env):
        time.sleep(0.5)
        await env.aio.tools.open_ticket("printer")

    scenario = desk(budget=chaos.Budget(seconds=2))

    assert chaos.run(blocks, scenario, trials=6, concurrency=6).pass_rate == 1
