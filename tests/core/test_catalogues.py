"""A user's own `faults` module comes first on sys.path, in a real process."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import faults

THEIRS = """
import chaos
class Hiccup(chaos.ToolFault):
    def inject(self, call):
        raise chaos.ToolError("hiccup", status=503)
        yield
class SilentNoop(Hiccup): ...
"""
APP = """
import chaos
from faults import Hiccup
from tests.helpdesk import desk, trusting
from scenarios.agents import careful
DESK = desk()
"""


@pytest.fixture(params=["faults.py", "faults/__init__.py"])
def run(request, tmp_path, monkeypatch):
    (tmp_path / request.param).parent.mkdir(exist_ok=True)
    (tmp_path / request.param).write_text(THEIRS)
    (tmp_path / "app.py").write_text(APP)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    return lambda *words: subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)


def test_explore_and_stored_faults_use_the_catalogue_and_the_user_keeps_the_name(run):
    stored = faults.SilentNoop("open_ticket").to_json()
    script = f"""
from app import *
from faults import SilentNoop
theirs = SilentNoop("open_ticket")
print(type(chaos.Fault.from_json({stored!r})).__module__)
print(type(chaos.Fault.from_json(theirs.to_json())).__module__)
found = chaos.explore(trusting, DESK, seed=1)
print(len(found.covered) > 10, bool(found.findings))
import faults
print(faults.Hiccup is Hiccup)
"""
    done = run(sys.executable, "-c", script)

    assert done.stdout.splitlines() == ["faults._writes", "faults", "True True", "True"], done


def test_the_list_of_faults_is_the_catalogue(run):
    listed = run(sys.executable, "-m", "chaos", "faults").stdout

    assert ("SilentNoop" in listed, "Hiccup" in listed) == (True, False)


def test_the_suite_runs_an_agent_that_imports_the_users_module(run):
    command = Path(sysconfig.get_path("scripts"), "pytest-chaos")

    done = run(command, "run", "app:careful", "--only=writes", "--trials=1", "--seed=1")

    assert (done.returncode, done.stderr) == (0, ""), done.stdout
