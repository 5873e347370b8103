"""pytest's start-up on a one-test suite that does not use us, in a fresh virtual environment.

The difference is a few milliseconds, which a busy machine hides, so the target is judged on counts
of instructions, and the time stands beside them.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path

from benchmarks.comparison import Comparison, medians, timed

_ROOT = Path(__file__).parents[1]
_TARGET = Fraction(103, 100)
_OFF = ("-p", "no:chaos")
_PLUGINS = (
    "import importlib.metadata as m; print(*m.entry_points(group='pytest11').names - {'chaos'})"
)


@dataclass(frozen=True)
class _Suite:
    folder: str

    def python(self, *arguments: str | Path, under: tuple[str, ...] = ()) -> str:
        """Run Python with bytecode cached, as it is by default."""
        env = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "PYTEST"))}
        return subprocess.check_output(
            [*under, Path(self.folder, ".venv/bin/python"), *arguments],
            cwd=self.folder,
            env=env | {"PYTHONHASHSEED": "0"},
            text=True,
        )

    def seconds(self, *options: str) -> float:
        return timed(lambda: self.python("-m", "pytest", *options))[0]

    def instructions(self, *options: str) -> float:
        """Count the instructions of a second run, in millions."""
        self.python("-m", "pytest", *options)
        counts = Path(self.folder, ".counts")
        counter = ("valgrind", "--tool=cachegrind", "--cache-sim=no", "--log-file=.log")
        self.python("-m", "pytest", *options, under=(*counter, f"--cachegrind-out-file={counts}"))
        return int(re.findall(r"^summary: (\d+)", counts.read_text(), re.M)[0]) / 1e6


def measure(rounds: int = 40) -> Iterator[Comparison]:
    if not shutil.which("valgrind"):
        sys.exit("start_up counts instructions with Valgrind. Install it: apt install valgrind")
    counted = partial(Comparison, unit="M instructions")
    with tempfile.TemporaryDirectory() as folder:
        suite = _Suite(folder)
        Path(folder, "test_it.py").write_text("def test_it(): ...\n")
        subprocess.run([sys.executable, "-m", "venv", Path(folder, ".venv")], check=True)
        suite.python("-m", "pip", "install", "--quiet", "pytest")
        alone = suite.instructions()
        suite.python("-m", "pip", "install", "--quiet", _ROOT)

        on, off = medians(suite.seconds, partial(suite.seconds, *_OFF), rounds=rounds)
        yield Comparison("pytest's start-up", on, "our plugin off", off, None)

        installed, off = suite.instructions(), suite.instructions(*_OFF)
        yield counted("The same, counted", installed, "our plugin off", off, _TARGET)

        # Our dependencies bring plugins of their own, beside which ours would look small.
        no_others = [f"-pno:{name}" for name in suite.python("-c", _PLUGINS).split()]
        on, off = suite.instructions(*no_others), suite.instructions(*no_others, *_OFF)
        yield counted("With every other plugin off", on, "ours off too", off, _TARGET)

        what = "With us and our dependencies installed"
        yield counted(what, installed, "only pytest installed", alone, None)
