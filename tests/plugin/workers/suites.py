"""Real pytest runs of small suites, whose agents are scripted."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from tests import helpdesk
from tests.plugin.workers import rendezvous

ROOT = Path(helpdesk.__file__).parents[1]
PLUGINS = ("-p", "pytest_chaos", "-p", "xdist.plugin", "-p", "no:cacheprovider")
HEADER = """
import os, random, pytest, chaos, faults
from helpdesk import *
from conftest import meet, owns
NOOP = faults.SilentNoop("open_ticket")

def flaky(meeting):
    def agent(env):
        meet(meeting)
        return (diligent if random.Random(env.seed).random() < 0.6 else trusting)(env)
    return agent
"""


@dataclass
class Ran:
    status: int
    output: str
    folder: Path

    @property
    def verdicts(self):
        """From JUnit: each test, with the text of its failure, or None."""
        cases = ElementTree.parse(self.folder / "junit.xml").iter("testcase")
        return sorted(
            (
                (
                    case.get("name"),
                    "".join(f"{e.tag}: {e.text}" for e in case if e.tag != "properties") or None,
                )
                for case in cases
            ),
            key=str,
        )

    @property
    def report(self):
        return json.loads((self.folder / "report.json").read_text())


def write(folder, source):
    shutil.copy(helpdesk.__file__, folder)
    shutil.copy(rendezvous.__file__, folder / "conftest.py")
    (folder / "pytest.ini").write_text("[pytest]\n")
    (folder / "test_it.py").write_text(HEADER + source)
    return folder


def python(folder, *arguments):
    env = {**os.environ, "PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    env = {name: value for name, value in env.items() if not name.startswith("PYTEST_XDIST")}
    command = [sys.executable, "-m", *arguments]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=150)


def run(folder, *options, name="out"):
    done = python(
        folder,
        *("pytest", *PLUGINS),
        *("--chaos-seed=7", f"--chaos-report={name}", f"--junitxml={name}/junit.xml", *options),
    )
    return Ran(done.returncode, done.stdout + done.stderr, folder / name)
