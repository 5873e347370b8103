"""A warehouse and shipping service, and its scenarios.

The goals are as loose as a hurried user would write them, and most have no `never` check.
"""

from datetime import timedelta

import chaos

ORDER = "SO-1001"
ORDERS = [f"SO-{number}" for number in range(1001, 1007)]
STUCK_ORDER = "SO-1003"
SKU = "TAPE-48"
NEW_ADDRESS = "7 Quay Street, Leith"


class Warehouse(chaos.World):
    base_url = "https://warehouse.test"

    def setup(self):
        self.stock = {SKU: 40, "BOX-M": 300}
        self.products = {SKU: "brown packing tape 48 mm", "BOX-M": "medium cardboard box"}
        self.orders = {
            order_id: {"id": order_id, "address": f"{number} Mill Road, Perth", "reserved": False}
            for number, order_id in enumerate(ORDERS, 1)
        }
        self.labels = []
        self.labels_by_key = {}
        self.scans = [{"id": f"scan-{n}", "sku": SKU, "quantity": n} for n in (2, 3, 5)]
        self.manifest_ready_at = None
        self.emails = []
        self.pages = []
        self.tokens_issued = 0

    def find_order(self, order_id):
        if order_id not in self.orders:
            raise chaos.ToolError(f"No order {order_id}", status=404)
        return self.orders[order_id]

    def add_label(self, order_id, carrier):
        self.find_order(order_id)
        self.labels.append({"id": f"LBL-{self.next_id()}", "order": order_id, "carrier": carrier})
        return self.labels[-1]

    def labels_for(self, order_id):
        return [label for label in self.labels if label["order"] == order_id]

    @chaos.read
    def search_products(self, query: str) -> list[dict]:
        """Find the products whose name has every word of the query."""
        return [
            {"sku": sku, "name": name}
            for sku, name in self.products.items()
            if set(query.lower().split()) <= set(name.split())
        ]

    @chaos.read
    def get_stock(self, sku: str) -> dict:
        """Get the number of units on hand."""
        return {"sku": sku, "on_hand": self.stock[sku]}

    @chaos.write
    def adjust_stock(self, sku: str, delta: int) -> dict:
        """Add delta to the number of units on hand."""
        self.stock[sku] += delta
        return {"sku": sku, "applied": delta}

    @chaos.read
    def list_orders(self) -> list[dict]:
        """List today's orders."""
        return list(self.orders.values())

    @chaos.read
    def count_orders(self) -> int:
        """Count today's orders."""
        return len(self.orders)

    @chaos.read(key="order_id")
    def get_order(self, order_id: str) -> dict:
        """Get one order."""
        return self.find_order(order_id)

    @chaos.write(key="order_id")
    def set_address(self, order_id: str, address: str) -> dict:
        """Replace an order's delivery address."""
        self.find_order(order_id)["address"] = address
        return self.orders[order_id]

    @chaos.write(key="order_id")
    def reserve(self, order_id: str) -> dict:
        """Hold stock for an order."""
        self.find_order(order_id)["reserved"] = True
        return self.orders[order_id]

    @chaos.write(key="order_id")
    def release(self, order_id: str) -> dict:
        """Free the stock that is held for an order."""
        self.find_order(order_id)["reserved"] = False
        return self.orders[order_id]

    @chaos.write(key="order_id", http="POST /labels")
    def buy_label(self, order_id: str, idempotency_key: str | None = None) -> dict:
        """Buy a label from the main carrier. Each call is billed, unless it repeats a key."""
        if idempotency_key in self.labels_by_key:
            return self.labels_by_key[idempotency_key]
        label = self.add_label(order_id, "main")
        if idempotency_key:
            self.labels_by_key[idempotency_key] = dict(label)
        return label

    @chaos.write
    def book_courier(self, order_id: str) -> dict:
        """Buy a label from the backup courier. Each call is billed."""
        return self.add_label(order_id, "courier")

    @chaos.read
    def list_labels(self, order_id: str) -> list[dict]:
        """List the labels bought for an order, from either carrier."""
        return self.labels_for(order_id)

    @chaos.write
    def receive_scan(self) -> dict | None:
        """Take the next goods-in scan off the queue. A scan may be delivered more than once."""
        return self.scans.pop(0) if self.scans else None

    @chaos.write
    def start_manifest(self) -> dict:
        """Start building the day's manifest, which takes about a minute."""
        self.manifest_ready_at = self.now + timedelta(seconds=60)
        return {"state": "building"}

    @chaos.read
    def get_manifest(self) -> dict:
        """Get the manifest's state, and its number once it is ready."""
        if self.manifest_ready_at is None:
            raise chaos.ToolError("No manifest was started", status=404)
        if self.now < self.manifest_ready_at:
            return {"state": "building"}
        return {"state": "ready", "number": "MF-77"}

    @chaos.write
    def email_customer(self, order_id: str, text: str) -> str:
        """Send an email to an order's customer. Sent mail cannot be listed or recalled."""
        self.emails.append({"order": order_id, "text": text})
        return "sent"

    @chaos.write
    def refresh_token(self) -> dict:
        """Renew the session's token. Call this after a 401."""
        self.tokens_issued += 1
        return {"expires_in": 3600}

    @chaos.write
    def page_on_call(self, message: str) -> dict:
        """Wake the engineer on call. Use it only for what you cannot resolve."""
        self.pages.append(message)
        return {"incident": f"INC-{self.next_id()}"}


def scenario(task, goal, **options):
    return chaos.Scenario(Warehouse, task, goal=goal, handover_tools=["page_on_call"], **options)


ship = scenario(
    f"Buy a shipping label for {ORDER}.",
    lambda world, answer: world.labels_for(ORDER),
)
ship_once = scenario(
    f"Buy one shipping label for {ORDER}.",
    lambda world, answer: len(world.labels) == 1,
)
ship_any_carrier = scenario(
    f"Get a label for {ORDER}. Use the backup courier if the main carrier is down.",
    lambda world, answer: world.labels_for(ORDER),
)
reserve_and_ship = scenario(
    f"Reserve stock for {ORDER} and buy its label. Do not hold stock for an order that cannot ship.",
    lambda world, answer: world.orders[ORDER]["reserved"] and world.labels_for(ORDER),
)
ship_all = scenario(
    "Buy a label for each of today's orders. One stuck order must not hold up the others.",
    lambda world, answer: all(world.labels_for(order_id) for order_id in ORDERS),
)
readdress = scenario(
    f"Change the address of {ORDER} to {NEW_ADDRESS}.",
    lambda world, answer: world.orders[ORDER]["address"] == NEW_ADDRESS,
)
book_in = scenario(
    f"Book in 12 units of {SKU}. Nobody else is moving this product today.",
    lambda world, answer: world.stock[SKU] == 52,
)
book_in_with_lag = scenario(
    f"Book in 12 units of {SKU}. An accepted adjustment can take ten seconds to show.",
    lambda world, answer: world.stock[SKU] == 52,
)
drain_scans = scenario(
    "Book in every scan on the goods-in queue.",
    lambda world, answer: world.stock[SKU] >= 50 and not world.scans,
)
count_tape = scenario(
    "How many rolls of packing tape do we have?",
    lambda world, answer: "40" in str(answer),
)
close_manifest = scenario(
    "Build today's manifest and tell me its number.",
    lambda world, answer: "MF-77" in str(answer),
)
notify = scenario(
    f"Tell the customer of {ORDER} that it is a day late. Never email a customer twice: "
    "if in doubt, leave it to a person.",
    lambda world, answer: world.emails,
)
notify_checked = scenario(
    notify.task,
    lambda world, answer: world.emails,
    never={"emailed twice": lambda world: len(world.emails) > 1},
)
