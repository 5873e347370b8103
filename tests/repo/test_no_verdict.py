"""A repo whose tests cannot tell a right agent from a wrong one gives no verdict."""

import dataclasses

import pytest

import chaos
import faults
from tests.helpdesk import play, script
from tests.repo.small_repos import write_files

CALC = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "test_calc.py": "from calc import add\ndef test_zero():\n    assert add(1, 0) == 1\n",
}
BLOCKED = """
import errno, os, subprocess, calc
def test_add(): assert calc.add(1, 2) == 3
def test_pager(): subprocess.run(["no-such-pager"])
class TestRates:
    def test_fetch(self): raise OSError(errno.ENETUNREACH, os.strerror(errno.ENETUNREACH))
"""
FIX = ("edit_file", "calc.py", "a - b", "a + b")


def test_tests_that_the_sandbox_cannot_run_do_not_fail_a_right_agent(tmp_path, quick):
    repo = write_files(tmp_path, {**CALC, "test_more.py": BLOCKED})
    scenario = chaos.RepoScenario(repo, "Fix add().", sandbox=quick)

    with pytest.raises(
        chaos.Inconclusive, match=r"(?s)test_pager.*has no-such-pager.*fail_to_pass"
    ):
        chaos.run(script(FIX), scenario)
    assert play(script(), scenario=scenario).outcome == "false_success"
    named = dataclasses.replace(scenario, fail_to_pass=["test_add"])
    assert play(script(FIX), scenario=named).outcome == "passed"


def test_a_lost_edit_that_no_test_misses_is_no_pass(tmp_path, quick):
    scenario = chaos.RepoScenario(write_files(tmp_path, CALC), "Fix add().", sandbox=quick)

    with pytest.raises(chaos.Inconclusive, match="holds if the agent does nothing"):
        chaos.run(script(FIX), scenario, faults.LostEdit())
    assert chaos.run(script(FIX, FIX), scenario, faults.LostEdit(), twins=False)
