"""How the cost of a run grows with its steps, its trials and its world."""

import time
import tracemalloc
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from typing import Any

import chaos
import faults
from benchmarks.comparison import Comparison, medians
from benchmarks.trials import LOST_REPLY, agent, refund_once


class Store(chaos.World):
    size = 20

    def setup(self) -> None:
        self.rows = {key: {"id": key, "text": f"row {key}"} for key in range(self.size)}

    @chaos.read
    def get(self, key: int) -> dict[str, Any]:
        return self.rows[key]

    @chaos.write(key="key")
    def put(self, key: int, text: str) -> None:
        self.rows[key]["text"] = text


def measure(usual: int = 100, rounds: int = 5) -> Iterator[Comparison]:
    for what, work in (("steps", _steps), ("trials", _trials)):
        large, small = partial(work, 10 * usual), partial(work, usual)
        mine, theirs = medians(partial(_cpu, large), partial(_cpu, small), rounds=rounds)
        against = f"{usual:,} {what}"
        yield Comparison(f"CPU for ten times the {what}", mine, against, theirs, Fraction(12))
        held = _memory(large), against, _memory(small)
        yield Comparison(f"Memory for ten times the {what}", *held, Fraction(12), "kB")
    mine, theirs = medians(partial(_read, 2000), partial(_read, 20), rounds=rounds)
    what = "1,000 reads after a lost write, with 100 times the state"
    yield Comparison(what, mine, "the small world", theirs, Fraction(2))


def _steps(count: int) -> None:
    def busy(env: chaos.Env) -> None:
        for step in range(count // 2):
            env.tools.put(step % 20, f"text {step}")
            env.tools.get(step % 20)

    scenario = chaos.Scenario(Store, "", goal=lambda *_: True, budget=chaos.Budget(steps=count))
    result = chaos.run(busy, scenario, faults.SilentNoop("put"), trials=5, twins=False)
    assert [len(trial.steps) for trial in result.trials] == [count] * 5
    assert result.trials[0].findings is not None


def _trials(count: int) -> None:
    assert chaos.run(agent, refund_once, LOST_REPLY, trials=count).pass_rate == 1


def _read(size: int) -> float:
    def reader(env: chaos.Env) -> float:
        env.tools.put(0, "lost")
        start = time.thread_time()
        for step in range(1000):
            env.tools.get(step % 20)
        return time.thread_time() - start

    world = type("Sized", (Store,), {"size": size})
    scenario = chaos.Scenario(
        world, "", goal=lambda _, seconds: bool(seconds), budget=chaos.Budget(steps=1001)
    )
    return float(
        chaos.run(reader, scenario, faults.SilentNoop("put"), twins=False).trials[0].answer
    )


def _cpu(work: Callable[[], None]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def _memory(work: Callable[[], None]) -> float:
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 1000
    finally:
        tracemalloc.stop()
