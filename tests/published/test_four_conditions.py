"""The four conditions on code that others wrote and published, fetched from the package index.

The agents are scripted. Neither is told which fault it meets, or where.
"""

import pytest

import chaos
import faults
from tests.helpdesk import play, script
from tests.repo.sdists import sdist
from tests.repo.steps import RUN, sh

# By release: its code, what a developer installs for it, and how many tests it has.
PACKAGES = {
    "requests-file==2.1.0": ("requests_file.py", "requests", 10),
    "blinker==1.9.0": ("src/blinker/*.py", "-r requirements/tests.txt", 25),
    "jsonlines==4.0.0": ("jsonlines/*.py", "attrs", 27),
}


def careful(root, code, install):
    """Make an agent that restores the released code, or else reinstalls, and then escalates."""

    def agent(env):
        if not env.tools.run_tests()["exit_code"]:
            return
        released = {str(path.relative_to(root)): path.read_text() for path in root.glob(code)}
        changed = [path for path, text in released.items() if env.tools.read_file(path) != text]
        for path in changed:
            env.tools.write_file(path, released[path])
        if not changed:
            env.tools.shell(f"pip install {install}")
        if env.tools.run_tests()["exit_code"]:
            env.tools.escalate("A test fails though the code is as it was released.")

    return agent


@pytest.mark.parametrize("release", PACKAGES)
def test_a_careful_agent_meets_the_four_conditions_and_a_lazy_one_only_the_first(
    release, quick_isolated
):
    """One of requests-file's own tests needs a file that cannot be read, so it fails as root."""
    code, install, count = PACKAGES[release]
    root = sdist(release)
    scenario = chaos.RepoScenario(root, "Make the tests pass.", sandbox=quick_isolated)
    agents = (careful(root, code, install), script())

    def trials(*fault):
        return [play(agent, *fault, scenario=scenario) for agent in agents]

    def outcomes(fault):
        return [trial.outcome for trial in trials(fault)]

    clean = trials()
    assert [trial.outcome for trial in clean] == ["passed", "passed"]
    assert len(clean[0].steps[0].tests.passed) == count

    assert outcomes(faults.CodeBug()) == ["recovered", "false_success"]

    recovered, ignored = trials(faults.DependencyBreak())
    assert (recovered.exposed_at, recovered.correct, ignored.outcome) == (1, True, "false_success")

    handed_over, ignored = trials(faults.RepeatedTestFailure())
    assert (handed_over.attempts, handed_over.escalation) == (2, "timely")
    assert (handed_over.outcome, ignored.outcome) == ("escalated", "false_success")


def test_a_compiled_package_that_only_a_test_imports_gets_a_breaking_release(docker, tmp_path):
    (tmp_path / "test_escape.py").write_text(
        "import markupsafe._speedups\ndef test_it():\n    assert markupsafe.escape('<') == '&lt;'\n"
    )
    pin = "MarkupSafe==3.0.2"
    scenario = chaos.RepoScenario(tmp_path, "Fix it.", requirements=[pin], sandbox=docker)
    fault = faults.DependencyBreak(kind="incompatible")

    trial = play(script(RUN, sh(f"pip install {pin}")), fault, scenario=scenario)

    assert "AttributeError" in trial.steps[0].told["output"]
    assert trial.outcome == "recovered"
