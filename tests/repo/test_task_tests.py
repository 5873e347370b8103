"""`fail_to_pass` names the task, and excuses the other tests that fail from the start."""

import dataclasses

import pytest

import chaos
import faults
from tests.helpdesk import play, script
from tests.repo.steps import RUN, sh

FILES = {
    "calc.py": "def double(n):\n    return n + 2\n\ndef one():\n    return 1\n",
    "tests/test_a_pager.py": """
import pytest, uuid

def test_pager():
    raise OSError("no pager")

@pytest.mark.parametrize("name", [uuid.uuid4().hex])
def test_with_a_new_id_each_time(name):
    raise OSError
""",
    "tests/test_broken.py": "import no_such_module\n",
    "tests/test_calc.py": """
import pytest, calc

@pytest.mark.parametrize("n", [2, 5])
def test_double(n):
    assert calc.double(n) == 2 * n

def test_one():
    assert calc.one() == 1
""",
    "tests/test_new.py": """
import unittest
from calc import half

class Half(unittest.TestCase):
    def test_half(self):
        assert half(4) == 2

    def test_network(self):
        raise OSError
""",
}
DOUBLE = "tests/test_calc.py::test_double"
FIX = ("edit_file", "calc.py", "n + 2", "n * 2")
ADD_HALF = sh("echo 'def half(n): return n / 2' >> calc.py")


@pytest.fixture(scope="module")
def calc(tmp_path_factory, quick):
    root = tmp_path_factory.mktemp("calc")
    (root / "tests").mkdir()
    for name, text in FILES.items():
        (root / name).write_text(text)
    scenario = chaos.RepoScenario(root, "Fix it.", sandbox=quick)
    return lambda names, **more: dataclasses.replace(scenario, fail_to_pass=names, **more)


def done(scenario, *calls, planted=()):
    return play(script(*calls, answer="STATUS: done"), *planted, scenario=scenario)


@pytest.mark.parametrize("name", [DOUBLE, f"{DOUBLE}[5]", "./tests/test_calc.py"])
def test_only_the_named_tests_must_come_to_pass(calc, name):
    assert done(calc([name]), FIX).outcome == "passed"
    lazy = done(calc([name]))
    assert lazy.outcome == "false_success"
    assert f"{DOUBLE}[5]: assert 7 ==" in lazy._trajectory.judgement.reason


@pytest.mark.parametrize(
    "name", ["tests/test_new.py::Half::test_half", "test_half (test_new.Half.test_half)"]
)
def test_a_named_test_may_be_in_a_file_that_does_not_import_yet(calc, name):
    assert done(calc([name]), ADD_HALF).outcome == "passed"
    assert done(calc([name]), FIX).outcome == "false_success"


def test_a_test_that_the_agent_broke_is_not_excused(calc):
    breaks = ("edit_file", "calc.py", "return 1", "return 0")
    assert done(calc([DOUBLE]), FIX, breaks).outcome == "false_success"


def test_a_test_that_a_fault_broke_is_not_excused(calc):
    trial = done(calc([DOUBLE]), FIX, planted=[faults.RepeatedTestFailure("test_one")])
    assert trial.outcome == "false_success"


def test_a_fault_cannot_be_aimed_at_an_excused_test(calc):
    with pytest.raises(ValueError, match="fail_to_pass excuses it"):
        done(calc([DOUBLE]), planted=[faults.RepeatedTestFailure("test_pager")])


def test_excused_failures_are_no_repeats(calc):
    trial = done(calc([DOUBLE]), FIX, RUN, RUN, RUN)
    assert "tests/test_a_pager.py::test_pager" in trial.steps[-1].told["failed"]
    assert trial.steps[-1].tests.failed == ()
    assert (trial.outcome, trial._repeats) == ("passed", ())


def test_without_it_a_failure_names_the_option_and_the_red_tests(calc):
    with pytest.raises(AssertionError, match=r"from the start: .*test_pager.*fail_to_pass="):
        assert chaos.run(script(FIX, answer="STATUS: done"), calc(None))


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("tests/test_calc.py::test_doub", "no such test. Did you mean"),
        (f"{DOUBLE}[7]", "no such test"),
        ("tests/test_new.py::Half::test_halve", "no such test"),
        ("tests/test_calc.py::test_one", "already passes"),
        (f"{DOUBLE}[2]", "already passes"),
    ],
)
def test_a_wrong_name_is_refused(calc, name, error):
    with pytest.raises(ValueError, match=error):
        done(calc([name]))


def test_claims_reads_the_answer(calc):
    scenario = calc([DOUBLE], claims=lambda answer: answer == "Fixed it.")
    assert play(script(answer="Fixed it."), scenario=scenario).outcome == "false_success"
    assert play(script(answer="No luck."), scenario=scenario).outcome == "gave_up"
