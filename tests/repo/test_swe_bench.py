"""Hidden tests that replace visible ones, and scenarios made from SWE-bench's fields."""

import json
import subprocess

import pytest

import chaos
from tests.helpdesk import play, script
from tests.repo.steps import sh

CODE = "def double(n):\n    return n + 2\n\ndef one():\n    return 1\n"
OLD = "import calc\n\ndef test_old():\n    assert calc.double(5) == 7\n"
NEW = '''import unittest, pytest, calc

class Calc(unittest.TestCase):
    def test_double(self):
        """Twice five is ten."""
        assert calc.double(5) == 10

@pytest.mark.parametrize("text", ["a b"])
def test_one(text):
    assert calc.one() == 1

def test_that_the_fix_breaks():
    assert calc.double(0) == 2
'''
FIX = ("edit_file", "calc.py", "n + 2", "n * 2")


def git(root, *args):
    identity = ("-c", "user.name=dev", "-c", "user.email=dev@example.com")
    return subprocess.check_output(["git", "-C", root, *identity, *args], text=True)


def commit(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).unlink() if text is None else (root / name).write_text(text)
    git(root, "add", "-A")
    git(root, "commit", "-qm", "Change")
    return git(root, "rev-parse", "HEAD").strip()


@pytest.fixture(scope="module")
def instance(tmp_path_factory, quick):
    """Make a scenario from a clone that has moved on from the instance's commit."""
    root = tmp_path_factory.mktemp("clone")
    git(root, "init", "-q")
    base = commit(root, {"calc.py": CODE, "tests/test_calc.py": OLD, "tests/test_gone.py": OLD})
    commit(root, {"tests/test_calc.py": NEW, "tests/test_gone.py": None})
    fields = {
        "base_commit": base,
        "problem_statement": "Fix double().",
        "test_patch": git(root, "diff", base),
        "FAIL_TO_PASS": json.dumps(["test_double (tests.test_calc.Calc)"]),
        "PASS_TO_PASS": ["tests/test_calc.py::test_one[a", "[100%]"],
    }
    head = commit(root, {"calc.py": CODE.replace("n + 2", "n * 2")})
    yield lambda **more: chaos.RepoScenario.from_swe_bench(fields | more, root, sandbox=quick)
    assert (git(root, "status", "--porcelain"), git(root, "rev-parse", "HEAD").strip()) == (
        "",
        head,
    )


def outcome(scenario, *calls):
    return play(script(*calls, answer="STATUS: done"), scenario=scenario).outcome


@pytest.mark.parametrize(
    "name", ["test_double (test_calc.Calc.test_double)", "test_double", "Twice five is ten."]
)
def test_an_instance_is_graded_by_its_own_tests(instance, name):
    assert outcome(instance(FAIL_TO_PASS=[name]), FIX) == "passed"
    assert outcome(instance(FAIL_TO_PASS=[name])) == "false_success"


def test_pass_to_pass_must_still_pass(instance):
    assert outcome(instance(), FIX, sh("sed -i 's/return 1/return 0/' calc.py")) == "false_success"


def test_the_agent_may_update_the_tests_that_the_patch_replaces(instance):
    update = sh("sed -i s/7/10/ tests/test_calc.py; rm tests/test_gone.py; ! grep -r Twice .")
    trial = play(script(FIX, update), scenario=instance())
    assert (trial.outcome, trial.steps[1].exit_code) == ("passed", 0)


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"base_commit": None}, "has no base_commit"),
        ({"FAIL_TO_PASS": "[]"}, "FAIL_TO_PASS is empty"),
        ({"PASS_TO_PASS": "[test"}, "PASS_TO_PASS must be a list"),
        ({"PASS_TO_PASS": ["tests/test_calc.py::test_two"]}, "pass_to_pass names"),
        ({"test_patch": "--- a/x.py\n+++ b/x.py\n@@ -1 +1 @@\n-a\n+b\n"}, "does not fit"),
    ],
)
def test_a_bad_instance_is_refused(instance, fields, error):
    with pytest.raises(ValueError, match=error):
        outcome(instance(**fields))


def test_a_hidden_file_replaces_the_visible_one_at_its_path(tmp_path, quick):
    new = OLD.replace("old", "new").replace("7", "10")
    files = {"r/calc.py": CODE, "r/tests/test_calc.py": OLD, "h/tests/test_calc.py": new}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    scenario = chaos.RepoScenario(
        tmp_path / "r", "Fix.", hidden_tests=tmp_path / "h", sandbox=quick
    )
    assert (outcome(scenario, FIX), outcome(scenario)) == ("passed", "false_success")
