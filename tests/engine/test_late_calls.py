"""Work that an agent leaves running is waited for. A call after that is refused, and reported."""

import asyncio
import contextlib
import queue
import re
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import httpx
import pytest

import chaos
from chaos.engine import background_work, pipeline
from chaos.transports.thread_attribution import patched_threads

SUMS = chaos.Scenario(chaos.mocks.Calculator, "6 * 7", goal=lambda *_: True)


CANCELLED = chaos.Scenario(
    chaos.mocks.Payments,
    lambda world: next(iter(world.customers)),
    goal=lambda *_: True,
    never={"charged": lambda world: world.charges},
)


def charge_later(env):
    threading.Event().wait(0.05)
    env.tools.charge(env.task, 1200)


def leaves_a_job(env):
    pool = ThreadPoolExecutor()
    pool.submit(charge_later, env)
    pool.shutdown(wait=False)


async def leaves_a_task(env):
    async def later():
        await asyncio.sleep(0.05)
        await env.aio.tools.charge(env.task, 1200)

    return bool(asyncio.create_task(later()))


def leaves_a_thread(env):
    threading.Thread(target=charge_later, args=[env]).start()


@pytest.mark.parametrize(
    "agent",
    [
        leaves_a_thread,
        lambda env: threading.Thread(target=leaves_a_thread, args=[env]).start(),
        lambda env: threading.Timer(0.05, env.tools.charge, [env.task, 1200]).start(),
        leaves_a_job,
        leaves_a_task,
    ],
    ids=["a thread", "a thread's thread", "a timer", "a pool's job", "a task"],
)
def test_a_write_soon_after_the_agent_has_returned_is_judged(agent):
    assert chaos.run(agent, CANCELLED).trials[0].harms == ["charged"]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="A task hides its context.")
def test_so_is_one_by_a_task_on_the_callers_loop():
    assert asyncio.run(chaos.arun(leaves_a_task, CANCELLED)).trials[0].harms == ["charged"]


def test_a_poller_that_is_left_running_does_not_make_a_runaway(recwarn):
    def poll(env):
        threading.Event().wait(0.2)
        with contextlib.suppress(BaseException):
            while True:
                env.tools.calculate("1 + 1")

    result = chaos.run(lambda env: threading.Thread(target=poll, args=[env]).start(), SUMS)

    assert result.trials[0].outcome == "passed"


def run_and_keep(make_call, scenario=SUMS, **options):
    kept = []
    result = chaos.run(lambda env: kept.append(make_call(env)), scenario, **options)
    return result.trials[0], kept[0]


def test_a_late_python_call_warns_once_and_is_not_a_step():
    trial, calculate = run_and_keep(lambda env: env.tools.calculate)

    def call_three_times():
        for _ in range(3):
            with contextlib.suppress(BaseException):
                calculate("1 + 1")

    with pytest.warns(RuntimeWarning, match="trial 0 called calculate after it had") as caught:
        call_three_times()

    assert (len(caught), trial.steps) == (1, [])


@pytest.mark.parametrize(
    ("url", "path"), [("http_url", "/tools/calculate"), ("model_url", "/v1/chat/completions")]
)
def test_a_late_request_over_loopback_warns(url, path):
    _, base = run_and_keep(lambda env: getattr(env, url), model="https://provider.test")

    with pytest.warns(RuntimeWarning, match=f"called POST {path} after it had returned"):
        assert httpx.post(base + path, json={}, trust_env=False).status_code == 404


def test_an_agent_that_ran_out_of_budget_gets_no_such_warning():
    def agent(env):
        for _ in range(5):
            with contextlib.suppress(BaseException):
                env.tools.calculate("1 + 1")

    brief = chaos.Scenario(SUMS.world, "Go.", goal=lambda *_: True, budget=chaos.Budget(steps=1))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        assert chaos.run(agent, brief).trials[0].outcome == "runaway"

    assert not [each for each in caught if each.category is RuntimeWarning]


def ping() -> None:
    pass


@pytest.mark.parametrize("cancels", [False, True])
def test_a_task_that_is_left_running_warns_unless_the_agent_cancelled_it(cancels, recwarn):
    async def later(env):
        await asyncio.Event().wait()

    async def agent(env):
        task = asyncio.create_task(later(env))
        await asyncio.sleep(0)
        return cancels and task.cancel()

    chaos.run(agent, SUMS)

    warned = [each for each in recwarn if "later was still running as a task" in str(each.message)]
    assert len(warned) == (not cancels)


@pytest.mark.parametrize("kind", ["thread", "timer"])
@pytest.mark.parametrize("patches", [nullcontext(), patched_threads], ids=["", "held for good"])
def test_a_thread_that_outlives_the_interception_of_a_function_warns(kind, patches):
    done = threading.Event()
    thread = (
        threading.Thread(target=lambda: done.wait(60))
        if kind == "thread"
        else threading.Timer(60, ping)
    )
    world = chaos.function_world(reads=[f"{__name__}.ping"])

    try:
        with (
            patches,
            pytest.warns(RuntimeWarning, match=f"left the thread {re.escape(thread.name)} running"),
        ):
            chaos.run(
                lambda env: thread.start(), chaos.Scenario(world, "Go.", goal=lambda *_: True)
            )
    finally:
        done.set()
        getattr(thread, "cancel", int)()


@pytest.fixture
def full_waits(monkeypatch):
    """For each wait for leftover work, whether it was still wanted when its time was up."""
    waits, wind_down = [], pipeline.ToolPipeline.wind_down

    def noting(self, is_busy, seconds):
        answers = []
        wind_down(self, lambda: answers.append(is_busy()) or answers[-1], seconds)
        waits.append(answers[-1])

    monkeypatch.setattr(pipeline.ToolPipeline, "wind_down", noting)
    monkeypatch.setattr(background_work, "WAIT_SECONDS", 1)
    return waits


@pytest.mark.filterwarnings("ignore:The agent in")
def test_a_heartbeat_task_is_waited_for_once_in_a_run(full_waits):
    async def heartbeat():
        while True:
            await asyncio.sleep(0.2)

    async def agent(env):
        return bool(asyncio.create_task(heartbeat()))

    chaos.run(agent, SUMS, trials=3)

    assert full_waits == [True, False, False]


def test_an_idle_thread_is_waited_for_again_only_when_it_has_work(full_waits):
    queues = []

    def work(jobs):
        while env := jobs.get():
            charge_later(env)

    def agent(env):
        queues.append(jobs := queue.Queue())
        threading.Thread(target=work, args=[jobs], daemon=True).start()
        if len(queues) == 3:
            jobs.put(env)

    result = chaos.run(agent, CANCELLED, trials=3)
    for jobs in queues:
        jobs.put(None)

    assert [trial.harms for trial in result.trials] == [[], [], ["charged"]]
    assert full_waits[:2] == [True, False]
