"""The refund desk: orders in PostgreSQL, money at Stripe, and receipts sent by an RQ worker."""

import os
from functools import cache
from typing import Any

import redis
import rq
import sqlalchemy as sa
import stripe
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[str] = mapped_column(primary_key=True)
    email: Mapped[str]
    charge: Mapped[str]
    cents: Mapped[int]


class Refund(Base):
    __tablename__ = "refunds"
    id: Mapped[str] = mapped_column(primary_key=True)
    order_id: Mapped[str] = mapped_column(sa.ForeignKey("orders.id"))
    cents: Mapped[int]


class Receipt(Base):
    __tablename__ = "receipts"
    id: Mapped[int] = mapped_column(primary_key=True)
    order_id: Mapped[str] = mapped_column(sa.ForeignKey("orders.id"))
    sent_to: Mapped[str]


@cache
def database(url: str) -> sa.Engine:
    return sa.create_engine(url)


def send_receipt(order_id: str) -> None:
    """The worker's job. A row stands for the mail."""
    with Session(database(os.environ["DATABASE_URL"])) as session, session.begin():
        session.add(Receipt(order_id=order_id, sent_to=session.get_one(Order, order_id).email))


class RefundDesk:
    def __init__(self) -> None:
        self.engine = database(os.environ["DATABASE_URL"])
        self.queue = rq.Queue("mail", connection=redis.from_url(os.environ["REDIS_URL"]))
        self.stripe = stripe.StripeClient(
            os.environ["STRIPE_API_KEY"], base_addresses={"api": os.environ["STRIPE_URL"]}
        )

    def get_order(self, order_id: str) -> dict[str, Any]:
        """Return an order, with the cents refunded and the receipts sent."""
        refunded = sa.select(Refund.cents).filter_by(order_id=order_id)
        receipts = sa.select(Receipt.sent_to).filter_by(order_id=order_id)
        with Session(self.engine) as session:
            return {
                "cents": session.get_one(Order, order_id).cents,
                "refunded": sum(session.scalars(refunded)),
                "receipts": list(session.scalars(receipts)),
            }

    def refund(self, order_id: str, cents: int) -> dict[str, Any]:
        """Refund part or all of an order, and mail a receipt."""
        with Session(self.engine) as session, session.begin():
            charge = session.get_one(Order, order_id).charge
            paid = self.stripe.v1.refunds.create({"charge": charge, "amount": cents})
            session.add(Refund(id=paid.id, order_id=order_id, cents=cents))
        self.mail_receipt(order_id)
        return {"id": paid.id, "status": paid.status}

    def mail_receipt(self, order_id: str) -> str:
        """Queue a receipt for an order."""
        self.queue.enqueue(send_receipt, order_id)
        return "queued"
