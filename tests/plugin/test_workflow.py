"""The example workflow for GitHub Actions."""

import shlex
import shutil
import subprocess

import pytest
import yaml

from tests.plugin.workers.suites import PLUGINS, ROOT, python, run, write

WORKFLOW = ROOT / "examples" / "github" / "chaos.yml"


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on the PATH")
def test_actionlint_finds_nothing():
    linted = subprocess.run(["actionlint", WORKFLOW], capture_output=True, text=True)

    assert (linted.returncode, linted.stdout) == (0, "")


def test_its_command_fails_on_a_regression_and_writes_the_file_that_it_posts(tmp_path):
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["trials"]["steps"]
    command, posting = (shlex.split(step["run"]) for step in steps[-3:-1])
    test = "def test_it():\n    chaos.run({}, desk(), NOOP, trials=12)\n"
    good = run(write(tmp_path, test.format("diligent")))
    shutil.copy(good.folder / "report.json", tmp_path / "chaos-baseline.json")
    write(tmp_path, test.format("lambda env: trusting(env)"))

    ran = python(tmp_path, *command, *PLUGINS, "-n0", "--chaos-model=http://provider.test")

    assert ran.returncode == 1, ran.stdout + ran.stderr
    assert "regress" in (tmp_path / posting[posting.index("--body-file") + 1]).read_text().lower()
