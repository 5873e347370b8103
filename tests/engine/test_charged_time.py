"""The time budget counts the agent's time, and not the harness's or a debugger's."""

import asyncio
import subprocess
import sys
import textwrap
import threading
import time
import types
from dataclasses import dataclass
from unittest import mock

import httpx
import pytest
from freezegun import freeze_time

import chaos
import faults

BRIEF = chaos.Budget(seconds=1)


def outlast_the_budget(*_):
    threading.Event().wait(1.2)


class Counter(chaos.World):
    base_url = "https://counter.test"

    def setup(self):
        self.count = 0

    @chaos.write(http="POST /add")
    def add(self) -> int:
        self.count += 1
        return self.count


def reach_one(world=Counter, **options):
    options.setdefault("budget", BRIEF)
    return chaos.Scenario(world, "Add.", goal=lambda world, _: world.count == 1, **options)


def adds(env):
    env.tools.add()


def outcome(*arguments, **options):
    return chaos.run(*arguments, twins=False, min_share=0, **options).trials[0].outcome


def test_a_slow_never_check_is_not_charged():
    slow = {"slow": lambda world: bool(world.count and outlast_the_budget())}

    assert outcome(adds, reach_one(never=slow)) == "passed"


def test_a_slow_snapshot_is_not_charged():
    rows = []

    def snapshot():
        if rows:
            outlast_the_budget()
        return list(rows)

    world = chaos.function_world(writes={"add": lambda: rows.append(1)}, snapshot=snapshot)

    assert (
        outcome(adds, chaos.Scenario(world, "Add.", goal=lambda *_: rows, budget=BRIEF)) == "passed"
    )


def test_a_slow_tool_is_charged():
    class Slow(Counter):
        @chaos.write
        def add(self) -> None:
            self.count += 1
            outlast_the_budget()

    own = chaos.function_world(writes={"add": lambda: outlast_the_budget()})

    assert outcome(adds, reach_one(Slow)) == "runaway"
    assert (
        outcome(adds, chaos.Scenario(own, "Add.", goal=lambda *_: True, budget=BRIEF)) == "runaway"
    )


def test_a_slow_guard_is_charged():
    @dataclass(frozen=True)
    class Slow(chaos.fixes.Guard):
        def handle(self, call):
            yield call.proceed()
            outlast_the_budget()

    assert outcome(adds, reach_one(), fixes=[Slow()]) == "runaway"


def test_a_slow_model_is_charged():
    def agent(env):
        adds(env)
        body = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}
        httpx.post(f"{env.model_url}/v1/chat/completions", json=body, trust_env=False)

    assert outcome(agent, reach_one(), model=lambda _: outlast_the_budget() or "hi") == "runaway"


def test_time_at_a_pdb_prompt_is_not_charged_and_time_after_it_is(tmp_path):
    script = """
        import threading, chaos

        def agent(env):
            breakpoint()
            threading.Event().wait(float(env.task))
            return env.tools.calculate("6 * 7")

        for wait in ("0", "1.5"):
            sums = chaos.Scenario(
                chaos.mocks.Calculator, wait, goal=lambda *_: True, budget=chaos.Budget(seconds=1)
            )
            print("outcome:", chaos.run(agent, sums).trials[0].outcome, flush=True)
    """
    (tmp_path / "debug.py").write_text(textwrap.dedent(script))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    outcomes = []
    with subprocess.Popen(
        [sys.executable, "-E", "-u", "debug.py"], cwd=tmp_path, **pipes
    ) as python:
        for line in python.stdout:
            if line.startswith("->"):
                threading.Event().wait(2)
                print("continue", file=python.stdin, flush=True)
            outcomes += line.partition("outcome:")[2].split()

    assert outcomes == ["passed", "runaway"]


def test_with_an_ide_debugger_attached_time_is_not_limited(monkeypatch):
    pydevd = types.SimpleNamespace(get_global_debugger=object)  # Stands in for the real module.
    monkeypatch.setitem(sys.modules, "pydevd", pydevd)

    assert outcome(lambda env: outlast_the_budget() or adds(env), reach_one()) == "passed"


def retries(env):
    for _ in range(3):
        try:
            return env.tools.add()
        except chaos.ToolError as error:
            time.sleep(error.retry_after or 1)
    return None


async def awaits(env):
    return await env.aio.tools.add()


def gives_up_over_http(env):
    with pytest.raises(httpx.ReadTimeout):
        httpx.post("https://counter.test/add", timeout=0.1)
    return env.tools.add()


@pytest.mark.parametrize("date", ["1999-03-04", "2099-03-04"])
@pytest.mark.parametrize(
    ("agent", "fault", "expected"),
    [
        (retries, faults.ErrorReply(), "recovered"),
        (retries, faults.RateLimit(retry_after=30), "recovered"),
        (adds, faults.SilentNoop(), "false_success"),
        (awaits, faults.Slow(seconds=0.1), "tolerated"),
        (gives_up_over_http, faults.Slow(seconds=5), "false_success"),
    ],
)
def test_freezegun_around_a_run_changes_no_verdict(agent, fault, expected, date):
    scenario = reach_one(budget=chaos.Budget(seconds=60))
    thawed = outcome(agent, scenario, fault, seed=1)
    with freeze_time(date):
        assert outcome(agent, scenario, fault, seed=1) == thawed
    assert thawed == expected


def test_the_time_budget_runs_out_under_freezegun():
    async def waits_for_ever(env):
        await asyncio.Event().wait()

    with freeze_time("2024-03-04"):
        assert outcome(waits_for_ever, reach_one(budget=chaos.Budget(seconds=0.2))) == "runaway"


def test_a_datetime_parameter_works_when_the_first_run_is_frozen():
    script = """
        from __future__ import annotations
        from datetime import date, datetime
        import chaos, freezegun

        class Diary(chaos.World):
            @chaos.read
            def look(self, at: datetime, until: date | None) -> int:
                return at.hour

        def agent(env):
            return env.tools.look("2024-05-01T03:00:00", "2024-05-02")

        with freezegun.freeze_time("2024-03-04"):
            print(chaos.run(agent, chaos.Scenario(Diary, "Go.", goal=lambda *_: True)).trials[0].answer)
        import pydantic
        print(pydantic.TypeAdapter(datetime).validate_python("2024-05-01T04:00:00").hour)
    """
    python = [sys.executable, "-c", textwrap.dedent(script)]

    assert subprocess.check_output(python, text=True).split() == ["3", "4"]


def test_a_trial_is_not_charged_while_the_harness_keeps_the_cpu_for_another():
    checked = threading.Event()

    def busy_check(world):
        until = time.thread_time() + 1.5
        while world.count and time.thread_time() < until:
            pass
        if world.count:
            checked.set()
        return False

    agents = iter([adds, lambda env: checked.wait(60)])
    scenario = chaos.Scenario(
        Counter, "Go.", goal=lambda *_: True, never={"busy": busy_check}, budget=BRIEF
    )
    with mock.patch("time.process_time", time.monotonic):  # As if no other process wanted the CPU.
        result = chaos.run(lambda env: next(agents)(env), scenario, trials=2, concurrency=2)

    assert [trial.outcome for trial in result.trials] == ["passed", "passed"]
