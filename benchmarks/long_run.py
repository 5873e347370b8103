"""The peak memory of one very long run under pytest, with twins."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

from benchmarks.comparison import Comparison

_ROOT = Path(__file__).parents[1]
_TEST = """
import chaos
from benchmarks.trials import LOST_REPLY, agent, refund_once

def test_it():
    result = chaos.run(agent, refund_once, LOST_REPLY, trials={trials})
    assert result.pass_rate == result.detection_latency == result.recovery_cost == 1
"""
# getrusage would start from the parent's peak.
_PYTEST = """
import re, sys, pytest
assert pytest.main(sys.argv[1:]) == 0
print(re.search(r"VmHWM:(.*)kB", open("/proc/self/status").read())[1])
"""


def measure(trials: int = 100_000) -> Iterator[Comparison]:
    """The report takes about 12 kB of disk a trial."""
    for what, options in (
        (f"Peak memory of {trials:,} trials and their twins", ()),
        ("The same, writing a report", ("--chaos-report=report",)),
    ):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "test_it.py").write_text(_TEST.format(trials=trials))
            printed = subprocess.check_output(
                [sys.executable, "-c", _PYTEST, *options],
                cwd=folder,
                env=os.environ | {"PYTHONPATH": str(_ROOT)},
            )
        peak = int(printed.split()[-1]) * 1024 / 1e6
        yield Comparison(what, peak, "the limit", 500, Fraction(1), "MB")
