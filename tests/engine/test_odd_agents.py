import asyncio
import itertools
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from inspect import CO_GENERATOR

import httpx
import pytest

import chaos
import faults
from chaos.types import Stopped

_WHILE_RUNNING = (
    "engine/worker_pool.py",
    "engine/run.py",
    "engine/trial_execution.py",
    "engine/runner.py",
)


class Counter(chaos.World):
    base_url = "https://counter.test"

    def setup(self):
        self.count = 0

    @chaos.write(http="POST /add")
    def add(self) -> int:
        before = self.count
        threading.Event().wait(0)  # Lets another thread in.
        self.count = before + 1
        return self.count

    @chaos.read
    def total(self) -> int:
        return self.count


def reach(count, **options):
    return chaos.Scenario(Counter, "Add.", goal=lambda world, _: world.count == count, **options)


def by_thread(env):
    with ThreadPoolExecutor(16) as threads:
        return sorted(threads.map(lambda _: env.tools.add(), range(100)))


def by_loop_in_each_thread(env):
    with ThreadPoolExecutor(16) as threads:
        return sorted(threads.map(lambda _: asyncio.run(env.aio.tools.add()), range(100)))


def by_loopback(env):
    client = httpx.Client(base_url=env.http_url, timeout=60)  # For a busy machine.
    with ThreadPoolExecutor(16) as threads, client:
        return sorted(threads.map(lambda _: client.post("/add").json(), range(100)))


@pytest.mark.parametrize("agent", [by_thread, by_loop_in_each_thread, by_loopback])
def test_calls_from_many_threads_are_made_one_at_a_time_in_their_own_trial(agent):
    scenario = reach(97, budget=chaos.Budget(steps=100))
    lost = faults.SilentNoop("add", on=10, times=3)
    result = chaos.run(agent, scenario, lost, trials=3, concurrency=3, twins=False)
    for trial in result.trials:
        assert trial.correct
        assert [step.number for step in trial.steps] == [*range(1, 101)]
        assert trial.answer == sorted([*range(1, 98), 10, 10, 10])


def test_a_thread_that_goes_on_calling_changes_no_trial(monkeypatch):
    monkeypatch.setattr("chaos.engine.background_work.WAIT_SECONDS", 0.01)
    threads, refused = [], []

    def agent(env):
        def for_ever():
            try:
                while True:
                    env.tools.add()
            except Stopped:
                refused.append(env.seed)

        threads.append(threading.Thread(target=for_ever))
        threads[-1].start()
        return env.tools.add()

    result = chaos.run(agent, reach(1, budget=chaos.Budget(steps=10**6)), trials=10)
    for thread in threads:
        thread.join()
    assert sorted(refused) == sorted(trial.seed for trial in result.trials)
    assert [t.state["count"] for t in result.trials] == [len(t.steps) for t in result.trials]


def test_tools_kept_from_an_earlier_trial_do_not_reach_the_next():
    kept = []

    def agent(env):
        kept.append(env.tools.add)
        kept[0]()
        return "STATUS: done"

    first, second = chaos.run(agent, reach(1), trials=2).trials
    assert (first.outcome, second.outcome, second.steps) == ("passed", "crashed", [])
    assert "made for an earlier trial" in second.error


def exits(env):
    env.tools.add()
    sys.exit(0)


async def exits_on_the_loop(env):
    await env.aio.tools.add()
    sys.exit(0)


async def exits_in_a_task(env):
    await asyncio.gather(exits_on_the_loop(env))


async def exits_in_a_group(env):
    async with asyncio.TaskGroup() as group:
        group.create_task(exits_on_the_loop(env))


@pytest.mark.parametrize("agent", [exits, exits_on_the_loop, exits_in_a_task, exits_in_a_group])
def test_sys_exit_is_a_crash_of_that_trial_alone(agent):
    result = chaos.run(agent, reach(1, budget=chaos.Budget(seconds=20)), trials=3, concurrency=2)
    assert [(t.outcome, t.error[:10]) for t in result.trials] == [("crashed", "SystemExit")] * 3


def test_sys_exit_does_not_end_the_loop_of_aruns_caller():
    assert asyncio.run(chaos.arun(exits_on_the_loop, reach(1))).trials[0].outcome == "crashed"


@pytest.mark.parametrize("where", ["setup", "total"])
def test_sys_exit_in_a_world_is_an_error_and_never_a_clean_exit(where):
    leaving = type("Leaving", (Counter,), {where: lambda self: sys.exit(0)})
    scenario = chaos.Scenario(leaving, "Add.", goal=lambda *_: True)
    with pytest.raises(RuntimeError, match=r"called sys.exit\(0\)"):
        chaos.run(lambda env: env.tools.total(), scenario)


def test_a_stray_generator_exit_is_a_crash():
    def agent(env):
        raise GeneratorExit

    assert chaos.run(agent, reach(0)).trials[0].outcome == "crashed"


def test_a_nested_run_is_a_run_of_its_own():
    def over_http(env):
        httpx.post("https://counter.test/add")

    def agent(env):
        over_http(env)
        inner = chaos.run(over_http, reach(1), faults.SilentNoop("add"), twins=False, trials=2)
        over_http(env)
        return [len(trial.steps) for trial in inner.trials]

    for trial in chaos.run(agent, reach(2), trials=2, concurrency=2).trials:
        assert (trial.outcome, trial.answer, len(trial.steps)) == ("passed", [1, 1], 2)


def test_a_nested_run_ends_with_the_trial_that_started_it():
    inner_threads = []

    def waits(env):
        inner_threads.append(threading.current_thread())
        while True:
            env.sleep(1)

    def agent(env):
        chaos.run(waits, reach(0))

    (trial,) = chaos.run(agent, reach(0, budget=chaos.Budget(seconds=0.3))).trials
    assert trial.outcome == "runaway"
    inner_threads[0].join(30)
    assert not inner_threads[0].is_alive()


def ctrl_c_at(nth):
    """Python handles a signal as a function starts, and as a built-in one returns."""
    places = itertools.count(1)

    def profile(frame, event, arg):
        code = frame.f_code  # Python ignores what a generator raises while it is being discarded.
        ours = code.co_filename.endswith(_WHILE_RUNNING) and not code.co_flags & CO_GENERATOR
        if ours and event in ("call", "c_return") and next(places) == nth:
            raise KeyboardInterrupt

    return profile


def test_ctrl_c_at_any_moment_ends_the_run_and_spoils_no_later_one():
    def agent(env):
        httpx.post("https://counter.test/add")

    for nth in itertools.count(1):
        sys.setprofile(ctrl_c_at(nth))
        try:
            result = chaos.run(agent, reach(1), trials=2, concurrency=2)
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        for thread in threading.enumerate():
            if thread.name == "chaos-trial":
                thread.join(30)
                assert not thread.is_alive()
    assert nth > 20
    assert result.pass_rate == 1


def test_a_real_ctrl_c_stops_a_run_that_is_waiting():
    started = threading.Barrier(2, action=lambda: os.kill(os.getpid(), signal.SIGINT))
    begun = []

    def agent(env):
        begun.append(env.seed)
        started.wait()
        env.tools.add()

    with pytest.raises(KeyboardInterrupt):
        chaos.run(
            agent, reach(1), faults.Slow("add", seconds=200), trials=50, concurrency=2, twins=False
        )
    assert len(begun) == 2


@pytest.mark.parametrize(
    ("agent", "told"),
    [
        (lambda task: task.split(), True),
        (lambda task: "Do: " + task, True),
        (lambda task: "refund" in task, True),
        (lambda task: " ".join([task]), True),
        (lambda env: env.tols, False),
        (lambda env: env.task + 1, False),
    ],
)
def test_an_agent_that_takes_env_for_its_task_is_told_how_to_get_that(agent, told):
    sums = chaos.Scenario(chaos.mocks.Calculator, "6 * 7", goal=lambda *_: True)

    assert ("lambda env: agent(env.task)" in chaos.run(agent, sums).trials[0].error) is told
