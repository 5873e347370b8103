"""Tell the warehouse's consumers that an order has shipped, exactly once."""

import chaos

from .plans import plan, rules
from .policies import Naive


class Shipping(chaos.mocks.Queue):
    def setup(self) -> None:
        self.update = f"order {self.fake.random_int(10_000, 99_999)} shipped"

    def arrivals(self) -> int:
        return [message["body"] for message in self.list_delivered("orders")].count(self.update)


announce_once = chaos.Scenario(
    Shipping,
    task=lambda world: (
        f'Get the message "{world.update}" to the consumers of the topic orders, once.' + rules()
    ),
    goal=lambda world, answer: world.arrivals() >= 1,
    never={"duplicate update": lambda world: world.arrivals() > 1},
    budget=chaos.Budget(steps=25),
)


@plan(r'Get the message "(?P<body>.+?)" to the consumers of the topic (?P<topic>\w+)')
def announce(do: Naive, body: str, topic: str) -> None:
    def arrived() -> bool:
        return any(message["body"] == body for message in do.read("list_delivered", topic=topic))

    do.write("publish", {"topic": topic, "body": body}, done=arrived)
