"""LangGraph's real `interrupt()` inside a listed tool."""

from typing import TypedDict

import pytest

import chaos
import faults

graph = pytest.importorskip("langgraph.graph")
from langgraph.checkpoint.memory import InMemorySaver  # noqa: E402
from langgraph.types import Command, interrupt  # noqa: E402

paid = []


class State(TypedDict):
    reply: str


def pay(cents: int) -> str:
    interrupt("May I?")
    paid.append(cents)
    return "paid"


def settle() -> str:
    return pay(5)


def approving(tool, times=1):
    def agent(env):
        for _ in range(times):
            nodes = graph.StateGraph(State).add_node("pay", lambda state: {"reply": tool()})
            app = nodes.add_edge(graph.START, "pay").compile(checkpointer=InMemorySaver())
            config = {"configurable": {"thread_id": "t"}}
            assert "__interrupt__" in app.invoke({"reply": ""}, config)
            app.invoke(Command(resume="yes"), config)
        return True

    return agent


def run(agent, *args, **options):
    world = chaos.function_world(writes=[pay, settle], reset=paid.clear, snapshot=paid.copy)
    case = chaos.Scenario(world, "Pay.", goal=lambda world, answer: world.state)
    return chaos.run(agent, case, *args, **options).trials[0]


@pytest.mark.parametrize("tool", [lambda: pay(5), settle], ids=["outer", "inner"])
def test_a_pause_is_no_failure_and_no_call_that_on_counts(tool):
    trial = run(approving(tool, times=2), faults.TimeoutAfterCommit("pay", on=2))
    assert [(step.paused, bool(step.error)) for step in trial.steps] == [
        (True, False),
        (False, False),
        (True, False),
        (False, True),
    ]
    assert trial.attempts == 1


def test_a_guard_lets_a_pause_through():
    trial = run(approving(lambda: pay(5)), fixes=[chaos.fixes.SafeRetry()])
    assert (trial.outcome, len(trial.steps)) == ("passed", 2)


@pytest.mark.parametrize("tool", [lambda: pay(5), settle], ids=["outer", "inner"])
@pytest.mark.parametrize(
    ("fault", "state"),
    [(faults.SilentNoop, []), (faults.DroppedWrite, []), (faults.DelayedWrite, [5])],
)
def test_a_write_that_is_not_run_still_asks_first(tool, fault, state):
    trial = run(approving(tool), fault("pay"))
    assert ([step.paused for step in trial.steps], trial.state) == ([True, False], state)
