"""A scenario whose world comes from a factory. Every agent here is scripted."""

from functools import partial

import pytest

import chaos
import faults
from chaos import fixes


class Shop(chaos.World):
    def __init__(self, stock):
        self.stock, self.first = stock, self.next_id()

    def setup(self):
        self.orders = []

    @chaos.write
    def order(self, item: str) -> int:
        self.orders.append(item)
        return self.next_id()

    @chaos.write
    def take(self, item: str) -> None:
        self.stock.remove(item)

    @chaos.read
    def list_orders(self) -> list:
        return self.orders


def ordering(world, **options):
    return chaos.Scenario(
        world,
        lambda world: f"Order {world.stock[0]}",
        goal=lambda world, answer: world.orders == ["pen"],
        **options,
    )


def trusting(env):
    return env.tools.order(env.task.split()[-1])


@pytest.fixture
def stock():
    return ["pen"]


def test_each_trial_gets_a_new_world_with_the_trials_own_ids(stock):
    result = chaos.run(trusting, ordering(lambda: Shop(stock)), trials=3, concurrency=2)

    assert [(each.outcome, each.answer) for each in result.trials] == [("passed", 2)] * 3


def test_gate_explore_and_rescue_take_a_factory(stock):
    scenario = ordering(partial(Shop, stock))

    assert chaos.gate(trusting, scenario, good=0.9, bad=0.2).pass_rate == 1
    (found,) = chaos.explore(trusting, scenario, faults=[faults.ErrorReply]).findings
    rescued = chaos.rescue(trusting, scenario, found.trial, [fixes.SafeRetry()], trials=2)
    assert (found.outcome, rescued.control.recovery_rate) == ("crashed", 0)
    assert rescued.arms[0].recovery_rate == 1


def test_a_factory_that_gives_a_class_is_called_once_for_a_run():
    made = []

    def factory():
        made.append(orders := [])
        return chaos.function_world(writes={"order": lambda: orders.append(1)}, state={"o": orders})

    scenario = chaos.Scenario(factory, "Order.", goal=lambda world, _: world.state["o"] == [1])
    result = chaos.run(lambda env: env.tools.order(), scenario, trials=3)

    assert (result.pass_rate, len(made)) == (1, 1)


def test_a_world_that_the_factory_has_set_up_is_not_set_up_again(stock):
    def factory():
        world = Shop(stock)
        world.setup()
        world.orders.append("pen")
        return world

    assert chaos.run(lambda env: None, ordering(factory), trials=2).pass_rate == 1


def test_one_instance_for_every_trial_is_refused(stock):
    shop = Shop(stock)

    with pytest.raises(TypeError, match="returned the same Shop twice"):
        chaos.run(trusting, ordering(lambda: shop), trials=2)
    assert not hasattr(shop, "orders")


def test_a_fixtures_data_that_a_trial_changes_is_refused():
    stock = ["pen"] * 9

    with pytest.raises(TypeError, match=r"Shop\.stock holds data that every trial shares"):
        chaos.run(lambda env: env.tools.take("pen"), ordering(lambda: Shop(stock)), trials=2)


async def asynchronous():
    return Shop([])


@pytest.mark.parametrize(
    ("world", "options", "message"),
    [
        (lambda stock: Shop(stock), {}, r"must be a function of \(\), but it takes \(stock\)"),
        (asynchronous, {}, "not async"),
        (lambda: None, {}, "must return a chaos.World or a subclass of it, not None"),
        (lambda: dict, {}, "must return a chaos.World"),
        (lambda: Shop(), {}, "an error in the world's factory"),
        (lambda: chaos.function_world(reads=[len])(), {}, "must return the class"),
        (lambda: Shop(["pen"]), {"repeatable": "ordr"}, "Did you mean 'order'"),
        (Shop(["pen"]), {}, r"pass a factory: lambda: Shop\(...\)"),
    ],
)
def test_a_bad_factory_is_refused(world, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        chaos.run(trusting, ordering(world, **options))
