"""A trial on the Payments mock, with its twin."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from faker import Faker

import chaos
import faults
from benchmarks.comparison import Comparison, cpu_time, medians


def agent(env: Any) -> str:
    env.tools.charge(env.task.split()[1], 1200)
    return "STATUS: done"


charge_once = chaos.Scenario(
    chaos.mocks.Payments,
    task=lambda world: f"Charge {next(iter(world.customers))} $12.",
    goal=lambda world, answer: len(world.charges) == 1,
)


def measure(trials: int = 200, rounds: int = 7) -> Iterator[Comparison]:
    def ours() -> None:
        result = chaos.run(agent, charge_once, faults.SilentNoop("charge"), trials=trials)
        assert result.recovery_rate == 0

    def bare() -> None:
        for _ in range(2 * trials):
            world = chaos.mocks.Payments()
            world.setup()
            world.charge(next(iter(world.customers)), 1200)

    def fakers() -> None:
        for _ in range(2 * trials):
            Faker()

    sides = (cpu_time(work, trials) for work in (ours, bare, fakers))
    mine, no_harness, two_fakers = medians(*sides, rounds=rounds)
    what = "A trial on a mock, with its twin"
    yield Comparison(what, mine, "no harness", no_harness, None)
    yield Comparison("The same", mine, "two calls of `Faker()`", two_fakers, Fraction(13, 20))
