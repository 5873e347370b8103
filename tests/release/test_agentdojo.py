"""A sample of AgentDojo's tasks, on the oldest release that the extra allows."""

from tests.release.test_lower_bounds import EXTRAS, pins
from tests.release.venvs import Venv


def test_a_sample_of_the_tasks(oldest, wheel, own_tests, tmp_path):
    venv = Venv.by_uv(tmp_path, oldest, f"{wheel}[agentdojo]", *pins(*EXTRAS["agentdojo"]))

    printed = venv.output("pytest", "-q", "tests/agentdojo", "-m", "not slow", cwd=own_tests)

    assert " passed" in printed
    assert " skipped" not in printed
