import re

import pytest

from tests.plugin.workers.suites import run, write

SEVERAL_RUNS = """
@pytest.fixture
def scenario():
    return desk()

def test_two_runs(scenario):
    first = chaos.run(flaky("first"), scenario, NOOP, trials=8)
    assert [trial.index for trial in first.trials] == list(range(8))
    second = chaos.run(flaky("second"), scenario, NOOP, trials=12, concurrency=2)
    with open("judged", "a") as file:
        print(first.trials, first.twins.trials, second.trials, second, file=file)
    assert second.recovery_rate == 1

def test_left_out():
    assert False
"""


def explanation(ran):
    ((name, text),) = ran.verdicts
    return name, text[text.index("assert second") :]


def test_a_split_test_is_judged_once_on_the_trials_of_a_serial_run(tmp_path):
    folder = write(tmp_path, SEVERAL_RUNS)
    serial = run(folder, "--chaos-split=2", "-k", "two_runs", name="serial")

    split = run(folder, "--chaos-split=2", "-k", "two_runs", "-n2", "--dist=loadfile")

    shares = re.search(r"test_two_runs was split: gw0 ran (\d+), gw1 ran (\d+)", split.output)
    assert sum(map(int, shares.groups())) == 20
    assert (split.status, serial.status) == (1, 1)
    assert "1 failed in" in split.output
    assert explanation(split) == explanation(serial)
    serial_result, split_result = (folder / "judged").read_text().splitlines()
    assert split_result == serial_result
    assert split.report == serial.report


@pytest.mark.slow
def test_what_cannot_be_split_runs_once_and_a_helpers_error_is_the_tests(tmp_path):
    write(
        tmp_path,
        """
pytestmark = pytest.mark.chaos(split=2)

def counted(env):
    with open("played", "a") as file:
        file.write("x")
    return diligent(env)

def test_gate_between_runs():
    chaos.run(flaky("gate"), desk(), NOOP, trials=4)
    gated = chaos.gate(counted, desk(), NOOP, twins=False)
    chaos.run(counted, desk(), trials=3)
    assert len(open("played").read()) == len(gated.trials) + 3

def test_error():
    scenario = desk(goal=lambda world, answer: 1 / owns("test_error") > 0)
    chaos.run(flaky("error"), scenario, trials=4)

def test_answer():
    chaos.run(lambda env: Desk, anything())

@pytest.fixture
def different():
    if not owns("test_different"):
        meet("different")
    return os.getpid()

def test_different(different):
    def agent(env):
        meet("different")
        return os.getpid()
    result = chaos.run(agent, anything(), trials=4, seed=different)
    assert {trial.answer for trial in result.trials} == {os.getpid()}
""",
    )

    ran = run(tmp_path, "-n2", "--dist=loadscope")

    verdicts = dict(ran.verdicts)
    assert verdicts["test_gate_between_runs"] is verdicts["test_different"] is None
    assert re.search(r"error on gw\d:.*ZeroDivisionError", verdicts["test_error"], re.S)
    assert "cannot be split, as the answer <class" in verdicts["test_answer"]
    assert "test_different: there, the test makes a different run" in ran.output


@pytest.mark.slow
def test_if_the_owner_dies_its_trials_are_lost_and_its_helper_leaves(tmp_path):
    write(
        tmp_path,
        """
def test_it():
    played = []
    def agent(env):
        played.append(env)
        if not owns("test_it") or len(played) == 1:
            meet("both")
        if not owns("test_it") or len(played) == 2:
            meet("death", die=owns("test_it"))
        diligent(env)
    chaos.run(agent, desk(), trials=6)
""",
    )

    ran = run(tmp_path, "-n2", "--chaos-split=2", "--max-worker-restart=0")

    ((_, verdict),), (kept,) = ran.verdicts, ran.report["runs"]
    assert ran.status == 1
    assert "crashed while running" in verdict
    assert (len(kept["trials"]), len(kept["lost"]), ran.report["complete"]) == (1, 5, False)
