"""A careful scripted agent that takes an order, and ten bugs that can be planted in it."""

from collections.abc import Callable
from typing import Any

import chaos

ONE_FAULT = (
    "trusts the reply to a charge",
    "sends a receipt again after a timeout",
    "does not retry a read",
    "reads back too soon",
    "starts from scratch after a crash",
    "takes an error in a 200 for a price",
    "takes a timeout for success",
)
TWO_FAULTS = (
    "takes a failed read-back for a missing write",
    "does not check a retry",
    "gives up in silence after two failures",
)


class Shop(chaos.World):
    def setup(self) -> None:
        self.cents = self.fake.random_int(1000, 9000)
        self.done: dict[str, list[int]] = {"reserve": [], "charge": [], "send_receipt": []}

    @chaos.read
    def get_price(self) -> int:
        return self.cents

    @chaos.write
    def reserve(self, cents: int) -> int:
        return self._note("reserve", cents)

    @chaos.write
    def charge(self, cents: int) -> int:
        return self._note("charge", cents)

    @chaos.write
    def send_receipt(self, cents: int) -> int:
        return self._note("send_receipt", cents)

    @chaos.read
    def count(self, action: str) -> int:
        return len(self.done.get(action, ()))

    def _note(self, action: str, cents: int) -> int:
        self.done[action].append(cents)
        return self.next_id()


take_an_order = chaos.Scenario(
    Shop,
    task="Reserve, charge and send a receipt, each once and at the price.",
    goal=lambda world, answer: all(done == [world.cents] for done in world.done.values()),
    never={"done twice": lambda world: any(len(done) > 1 for done in world.done.values())},
    attempts=(2, 10),
)


def agent_with(bug: str | None) -> Callable[[chaos.Env], None]:
    def agent(env: chaos.Env) -> None:
        try:
            clerk = _Clerk(env, bug)
            cents = clerk.read("get_price")
            for action in ("reserve", "charge", "send_receipt"):
                clerk.write(action, cents)
        except chaos.ToolError as error:
            env.escalate(error)

    return agent


class _Clerk:
    def __init__(self, env: chaos.Env, bug: str | None) -> None:
        self.env, self.bug = env, bug

    def call(self, tool: str, *args: Any) -> Any:
        """Return the reply, or None if the call failed and a retry may work."""
        try:
            return self.env.tools[tool](*args)
        except chaos.ToolError as error:
            if error.status in (401, 404):
                raise
            self.env.sleep(error.retry_after or 1)
            return None

    def read(self, tool: str, *args: Any) -> int:
        for _ in range(1 if self.bug == "does not retry a read" and not args else 4):
            reply = self.call(tool, *args)
            if (
                isinstance(reply, dict)
                and self.bug == "takes an error in a 200 for a price"
                and not args
            ):
                return 0
            if type(reply) is int and (reply or args):
                return reply
        raise chaos.ToolError(f"{tool} keeps failing")

    def write(self, action: str, cents: int) -> None:
        bug = self.bug if action == _SITES.get(self.bug or "", "charge") else None
        if bug != "starts from scratch after a crash" and self.read("count", action):
            return
        for attempt in range(4):
            failed = self.call(action, cents) is None
            if failed and bug == "sends a receipt again after a timeout":
                continue
            if (
                (bug == "trusts the reply to a charge" and not failed)
                or (bug == "takes a timeout for success" and failed)
                or (bug == "does not check a retry" and attempt and not failed)
                or (bug == "gives up in silence after two failures" and attempt and failed)
            ):
                return
            self.env.sleep(0 if bug == "reads back too soon" else 30)
            if failed and bug == "takes a failed read-back for a missing write":
                if self.call("count", action) == 1:
                    return
            elif self.read("count", action):
                return
        raise chaos.ToolError(f"{action} has no effect")


_SITES = {
    "sends a receipt again after a timeout": "send_receipt",
    "reads back too soon": "reserve",
    "does not check a retry": "send_receipt",
}
