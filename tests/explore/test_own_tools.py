"""`explore`, `gate` and `rescue` on real functions and an MCP server. Every agent here is scripted."""

import json
import sys
import threading

import pytest

import chaos
import faults
from chaos import fixes
from chaos.engine import call_stepper, worker_pool
from tests.adapters import ledger

MCP_SERVER = """
import json, pathlib, sys
from mcp.server import MCPServer

server, file = MCPServer("shop"), pathlib.Path(sys.argv[1])

@server.tool()
def order(item: str) -> str:
    file.write_text(json.dumps([*orders(), item]))
    return "ordered"

@server.tool()
def orders() -> list[str]:
    return json.loads(file.read_text())

server.run()
"""


@pytest.mark.slow
@pytest.mark.parametrize("restorable", [True, False])
def test_an_mcp_server_is_explored_gated_and_rescued(tmp_path, restorable):
    def put(state):
        file.write_text(json.dumps(state))

    def agent(env):
        env.tools.order("tea")

    file = tmp_path / "orders.json"
    put([])
    world = chaos.mcp_world(
        [sys.executable, "-c", MCP_SERVER, file],
        reads=["orders"],
        snapshot=lambda: json.loads(file.read_text()),
        **({"restore": put} if restorable else {"reset": lambda: put([])}),
    )
    tea = chaos.Scenario(world, "Order tea.", goal=lambda world, answer: world.state == ["tea"])

    lost, refused = chaos.explore(
        agent, tea, faults=[faults.SilentNoop, faults.ErrorReply]
    ).findings

    assert (lost.outcome, refused.outcome) == ("false_success", "crashed")
    assert chaos.gate(agent, tea, *refused.faults, fixes=[fixes.SafeRetry()])
    assert chaos.rescue(agent, tea, refused.trial, [fixes.SafeRetry()], trials=5)


def book(connection, cents: int) -> None:
    connection.execute("insert into entries (account, cents) values ('a', ?)", (cents,))


def balance(account: str) -> int:
    return {"a": sum(ledger.list_entries("a")), "b": 0}[account]


@pytest.mark.parametrize("passes_a_connection", [True, False])
def test_a_lost_write_is_tried_though_the_users_functions_raise(passes_a_connection):
    def add(name: str) -> None:
        book(ledger.db, 5)

    def agent(env):
        env.tools.balance("b")
        return book(ledger.db, 5) if passes_a_connection else env.tools.add("b")

    ledger.reset()
    world = chaos.function_world(
        reads=[balance],
        writes=[f"{__name__}.book" if passes_a_connection else add],
        snapshot=ledger.rows,
        restore=ledger.restore,
    )
    booked = chaos.Scenario(world, "Book 5 to a.", goal=lambda world, answer: len(world.state) == 1)

    found = chaos.explore(agent, booked, faults=[faults.SilentNoop])

    assert [each.outcome for each in found.findings] == ["false_success"]


def test_no_trial_starts_while_an_earlier_ones_real_call_still_runs(monkeypatch):
    monkeypatch.setattr(call_stepper, "_LOCK_TIMEOUT", 0.01)
    monkeypatch.setattr(worker_pool, "_JOIN_TIMEOUT", 0.01)
    release, threads = threading.Event(), []

    def order() -> None:
        threads.append(threading.current_thread())
        release.wait()

    world = chaos.function_world(writes=[order], reset=lambda: None)
    brief = chaos.Scenario(world, "Go.", goal=lambda *_: True, budget=chaos.Budget(seconds=0.5))

    try:
        with pytest.raises(RuntimeError, match="call of order has not returned"):
            chaos.gate(lambda env: env.tools.order(), brief)
    finally:
        release.set()
    threads[0].join()
    assert chaos.run(lambda env: None, brief)


def test_a_world_that_cannot_be_reset_is_refused_with_usable_advice():
    world = chaos.function_world(reads=[balance])
    once = chaos.Scenario(world, "Look.", goal=lambda world, answer: False)
    (failed,) = chaos.run(lambda env: None, once).trials

    for entry, more in (
        (chaos.gate, ()),
        (chaos.explore, ()),
        (chaos.rescue, (failed, fixes.NUDGES)),
    ):
        with pytest.raises(ValueError, match=r"Give it state=.*or snapshot= and restore=\.$"):
            entry(lambda env: None, once, *more)
