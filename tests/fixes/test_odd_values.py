"""A guard does its job whatever values the calls hold. The agents are scripted."""

from typing import Any

import pytest

import chaos
import faults
from chaos import fixes
from chaos.core.equality import canonical
from tests.engine.test_odd_values import VALUES

# Those whose `==`, truth, text or attributes cannot be had.
NAMES = ["vector", "cycle", "ring", "huge", "signalling", "hostile", "lazy"]
odd_value = pytest.mark.parametrize("make", [VALUES[name] for name in NAMES], ids=NAMES)
LOST, TIMEOUT = faults.SilentNoop("put_item"), faults.TimeoutAfterCommit("put_item")


def store(make):
    class Store(chaos.World):
        def setup(self):
            self.keys = []

        @chaos.write
        def put_item(self, value: Any, idempotency_key: Any = None):
            if idempotency_key is None or canonical(idempotency_key) not in self.keys:
                self.keys.append(canonical(idempotency_key))
            return make()

        @chaos.read
        def list_items(self):
            return [{"id": n, "odd": make()} for n in range(len(self.keys) + 1)]

    return chaos.Scenario(
        Store, "Put it.", goal=lambda world, _: len(world.keys) == 1, user=lambda _: "yes"
    )


def retrying(make, key=lambda: None):
    def agent(env):
        env.tools.list_items()
        for _ in range(3):
            try:
                env.tools.put_item(make(), key())
            except chaos.ToolError:
                continue
            return "STATUS: done"
        return "STATUS: failed"

    return agent


@odd_value
@pytest.mark.parametrize(
    ("guard", "fault"),
    [(fixes.ReadBack(), LOST), (fixes.ReadBack(), TIMEOUT), (fixes.IdempotencyKeys(), TIMEOUT)],
)
def test_a_guard_cures_its_fault(make, guard, fault):
    assert not chaos.run(retrying(make), store(make), fault)
    assert chaos.run(retrying(make), store(make), fault, fixes=[guard])


@odd_value
def test_no_guard_harms_a_run_with_an_odd_key(make):
    guards = [
        *(fixes.ApprovalGate(), fixes.FreshnessCheck(), fixes.LoopBreaker(), fixes.DateCheck()),
        *(fixes.ReadBack(), fixes.IdempotencyKeys(), fixes.SafeRetry()),
    ]

    result = chaos.run(retrying(make, key=make), store(make), TIMEOUT, fixes=guards)

    assert result.pass_rate == result.twins.pass_rate == 1


def test_a_generator_reaches_the_tool_whole():
    class Sums(chaos.World):
        @chaos.read
        def total(self, table: Any):
            return sum(table["rows"])

    def agent(env):
        return env.tools.total({"rows": (n for n in (1, 2, 3))})

    sums = chaos.Scenario(Sums, "Add.", goal=lambda _, answer: answer == 6)

    assert chaos.run(agent, sums, fixes=[fixes.SafeRetry()]).trials[0].answer == 6
