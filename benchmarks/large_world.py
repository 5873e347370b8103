"""A faulted trial and its twin on a world of 3 MB, against the same work with no harness."""

import copy
import dataclasses
import json
import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction
from types import SimpleNamespace
from typing import Any

import pydantic

import chaos
import faults
from benchmarks.comparison import Comparison, cpu_time, medians
from chaos.core.fault import Fault

ORDERS = ("order_1", "order_2", "order_3")


def generate(orders: int) -> str:
    """Return a shop's database as JSON. With 2,100 orders it is 3 MB."""
    draw = random.Random(0)

    def word() -> str:
        return f"{draw.getrandbits(40):010x}"

    def address() -> dict[str, str]:
        return {name: word() for name in ("street", "city", "state", "zip")}

    def item() -> dict[str, Any]:
        options = {"color": word(), "size": word()}
        return {"name": word(), "price": draw.randrange(10_000) / 100, "options": options}

    users = {
        f"user_{n}": {"name": word(), "email": f"{word()}@example.com", "address": address()}
        for n in range(orders // 2)
    }
    placed = {
        f"order_{n}": {
            "user": f"user_{n // 2}",
            "status": "pending",
            "address": address(),
            "items": [item() for _ in range(draw.randint(2, 5))],
            "notes": [],
        }
        for n in range(orders)
    }
    return json.dumps({"users": users, "orders": placed}, indent=4)


def database_type(declare: Callable[[str, dict[str, Any]], Any]) -> Any:
    """Return the class of the whole database, given a function that declares one class."""
    address = declare("Address", dict.fromkeys(("street", "city", "state", "zip"), str))
    item = declare("Item", {"name": str, "price": float, "options": dict[str, str]})
    user = declare("User", {"name": str, "email": str, "address": address})
    lists = {"items": list[item], "notes": list[str]}  # type: ignore[valid-type]
    order = declare("Order", {"user": str, "status": str, "address": address, **lists})
    return declare("Database", {"users": dict[str, user], "orders": dict[str, order]})  # type: ignore[valid-type]


def model(name: str, fields: dict[str, Any]) -> Any:
    required: dict[str, Any] = {field: (kind, ...) for field, kind in fields.items()}
    return pydantic.create_model(name, **required)


def dataclass(name: str, fields: dict[str, Any]) -> Any:
    return dataclasses.make_dataclass(name, fields.items())


def fields_of(record: Any) -> dict[str, Any]:
    return record if isinstance(record, dict) else vars(record)


def shop(load: Callable[[], Any]) -> type[chaos.World]:
    class Shop(chaos.World):
        def setup(self) -> None:
            self.db = load()

        @chaos.read
        def get_order(self, order: str) -> Any:
            return fields_of(self.db)["orders"][order]

        @chaos.write(key="order")
        def cancel(self, order: str, notes: list[str]) -> Any:
            record = fields_of(self.get_order(order))
            record["status"] = "cancelled"
            record["notes"] += notes
            return self.get_order(order)

    return Shop


def agent(env: Any) -> str:
    """Makes three writes, and a read before and after each."""
    for order in ORDERS:
        env.tools.get_order(order=order)
        with suppress(chaos.ToolError):
            env.tools.cancel(order=order, notes=["late", "unwanted"])
        env.tools.get_order(order=order)
    return "STATUS: done"


def all_cancelled(world: Any, answer: object) -> bool:
    return all(fields_of(world.get_order(order))["status"] == "cancelled" for order in ORDERS)


def compare(
    what: str,
    load: Callable[[], Any],
    fault: Fault,
    goal: Any,
    target: int,
    *,
    trials: int,
    rounds: int,
) -> Comparison:
    world = shop(load)
    scenario = chaos.Scenario(world, "Cancel three orders.", goal=goal)

    def ours() -> None:
        result = chaos.run(agent, scenario, fault, trials=trials)
        assert all(trial.fired_at for trial in result.trials)

    def bare() -> None:
        for _ in range(2 * trials):
            made = world()
            made.setup()
            assert all_cancelled(made, agent(SimpleNamespace(tools=made)))

    mine, theirs = medians(cpu_time(ours, trials), cpu_time(bare, trials), rounds=rounds)
    return Comparison(what, mine, "no harness", theirs, Fraction(target))


def measure(orders: int = 2100, trials: int = 5, rounds: int = 5) -> Iterator[Comparison]:
    text = generate(orders)
    data = json.loads(text)
    models = pydantic.TypeAdapter(database_type(model))
    dataclasses = pydantic.TypeAdapter(database_type(dataclass))
    lost, late = faults.SilentNoop("cancel"), faults.TimeoutAfterCommit("cancel")
    usual = [
        lost,
        late,
        faults.StaleRead("get_order"),
        faults.PartialWrite("cancel"),
        faults.ErrorReply("cancel"),
    ]
    worlds: list[tuple[str, Callable[[], Any], list[Any], int]] = [
        ("Loaded from JSON", lambda: json.loads(text), usual, 4),
        ("Deep-copied", lambda: copy.deepcopy(data), [lost], 4),
        ("pydantic models", lambda: models.validate_json(text), usual, 8),
        ("Dataclasses", lambda: dataclasses.validate_json(text), [lost], 8),
    ]
    for name, load, chosen, target in worlds:
        cases: list[tuple[Any, Any, str]] = [(fault, all_cancelled, "") for fault in chosen]
        for fault, goal, note in [*cases, (lost, chaos.same_as_twin(), ", `same_as_twin`")]:
            what = f"{name}, `{type(fault).__name__}`{note}"
            yield compare(what, load, fault, goal, target, trials=trials, rounds=rounds)
