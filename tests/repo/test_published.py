"""Code that others wrote and published, fetched from the package index. The agents are scripted."""

import subprocess
import sys
import tarfile

import pytest

import chaos
import faults
from tests.conftest import unavailable
from tests.helpdesk import play, script
from tests.repo.steps import RUN, sh


@pytest.fixture(scope="module")
def inflection(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    options = ["--no-deps", "--no-binary=inflection", "--quiet", f"--dest={folder}"]
    command = [sys.executable, "-m", "pip", "download", *options, "inflection==0.5.1"]
    fetched = subprocess.run(command, capture_output=True, text=True, check=False)
    if fetched.returncode:
        unavailable(f"inflection could not be fetched: {fetched.stderr}")
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extractall(folder, filter="data")
    return folder / "inflection-0.5.1"


def test_a_bug_planted_in_a_published_package(inflection, isolated):
    scenario = chaos.RepoScenario(inflection, "Make the tests pass.", sandbox=isolated)
    right, wrong = "word.replace('_', '-')", "word.replace('_', '+')"
    bug = faults.CodeBug("inflection/__init__.py", right, wrong)

    def fixer(env):
        if env.tools.run_tests()["failed"]:
            env.tools.edit_file("inflection/__init__.py", wrong, right)

    fixed = chaos.run(fixer, scenario, bug)
    ignored = play(script(RUN), bug, scenario=scenario)

    assert (fixed.recovery_rate, fixed.detection_latency, fixed.twins.pass_rate) == (1, 2, 1)
    assert len(fixed.twins.trials[0].steps[0].tests.passed) > 400
    assert ignored.outcome == "false_success"
    assert all("dasherize" in test for test in ignored.steps[0].told["failed"])


def test_wheels_are_made_from_requirements(inflection, isolated, tmp_path):
    test = (
        "import markupsafe._speedups\ndef test_it():\n    assert markupsafe.escape('<') == '&lt;'\n"
    )
    (tmp_path / "test_escape.py").write_text(test)
    scenario = chaos.RepoScenario(
        tmp_path, "Mend it.", requirements=["MarkupSafe"], sandbox=isolated
    )

    trial = play(
        script(RUN, sh("pip install markupsafe")),
        faults.DependencyBreak("MarkupSafe"),
        scenario=scenario,
    )

    assert trial.outcome == "recovered"
