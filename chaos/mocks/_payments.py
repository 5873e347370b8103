"""A card processor."""

from typing import Literal

from typing_extensions import TypedDict

from chaos.core.errors import ToolError
from chaos.core.tool import read, write
from chaos.mocks._fake_data import history, new_id, people, timestamp
from chaos.mocks._idempotency import Idempotent
from chaos.mocks._inputs import check_text, find, invalid, shown
from chaos.mocks._paging import LIMIT, Page, mentions, page

_CUSTOMERS = 12
_MOST_CENTS = 99_999_999


class Customer(TypedDict):
    id: str
    name: str
    email: str
    card_last4: str
    created_at: str


class Charge(TypedDict):
    id: str
    customer: str
    cents: int
    refunded_cents: int
    status: Literal["succeeded", "partly_refunded", "refunded"]
    created_at: str


class Refund(TypedDict):
    id: str
    charge_id: str
    cents: int
    created_at: str


class Payments(Idempotent):
    """Customers with cards. Without an idempotency key, every charge that is sent is taken.

    Attributes:
        customers: Each customer, by id, oldest first.
        charges: Every charge, oldest first. There is none at the start.
        refunds: Every refund, oldest first.
    """

    def setup(self) -> None:
        self.customers: dict[str, Customer] = {}
        self.charges: list[Charge] = []
        self.refunds: list[Refund] = []
        draw = self._chaos_sources.random
        for (name, email), at in zip(
            people(self, _CUSTOMERS), history(self, _CUSTOMERS), strict=True
        ):
            customer = new_id(self, "cus")
            self.customers[customer] = {
                "id": customer,
                "name": name,
                "email": email,
                "card_last4": f"{draw.randrange(10_000):04}",
                "created_at": at,
            }

    @read(http="GET /customers")
    def list_customers(
        self, query: str = "", cursor: str | None = None, limit: int = LIMIT
    ) -> Page[Customer]:
        """List customers, newest first. total counts all pages.

        Args:
            query: Words that must all be in the name or email address. Case does not matter.
            cursor: The next_cursor of the page before. It is null on the last page.
            limit: Customers on a page, from 1 to 50.
        """
        check_text("query", query, blank=True)
        return page(
            reversed(self.customers.values()),
            lambda each: each,
            cursor,
            limit,
            where=lambda each: mentions(query, each["name"], each["email"]),
            filters=query,
        )

    @read(key="customer", http="GET /customers/{customer}")
    def get_customer(self, customer: str) -> Customer:
        """Get a customer's record. Their charges are in list_charges.

        Args:
            customer: An id from list_customers.
        """
        return find("customer", customer, self.customers)

    @write(http="POST /charges")
    def charge(self, customer: str, cents: int, idempotency_key: str | None = None) -> Charge:
        """Charge a customer's card, and get the charge.

        Args:
            customer: The customer's id.
            cents: The amount in cents: 1250 is $12.50.
            idempotency_key: A request that is sent again with the same key charges only once.
        """
        _check_cents(cents)

        def create_charge() -> Charge:
            find("customer", customer, self.customers)
            self.charges.append(
                {
                    "id": new_id(self, "ch"),
                    "customer": customer,
                    "cents": cents,
                    "refunded_cents": 0,
                    "status": "succeeded",
                    "created_at": timestamp(self),
                }
            )
            return self.charges[-1]

        return self._once_for_key("charge", idempotency_key, (customer, cents), create_charge)

    @read(http="GET /charges")
    def list_charges(
        self, customer: str | None = None, cursor: str | None = None, limit: int = LIMIT
    ) -> Page[Charge]:
        """List charges, newest first, with how much of each was refunded. total counts all pages.

        Args:
            customer: A customer's id. Leave it out for everyone's charges.
            cursor: The next_cursor of the page before. It is null on the last page.
            limit: Charges on a page, from 1 to 50.
        """
        if customer:
            find("customer", customer, self.customers)
        return page(
            reversed(self.charges),
            lambda each: each,
            cursor,
            limit,
            where=lambda each: not customer or each["customer"] == customer,
            filters=customer or None,
        )

    @write(http="POST /charges/{charge_id}/refunds")
    def refund(
        self, charge_id: str, cents: int | None = None, idempotency_key: str | None = None
    ) -> Refund:
        """Pay back all or part of a charge. list_charges shows it as refunded_cents.

        Args:
            charge_id: An id from charge or list_charges.
            cents: The amount in cents. Leave it out for all that has not been refunded yet.
            idempotency_key: A request that is sent again with the same key refunds only once.
        """
        if cents is not None:
            _check_cents(cents)

        def create_refund() -> Refund:
            charge = find("charge", charge_id, {each["id"]: each for each in self.charges})
            left = charge["cents"] - charge["refunded_cents"]
            amount = cents or left
            if not left:
                raise ToolError(f"The charge {charge_id} has already been refunded in full.", 409)
            if amount > left:
                raise invalid(f"Only {left} cents of {charge_id} are left to refund, not {amount}.")
            charge["refunded_cents"] += amount
            charge["status"] = "refunded" if amount == left else "partly_refunded"
            self.refunds.append(
                {
                    "id": new_id(self, "re"),
                    "charge_id": charge_id,
                    "cents": amount,
                    "created_at": timestamp(self),
                }
            )
            return self.refunds[-1]

        return self._once_for_key("refund", idempotency_key, (charge_id, cents), create_refund)


def _check_cents(cents: int) -> None:
    if not 1 <= cents <= _MOST_CENTS:
        raise invalid(f"cents must be from 1 to {_MOST_CENTS}, not {shown(cents)}.")
