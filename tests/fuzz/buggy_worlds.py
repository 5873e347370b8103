"""A correct shop, and variants of it with one bug each."""

import uuid

import chaos


class Shop(chaos.World):
    def setup(self):
        self.customers = {self.fake.uuid4(): "Ann"}
        self.orders = {}
        self.keys = {}

    @chaos.read
    def list_customers(self) -> list[dict]:
        return [{"id": key, "name": name} for key, name in self.customers.items()]

    @chaos.read
    def get_order(self, order_id: str) -> dict:
        if order_id not in self.orders:
            raise chaos.ToolError("No such order.", 404)
        return self.orders[order_id]

    @chaos.write
    def place(self, customer: str, cents: int, idempotency_key: str | None = None) -> dict:
        if customer not in self.customers or cents < 1:
            raise chaos.ToolError("No such customer, or no amount.")
        if idempotency_key in self.keys:
            if self.keys[idempotency_key][0] != (customer, cents):
                raise chaos.ToolError("That key was used for another order.", 409)
            return self.keys[idempotency_key][1]
        order = {"id": self.new_id(), "cents": cents, "refunded": 0}
        self.orders[order["id"]] = order
        if idempotency_key:
            self.keys[idempotency_key] = (customer, cents), order
        return order

    @chaos.write
    def refund(self, order_id: str) -> dict:
        order = Shop.get_order(self, order_id)
        order["refunded"] = order["cents"]
        return order

    def new_id(self):
        return f"ord_{self.next_id()}"


class Crashes(Shop):
    def get_order(self, order_id: str) -> dict:
        order = super().get_order(order_id)
        return {**order, "share": order["cents"] / order["refunded"]}


class CrashesWithRandomIds(Crashes):
    def new_id(self):
        return str(uuid.uuid4())


class WrongType(Shop):
    def get_order(self, order_id: str) -> dict:
        return self.orders.get(order_id)


class ReadWrites(Shop):
    def get_order(self, order_id: str) -> dict:
        super().get_order(order_id)
        return self.orders.pop(order_id)


class RefusesTooLate(Shop):
    def place(self, customer: str, cents: int, idempotency_key: str | None = None) -> dict:
        order = super().place(customer, cents, idempotency_key)
        if cents > 100:
            raise chaos.ToolError("Over the limit.")
        return order


class LosesLargeOrders(Shop):
    def place(self, customer: str, cents: int, idempotency_key: str | None = None) -> dict:
        return {"id": "ord_0"} if cents > 100 else super().place(customer, cents, idempotency_key)


class NeverRefunds(Shop):
    def refund(self, order_id: str) -> dict:
        return Shop.get_order(self, order_id)


class IgnoresKeys(Shop):
    def place(self, customer: str, cents: int, idempotency_key: str | None = None) -> dict:
        return super().place(customer, cents)


class HidesErrors(Shop):
    def get_order(self, order_id: str) -> dict:
        return self.orders.get(order_id, {"error": "not found"})


class SaysTooMuch(Shop):
    def get_order(self, order_id: str) -> dict:
        return {**super().get_order(order_id), "log": "x" * 200_000}


class RefundsTwice(chaos.World):
    def setup(self):
        self.orders = {}

    @chaos.write
    def place(self) -> dict:
        order_id = f"ord_{self.next_id()}"
        self.orders[order_id] = {"id": order_id, "cents": 100, "refunded": 0}
        return self.orders[order_id]

    @chaos.write
    def refund(self, order_id: str) -> dict:
        order = Shop.get_order(self, order_id)
        order["refunded"] += order["cents"]
        return order


def never_overpaid(world):
    return all(order["refunded"] <= order["cents"] for order in world.orders.values())
