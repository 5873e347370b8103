"""A repo in which nothing passes is refused if its environment is the cause, and only then."""

import pytest

import chaos
from tests.helpdesk import play, script
from tests.repo.small_repos import write_files

pytestmark = pytest.mark.slow

CALC = "def add(a, b):\n    return a - b\n"
TEST = "from calc import add\ndef test_add():\n    assert add(1, 2) == 3\n"


def lazy_trial(folder, sandbox, files, task="Fix it."):
    write_files(folder, {"calc.py": CALC, "test_calc.py": TEST, **files})
    return play(script(), scenario=chaos.RepoScenario(folder, task, sandbox=sandbox))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"calc.py": f"import leftpad\n{CALC}"}, "No module named 'leftpad'.*Add the package that has leftpad to requirements="),
        ({"calc.py": f"import os\nos.environ['DATABASE_URL']\n{CALC}"}, "Set DATABASE_URL in env="),
        ({"test_calc.py": TEST.replace("()", "(mocker)")}, "'mocker' not found.*pytest plugin"),
        ({"test_calc.py": f"from _pytest.monkeypatch import gone\n{TEST}"}, "sandbox's pytest. Pin another"),
    ],
    ids=["a package", "a variable", "a plugin", "a version"],
)  # fmt: skip
def test_a_repo_that_lacks_something_is_refused_with_the_cause_and_the_fix(
    tmp_path, quick, files, message
):
    with pytest.raises(ValueError, match=f"(?s)lacks what they need.*{message}"):
        lazy_trial(tmp_path, quick, files)


@pytest.mark.parametrize(
    ("files", "task"),
    [
        ({"calc.py": f"import jsonn\n{CALC}"}, "Fix it."),
        ({"test_calc.py": "import slugs\ndef test_it(): ..."}, "Make the tests pass."),
        ({"calc.py": f"import leftpad\n{CALC}"}, "Do without leftpad."),
    ],
    ids=["a misspelt import", "a module to write", "a package that the task names"],
)
def test_a_repo_that_the_task_itself_breaks_is_graded(tmp_path, quick, files, task):
    assert lazy_trial(tmp_path, quick, files, task).outcome == "false_success"
