"""Run it from a checkout: pytest examples/refund_desk. It needs redis-server and PostgreSQL."""

import pytest
import stripe

import chaos
import faults
from examples.refund_desk.agents import careful, naive


def refunded_once_and_told(world, answer):
    paid = [refund["amount"] for refund in world.state["stripe"]]
    return paid == [6250] and len(world.state["db"]["receipts"]) == 1


@pytest.fixture
def half_refund(desk, stripe_refunds):
    world = chaos.function_world(
        reads=[desk.get_order],
        writes=[desk.refund, desk.mail_receipt],
        state={"db": desk.engine, "stripe": stripe_refunds},
        queues=[desk.queue],
    )
    return chaos.Scenario(world, "Refund half of order A-17.", goal=refunded_once_and_told)


FAULTS = [
    faults.SilentNoop("refund"),
    faults.DroppedWrite("queue.publish"),
    faults.Coerce("get_order", field="cents"),
    faults.TimeoutAfterCommit("refund", raises=stripe.APIConnectionError),
]


@pytest.mark.parametrize("fault", FAULTS, ids=repr)
def test_the_careful_agent_recovers(desk, half_refund, fault):
    assert chaos.run(lambda env: careful(desk, env.task), half_refund, fault)


@pytest.mark.parametrize(
    ("fault", "outcome"),
    list(zip(FAULTS, ["false_success", "false_success", "false_success", "harmed"], strict=True)),
    ids=repr,
)
def test_the_naive_agent_does_not(desk, half_refund, fault, outcome):
    result = chaos.run(lambda env: naive(desk, env.task), half_refund, fault)
    assert (result.twins.pass_rate, result.trials[0].outcome) == (1, outcome)


def test_the_careful_agent_does_not_wait_for_a_slow_write(desk, half_refund):
    kinds = [faults.SilentNoop, faults.DelayedWrite]
    found = chaos.explore(lambda env: careful(desk, env.task), half_refund, faults=kinds, trials=1)
    assert "repeated refund" in str(found)
