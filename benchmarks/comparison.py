"""Timing things side by side, and showing how they compare."""

import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import TypeVar

import psutil

T = TypeVar("T")


@dataclass(frozen=True)
class Comparison:
    """One row of the results. Times are in seconds, and `target` is the highest ratio allowed."""

    what: str
    ours: float
    against: str
    baseline: float
    target: Fraction | None
    unit: str = ""
    """The unit of a count. Empty for a time."""

    def amount(self, value: float) -> str:
        return f"{value:,.0f} {self.unit}" if self.unit else f"{value * 1000:,.2f} ms"

    @property
    def verdict(self) -> str:
        if self.target is None:
            return " | "
        return f"at most {self.target} | {'met' if self.ratio <= self.target else 'missed'}"

    @property
    def ratio(self) -> float:
        """Infinite if the baseline, being a difference of two times, was lost in the noise."""
        return self.ours / self.baseline if self.baseline > 0 else float("inf")


def timed(work: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def cpu_time(work: Callable[[], object], count: int) -> Callable[[], float]:
    """Return a side for `medians`: the CPU seconds of `work`, divided by `count`."""

    def side() -> float:
        start = time.process_time()
        work()
        return (time.process_time() - start) / count

    return side


def medians(*sides: Callable[[], float], rounds: int) -> list[float]:
    """Return each side's median. A side does its work once, and returns the seconds that count.

    Sides take turns, so that a busy spell slows them all. One more round comes first, to warm up.
    """
    times = [[side() for side in sides] for _ in range(1 + rounds)]
    return [statistics.median(each) for each in zip(*times[1:], strict=True)]


def table(comparisons: Iterable[Comparison]) -> str:
    lines = ["| What | Ours | Baseline | Ratio | Target | Result |", "|---|---|---|---|---|---|"]
    lines += (
        f"| {each.what} | {each.amount(each.ours)} | {each.amount(each.baseline)}, "
        f"{each.against} | {each.ratio:.3f} | {each.verdict} |"
        for each in comparisons
    )
    return "\n".join(lines)


def hardware() -> str:
    about = Path("/proc/cpuinfo")
    model = re.search(r"^model name\s*: (.+)", about.read_text() if about.exists() else "", re.M)
    return (
        f"Medians, on {os.cpu_count()} cores of {model[1] if model else platform.machine()} with "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()} "
        f"{platform.release()} and Python {platform.python_version()}."
    )
