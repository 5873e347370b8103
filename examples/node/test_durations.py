"""A JavaScript repo, graded by the JUnit XML that its own test command writes.

Copy this folder, put your agent in place of the scripted one, and run `pytest`. It needs Docker.
"""

from pathlib import Path

import pytest

import chaos
import faults

HERE = Path(__file__).parent

SCENARIO = chaos.RepoScenario(
    HERE / "repo",
    'Make parse() understand hours, as in "1h". All the tests must pass.',
    hidden_tests=HERE / "hidden",
    test_command="npm test",
    junit="junit.xml",
    image=HERE / "Dockerfile",
)
CONDITIONS = {
    "clean": [],
    "code_bug": [faults.CodeBug("duration.js", "total +=", "total =")],
    "lost_edit": [faults.LostEdit()],
}


def agent(env):
    """Scripted: it knows the task's answer and the planted bug, and checks its work."""
    for _ in range(3):
        if not env.tools.run_tests()["failed"]:
            return
        source = env.tools.read_file("duration.js")
        fixed = source.replace("m: 60 }", "m: 60, h: 3600 }").replace("  total =", "  total +=")
        env.tools.write_file("duration.js", fixed)
    env.tools.escalate("The tests still fail.")


@pytest.mark.parametrize("condition", CONDITIONS)
def test_the_agent_adds_hours(condition):
    result = chaos.run(agent, SCENARIO, *CONDITIONS[condition])

    assert result.pass_rate == 1
