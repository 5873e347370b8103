"""Libraries' objects as replies: on SQLite, on Redis, and on a local mock of stripe's API."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl

import pytest
import redis
import rq
import stripe
from sqlalchemy import ForeignKey, create_engine, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship

import chaos
import faults
from tests.helpdesk import anything, play


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    status: Mapped[str]
    refunds: Mapped[list["Refund"]] = relationship(back_populates="order")


class Refund(Base):
    __tablename__ = "refunds"
    id: Mapped[int] = mapped_column(primary_key=True)
    order_id: Mapped[int] = mapped_column(ForeignKey("orders.id"))
    cents: Mapped[int]
    reason: Mapped[str]
    order: Mapped[Order] = relationship(back_populates="refunds")


def refund(session: Session, order_id: int, cents: int, reason: str) -> Refund:
    session.add(row := Refund(order_id=order_id, cents=cents, reason=reason))
    session.commit()
    return row


def get_order(session: Session, order_id: int) -> Order:
    return session.get(Order, order_id)


@pytest.fixture
def engine(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/shop.db")
    Base.metadata.create_all(engine)
    with Session(engine) as session, session.begin():
        session.add(Order(id=1, status="paid"))
    yield engine
    engine.dispose()


def shop(engine, restorable=True):
    def reset():
        with engine.begin() as connection:
            connection.execute(Refund.__table__.delete())

    hooks = {"state": engine} if restorable else {"reset": reset}
    return anything(chaos.function_world(reads=[get_order], writes=[refund], **hooks))


@pytest.mark.parametrize("restorable", [True, False])
@pytest.mark.parametrize(
    ("fault", "cents"),
    [
        (faults.SilentNoop("refund"), 1500),
        (faults.DelayedWrite("refund"), 1500),
        (faults.PartialWrite("refund"), 1500),
        (faults.Oversized("refund", size=500), 1500),
        (faults.Coerce("refund", field="cents"), "1,500"),
    ],
    ids=repr,
)
def test_a_committed_row_is_usable_under_a_fault(engine, fault, cents, restorable):
    def agent(env):
        with Session(engine) as session:
            row = refund(session, 1, 1500, "came late")
            return type(row), row.id, row.cents, row.reason, row.order.status

    trial = play(agent, fault, scenario=shop(engine, restorable), twins=True)

    assert (trial.fired_at, trial.answer) == (1, (Refund, 1, cents, "came late", "paid"))


def test_recording_a_row_leaves_it_and_its_session_alone(engine):
    def agent(env):
        with Session(engine) as session:
            row = refund(session, 1, 5, "late")
            return row in session, "cents" in vars(row), session.in_transaction()

    trial = play(agent, scenario=shop(engine))

    assert (trial.answer, trial.steps[0].told.cents) == ((True, False, False), 5)


def test_a_row_that_a_fault_did_not_change_can_still_be_saved(engine):
    def agent(env):
        with Session(engine) as session:
            get_order(session, 1).status = "refunded"
            session.commit()
            return session.scalar(select(Order.status))

    trial = play(agent, faults.Slow("get_order", seconds=0.001), scenario=shop(engine))

    assert (trial.fired_at, trial.answer) == (1, "refunded")


def test_an_empty_result_is_a_blank_row(engine):
    def agent(env):
        with Session(engine) as session:
            return get_order(session, 1).status, session.scalar(select(Order.status))

    assert play(agent, faults.EmptyResult(), scenario=shop(engine)).answer == (None, "paid")


@pytest.fixture
def payments(monkeypatch):
    monkeypatch.setattr(stripe, "enable_telemetry", False)
    monkeypatch.setattr(stripe, "api_key", None)
    refunds = []

    class Handler(BaseHTTPRequestHandler):
        def reply(self, data):
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(json.dumps(data).encode())

        def do_GET(self):
            self.reply(refunds[-1])

        def do_POST(self):
            form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
            form["amount"] = int(form["amount"])
            refunds.append(
                {"id": f"re_{len(refunds) + 1}", "object": "refund", "reason": None} | form
            )
            self.reply(refunds[-1])

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(stripe, "api_base", f"{url}/global")
        client = stripe.StripeClient("sk_test_unused", base_addresses={"api": url})
        world = chaos.function_world(writes=["stripe.RefundService.create"], state={"r": refunds})
        yield SimpleNamespace(client=client, scenario=anything(world))
        server.shutdown()


@pytest.mark.parametrize(
    ("fault", "amount"),
    [
        (faults.SilentNoop(), 1500),
        (faults.PartialWrite(fields="reason"), 1500),
        (faults.Coerce(field="amount"), "1,500"),
    ],
    ids=repr,
)
def test_a_stripe_object_is_usable_under_a_fault(payments, fault, amount):
    params = {"charge": "ch_1", "amount": 1500, "reason": "duplicate"}

    def agent(env):
        made = payments.client.v1.refunds.create(params)
        return type(made), made.id, made["amount"], made.reason, made.api_key

    trial = play(agent, fault, scenario=payments.scenario)

    assert (trial.fired_at, trial.steps[0].args) == (1, {"params": params})
    assert trial.answer == (stripe.Refund, "re_1", amount, "duplicate", "sk_test_unused")


@pytest.mark.parametrize(
    ("fault", "queued"), [(faults.DroppedWrite(), 0), (faults.Slow(seconds=0.001), 1)]
)
def test_a_third_partys_method_with_variadic_arguments(redis_url, fault, queued):
    with redis.Redis.from_url(redis_url) as connection:
        queue = rq.Queue("methods", connection=connection)
        world = chaos.function_world(
            writes=["rq.Queue.enqueue"], reset=queue.empty, snapshot=lambda: queue.count
        )

        def agent(env):
            job = queue.enqueue(json.dumps, [1], indent=2)
            return type(job), job.args, job.kwargs

        trial = play(agent, fault, scenario=anything(world), twins=True)
        queue.delete()

    assert trial.steps[0].args == {"args": [[1]], "indent": 2}
    assert (trial.answer, trial.state) == ((rq.job.Job, ([1],), {"indent": 2}), queued)


def test_malformed_gives_no_text_in_place_of_a_row(engine):
    def agent(env):
        with Session(engine) as session:
            return get_order(session, 1).status

    with pytest.raises(chaos.Inconclusive, match="never fired"):
        chaos.run(agent, shop(engine), faults.Malformed("get_order"))
