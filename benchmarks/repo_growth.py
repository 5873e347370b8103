"""How the cost of a whole graded run grows with the files of its repo."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from statistics import median

from benchmarks.comparison import Comparison
from benchmarks.sandboxes import write_modules

# In a process of its own, so that nothing is remembered from an earlier round.
_RUN = """
import json, re, sys, time
import chaos, faults

def agent(env):
    env.tools.run_tests()
    env.tools.shell("git status --short; grep -rl LIMIT .")
    env.tools.edit_file("limit.py", "LIMIT = 2", "LIMIT = 1  # Mended.")
    env.tools.run_tests()

def peak():  # getrusage would start from the parent's peak.
    return int(re.search(r"VmHWM:(.*)kB", open("/proc/self/status").read())[1]) / 1024

scenario = chaos.RepoScenario(sys.argv[1], "Mend it.", sandbox=sys.argv[2])
before, start = peak(), time.perf_counter()
result = chaos.run(agent, scenario, faults.CodeBug("limit.py", "1", "2"), twins=False)
assert result.trials[0].outcome == "recovered", result
print(json.dumps([time.perf_counter() - start, peak() - before]))
"""


def measure(usual: int = 500, rounds: int = 3, sandbox: str = "docker") -> Iterator[Comparison]:
    """The sizes take turns, after a run that fills the caches on disk. Memory is the host's."""
    with tempfile.TemporaryDirectory() as folder:
        repos = [_repo(Path(folder), files) for files in (10 * usual, usual)]
        _run(repos[1], sandbox)
        taken = [[_run(repo, sandbox) for repo in repos] for _ in range(rounds)]
    for part, (what, unit) in enumerate((("Time", ""), ("Memory", "MB"))):
        large, small = (median(each[size][part] for each in taken) for size in (0, 1))
        what = f"{what} for ten times the repo files"
        yield Comparison(what, large, f"{usual:,} files", small, Fraction(12), unit)


def _repo(folder: Path, files: int) -> Path:
    repo = folder / str(files)
    repo.mkdir()
    write_modules(repo, files)
    (repo / "limit.py").write_text("LIMIT = 1\n")
    (repo / "test_limit.py").write_text("from limit import LIMIT\ndef test(): assert LIMIT == 1\n")
    return repo


def _run(repo: Path, sandbox: str) -> list[float]:
    return list(json.loads(subprocess.check_output([sys.executable, "-c", _RUN, repo, sandbox])))
