"""What installing us adds to a one-test suite that does not use us, in fresh virtual environments.

Some differences are a few milliseconds, which a busy machine hides, so they are counted in
instructions. The CPU time of the whole stands beside them.
"""

import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path

from benchmarks.comparison import Comparison, medians

_ROOT = Path(__file__).parents[1]
_TARGET = Fraction(103, 100)
_PLUGINS = "import importlib.metadata as m; print(*sorted(m.entry_points(group='pytest11').names))"


@dataclass(frozen=True)
class _Suite:
    folder: Path

    @classmethod
    def with_packages(cls, parent: str, *requirements: str) -> "_Suite":
        suite = cls(Path(tempfile.mkdtemp(dir=parent)))
        (suite.folder / "test_it.py").write_text("def test_it(): ...\n")
        subprocess.run([sys.executable, "-m", "venv", suite.folder / ".venv"], check=True)
        suite.python("-m", "pip", "install", "--quiet", *requirements)
        return suite

    def python(self, *arguments: str, under: tuple[str, ...] = ()) -> str:
        """Run Python with bytecode cached, as it is by default."""
        env = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "PYTEST"))}
        return subprocess.check_output(
            [*under, self.folder / ".venv/bin/python", *arguments],
            cwd=self.folder,
            env=env | {"PYTHONHASHSEED": "0"},
            text=True,
        )

    def cpu_seconds(self) -> float:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        self.python("-m", "pytest")
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    def instructions(self, *plugins_off: str) -> float:
        """Count the instructions of a second run, in millions."""
        command = ("-m", "pytest", *(f"-pno:{name}" for name in plugins_off))
        self.python(*command)
        counts = self.folder / ".counts"
        counter = ("valgrind", "--tool=cachegrind", "--cache-sim=no", "--log-file=.log")
        self.python(*command, under=(*counter, f"--cachegrind-out-file={counts}"))
        return int(re.findall(r"^summary: (\d+)", counts.read_text(), re.M)[0]) / 1e6


def measure(rounds: int = 20) -> Iterator[Comparison]:
    if not shutil.which("valgrind"):
        sys.exit("start_up counts instructions with Valgrind. Install it: apt install valgrind")
    counted = partial(Comparison, unit="M instructions")
    with tempfile.TemporaryDirectory() as folder:
        install = partial(_Suite.with_packages, folder)
        alone, ours = install("pytest"), install(str(_ROOT))
        slow, quick = medians(ours.cpu_seconds, alone.cpu_seconds, rounds=rounds)
        yield Comparison("CPU with pytest-chaos installed", slow, "only pytest", quick, None)

        total, least = ours.instructions(), alone.instructions()
        yield counted("The same, counted", total, "only pytest", least, None)
        floor = install("pytest", "faker", "httpx").instructions()
        yield counted("The same", total, "only pytest, Faker and httpx", floor, None)
        plugins = ours.python("-c", _PLUGINS).split()
        for name in plugins:
            target = _TARGET if name == "chaos" else None
            yield counted("The same", total, f"`-p no:{name}`", ours.instructions(name), target)

        # Beside the other plugins, ours would look small.
        on = ours.instructions(*(name for name in plugins if name != "chaos"))
        off = ours.instructions(*plugins)
        yield counted("With every other plugin off", on, "ours off too", off, _TARGET)

        everything = install(f"{_ROOT}[all]").instructions()
        yield counted("With `pytest-chaos[all]`", everything, "only pytest", least, None)
