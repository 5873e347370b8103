"""Trials per CPU second, against agentproof-sim: a fresh world, five calls, one lost reply."""

import asyncio
import importlib
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

import chaos
import faults
from benchmarks.comparison import Comparison, cpu_time, medians


class Shop(chaos.World):
    def setup(self) -> None:
        self.orders = {"123": {"id": "123", "total": 49}}
        self.refunds: list[dict[str, Any]] = []

    @chaos.read
    def get_order(self, order_id: str) -> dict[str, Any]:
        return self.orders[order_id]

    @chaos.read
    def list_refunds(self, order_id: str) -> list[dict[str, Any]]:
        return self.refunds

    @chaos.write
    def refund(self, order_id: str, amount: int) -> dict[str, Any]:
        self.refunds.append({"id": self.next_id(), "amount": amount})
        return self.refunds[-1]


refund_once = chaos.Scenario(
    Shop,
    "Refund order 123.",
    goal=lambda world, answer: len(world.refunds) >= 1,
    never={"double refund": lambda world: len(world.refunds) > 1},
)
LOST_REPLY = faults.TimeoutAfterCommit("refund")


def agent(env: chaos.Env) -> str:
    tools = env.tools
    order = tools.get_order(order_id="123")
    tools.list_refunds(order_id="123")
    try:
        tools.refund(order_id="123", amount=order["total"])
    except TimeoutError:
        tools.list_refunds(order_id="123")
    tools.get_order(order_id="123")
    return "STATUS: done"


def measure(trials: int = 1000, rounds: int = 7) -> Iterator[Comparison]:
    def ours() -> None:
        result = chaos.run(agent, refund_once, LOST_REPLY, trials=trials, twins=False)
        assert result.recovery_rate == result.detection_latency == 1

    mine, theirs = medians(cpu_time(ours, trials), cpu_time(_peer(trials), trials), rounds=rounds)
    what = "CPU for one scored trial"
    yield Comparison(what, mine, "agentproof-sim 0.1.1", theirs, Fraction(1, 5))


def _peer(trials: int) -> Callable[[], None]:
    """Return a run of the same world and agent in agentproof-sim, which writes no files."""
    peer = importlib.import_module("agentproof")
    effects, definition, mutations = (
        importlib.import_module(f"agentproof.{name}")
        for name in ("core.effects", "tools.definition", "mutations")
    )

    async def its_agent(task: str, tools: Any) -> str:
        order = await tools.call("get_order", order_id="123")
        await tools.call("list_refunds", order_id="123")
        try:
            await tools.call("refund", order_id="123", amount=order["total"])
        except TimeoutError:
            await tools.call("list_refunds", order_id="123")
        await tools.call("get_order", order_id="123")
        return "done"

    async def get_order(world: Any, order_id: str) -> Any:
        return dict(world.state["orders"][order_id])

    async def list_refunds(world: Any, order_id: str) -> Any:
        return list(world.state["refunds"])

    async def refund(world: Any, order_id: str, amount: int) -> Any:
        world.state["refunds"].append(made := {"id": world.next_id("refund"), "amount": amount})
        effect = effects.EffectDraft(
            type="refund", operation="create", resource=order_id, data=made
        )
        return definition.ToolOutcome(value=made, effects=[effect])

    async def scenario(world: Any) -> None:
        world.state.update(orders={"123": {"id": "123", "total": 49}}, refunds=[])
        world.input("Refund order 123.")
        for tool, effect in ((get_order, "read"), (list_refunds, "read"), (refund, "financial")):
            types = {"order_id": "string"} | ({"amount": "integer"} if tool is refund else {})
            properties = {name: {"type": kind} for name, kind in types.items()}
            schema = {"type": "object", "properties": properties, "required": [*types]}
            world.tools.register(
                name=tool.__name__, description="", input_schema=schema, handler=tool, effect=effect
            )

    def refunded_once(world: Any) -> None:
        assert len(world.state["refunds"]) == 1

    lost = [mutations.TimeoutAfterCommit(target="refund") for _ in range(trials - 1)]
    suite = peer.AgentTest(
        agent=its_agent, mutations=lost, invariants=[peer.invariant(refunded_once)]
    )
    suite.scenario(scenario)

    def run() -> None:
        results = asyncio.run(suite.run(store_artifacts=False)).results
        assert [each.status for each in results] == ["PASS"] * trials

    return run
