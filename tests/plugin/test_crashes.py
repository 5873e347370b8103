"""A crash keeps its traceback, in the failure, the report and the debugger."""

import asyncio
import gc
import json
import sys
import weakref

import pytest

import chaos
import faults
from chaos.cli.main import main

SUMS = chaos.Scenario(chaos.mocks.Calculator, "6 * 7", goal=lambda world, answer: True)
KEY = "sk-proj-" + "a1B2c3D4" * 5


def traceback_of(agent, *injected):
    (trial,) = chaos.run(agent, SUMS, *injected).trials
    assert trial.outcome == "crashed"
    return trial.traceback


def functions_in(traceback):
    return [line.rpartition(" in ")[2] for line in traceback.splitlines() if 'File "' in line]


def look_up():
    return {}["missing"]


def test_a_traceback_has_the_agents_frames_and_their_source():
    def agent(env):
        look_up()

    traceback = traceback_of(agent)

    assert functions_in(traceback) == ["agent", "look_up"]
    assert traceback.endswith("return {}[\"missing\"]\nKeyError: 'missing'")


def test_an_uncaught_tool_error_ends_at_the_agents_call():
    def agent(env):
        env.tools.calculate(env.task)

    async def async_agent(env):
        await env.aio.tools.calculate(env.task)

    assert functions_in(traceback_of(agent, faults.ErrorReply())) == ["agent"]
    assert functions_in(traceback_of(async_agent, faults.ErrorReply())) == ["async_agent"]


def test_causes_notes_and_the_members_of_a_group_are_kept():
    async def task():
        try:
            look_up()
        except KeyError as error:
            error.add_note("while planning")
            raise RuntimeError("no plan") from error

    async def agent(env):
        async with asyncio.TaskGroup() as group:
            group.create_task(task())

    traceback = traceback_of(agent)

    assert functions_in(traceback) == ["agent", "__aexit__", "task", "look_up", "task"]
    assert "while planning" in traceback
    assert "RuntimeError: no plan" in traceback


def test_a_runaway_recursion_and_a_huge_message_are_shortened():
    def ping(env):
        return pong(env)

    def pong(env):
        return ping(env)

    def shouts(env):
        raise ValueError("a" * 10**6 + "\n" * 10**4)

    assert len(functions_in(traceback_of(ping))) == 61
    assert len(traceback_of(shouts)) < 3000


def test_secrets_are_redacted(monkeypatch):
    monkeypatch.setenv("BILLING_TOKEN", KEY)

    def agent(env):
        raise PermissionError(f"{KEY} was refused")

    assert traceback_of(agent).endswith("PermissionError: [redacted] was refused")


def test_a_program_keeps_the_end_of_its_standard_error(monkeypatch):
    monkeypatch.setenv("BILLING_TOKEN", KEY)
    source = f"import sys; print(*range(500), '{KEY}', sep='\\n', file=sys.stderr); sys.exit(3)"

    lines = traceback_of(chaos.command([sys.executable, "-c", source])).splitlines()

    assert (len(lines), lines[-2:]) == (61, ["499", "[redacted]"])


def test_giving_up_is_no_crash():
    def agent(env):
        raise chaos.GiveUp("I cannot")

    assert chaos.run(agent, SUMS).trials[0].traceback is None


def test_a_result_keeps_no_frame_alive():
    class Local:
        pass

    alive = weakref.WeakSet()

    def agent(env):
        alive.add(local := Local())
        raise ValueError(local)

    result = chaos.run(agent, SUMS, trials=20)
    gc.collect()

    assert (len(result.trials), len(alive)) == (20, 0)


SUITE = """
    import asyncio, json, time
    import chaos, pytest

    sums = chaos.Scenario(chaos.mocks.Calculator, "6 * 7", goal=lambda world, answer: True)

    def parse_plan(env):
        clue = 6 * 7
        time.sleep(0.02)
        json.loads("not json")

    async def in_a_group(env):
        async def task():
            parse_plan(env)

        async with asyncio.TaskGroup() as group:
            group.create_task(task())

    def test_result():
        assert chaos.run(parse_plan, sums, trials=8)

    def test_metric():
        assert chaos.run(in_a_group, sums).pass_rate == 1

    def test_gate():
        chaos.gate(parse_plan, sums)
"""


@pytest.mark.parametrize("options", [[], ["-n2", "--chaos-split=2"]], ids=["serial", "split"])
def test_the_failure_and_every_stored_trial_show_the_traceback(pytester, capsys, options):
    pytester.makepyfile(SUITE)

    result = pytester.runpytest_subprocess("-ktest_result", "--chaos-report=out", *options)

    result.stdout.fnmatch_lines(["*, in parse_plan", '*json.loads("not json")', "*, in loads"])
    files = sorted(pytester.path.glob("out/trials/*.json"))
    assert len(files) == 8
    for file in files:
        assert "in parse_plan" in json.loads(file.read_text())["trajectory"]["ending"]["traceback"]
    capsys.readouterr()
    main(["show", str(files[-1])])
    assert ", in parse_plan\n" in capsys.readouterr().out


def test_pdb_opens_in_the_agents_frame_below_the_test(pytester):
    pytester.makepyfile(SUITE)
    commands = "p f'clue={clue}'\nwhere\ncontinue\n" * 3

    result = pytester.run(sys.executable, "-m", "pytest", "--pdb", stdin=commands.encode())

    for test in ("result", "metric", "gate"):
        result.stdout.fnmatch_lines([f"  *.py(*)test_{test}()", "> *.py(*)parse_plan()"])
    assert result.stdout.str().count("'clue=42'") == 3
    result.assert_outcomes(failed=3)

    pytester.makepyfile(
        SUITE + "\n    def test_other():\n        chaos.run(parse_plan, sums); 1 / 0"
    )

    result = pytester.run(sys.executable, "-m", "pytest", "--pdb", "-ktest_other", stdin=b"c\n")

    result.stdout.fnmatch_lines(["> *.py(*)test_other()"])
