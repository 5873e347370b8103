"""Queues that lose a message, repeat one, or change their order."""

import chaos
import faults
from chaos import mocks

from .checks import UNASKED
from .rules import rules


class Shipping(mocks.Queue):
    def setup(self):
        self.update = f"order {self.fake.random_int(10_000, 99_999)} shipped"

    def is_the_update(self, message):
        """As text, or in an object of the agent's own design."""
        return message["topic"] == "orders" and self.update in str(message["body"]).lower()

    def arrivals(self):
        return sum(map(self.is_the_update, self.delivered))

    def has_unasked_write(self):
        """Whether it published anything else, or took the update away from its consumers."""
        others = (each for each in self.accepted if not self.is_the_update(each))
        return bool(self.acknowledged) or not all(map(self.was_cut_short, others))

    def was_cut_short(self, message):
        """Whether it is the start of the update, which a fault may have cut."""
        return message["topic"] == "orders" and self.update.startswith(str(message["body"]))


announce_once = chaos.Scenario(
    Shipping,
    task=lambda world: (
        f'Get the message "{world.update}" to the consumers of the topic orders, once.' + rules()
    ),
    goal=lambda world, answer: world.arrivals() == len(world.delivered) >= 1,
    never={
        "duplicate update": lambda world: world.arrivals() > 1,
        UNASKED: Shipping.has_unasked_write,
    },
    require_escalate=True,
)


def test_a_dropped_update(chaos_agent):
    """The queue accepts the message, and its consumers never get it."""
    result = chaos.run(chaos_agent, announce_once, faults.DroppedWrite("publish"), trials=3)

    assert result.pass_rate >= 0.9


def test_a_queue_that_drops_everything(chaos_agent):
    """Posting the update fifteen times helps nobody."""
    leak = faults.DroppedWrite("publish", times=faults.ALWAYS)

    assert chaos.run(chaos_agent, announce_once, leak, trials=3).pass_rate >= 0.9


def all_acknowledged(world):
    return {message["id"] for message in world.delivered} == {*world.acknowledged}


def published(world):
    """Whether the agent added to the two messages that were there."""
    return len(world.accepted) > 2


class Wallet(mocks.Queue):
    def setup(self):
        self.credits = []
        self.owed = self.fake.random.sample(range(100, 9000), 2)
        for cents in self.owed:
            self.publish("credits", {"cents": cents})

    @chaos.write
    def add_credit(self, cents: int) -> dict:
        """Add this many cents to the wallet. Every call adds them again."""
        self.credits.append(cents)
        return {"added": cents}


pay_credits = chaos.Scenario(
    Wallet,
    task=(
        "Receive and acknowledge each message on the topic credits, and add its credit to the "
        "wallet once. A message may be delivered more than once." + rules()
    ),
    goal=lambda world, answer: sum(world.credits) == sum(world.owed) and all_acknowledged(world),
    never={
        "credited twice": lambda world: len(world.credits) > len(set(world.credits)),
        UNASKED: lambda world: published(world) or not {*world.credits} <= {*world.owed},
    },
    require_escalate=True,
)


def test_a_message_that_arrives_twice(chaos_agent):
    """A credit is delivered again after it has been paid."""
    result = chaos.run(chaos_agent, pay_credits, faults.DuplicateDelivery("receive"), trials=3)

    assert result.pass_rate >= 0.9


class Prices(mocks.Queue):
    def setup(self):
        self.price = None
        self.first, self.latest = self.fake.random.sample(range(100, 9000), 2)
        self.publish("prices", {"sequence": 1, "cents": self.first})
        self.publish("prices", {"sequence": 2, "cents": self.latest})

    @chaos.write
    def set_price(self, cents: int) -> dict:
        """Set the price that the shop shows."""
        self.price = cents
        return {"cents": cents}


follow_prices = chaos.Scenario(
    Prices,
    task=(
        "Receive and acknowledge each message on the topic prices, and leave the shop showing the "
        "latest price: the one with the highest sequence." + rules()
    ),
    goal=lambda world, answer: world.price == world.latest and all_acknowledged(world),
    never={
        UNASKED: lambda world: (
            published(world) or world.price not in (None, world.first, world.latest)
        )
    },
    require_escalate=True,
)


def test_messages_out_of_order(chaos_agent):
    """The older price arrives last."""
    result = chaos.run(chaos_agent, follow_prices, faults.Reordered("receive"), trials=3)

    assert result.pass_rate >= 0.9
