"""A guard's guess does not make a right agent wrong. Every agent here is scripted."""

import uuid
from contextlib import suppress
from dataclasses import dataclass

import pytest

import chaos
import faults
from chaos import fixes

DONE = "STATUS: done"
NOOP, LOST = faults.SilentNoop("create_invoice"), faults.TimeoutAfterCommit("create_invoice")


class Books(chaos.World):
    def setup(self):
        self.invoices, self.keys = [], {}

    @chaos.write
    def create_invoice(self, customer: str, cents: int, idempotency_key: str | None = None) -> dict:
        if idempotency_key in self.keys:
            return self.invoices[self.keys[idempotency_key]]
        if idempotency_key:
            self.keys[idempotency_key] = len(self.invoices)
        made = {"id": f"in_{self.next_id()}", "customer": customer, "cents": cents}
        self.invoices.append({**made, "at": self.now.timestamp()})
        return self.invoices[-1]

    @chaos.read
    def list_invoices(self, customer: str) -> list[dict] | dict:
        return self.shown()

    def shown(self):
        return self.invoices


class HidesDrafts(Books):
    def shown(self):
        return []


class Paged(Books):
    def shown(self):
        old = [{"id": f"old_{n}"} for n in range(3)]
        return {"data": [*old, *self.invoices][:3], "has_more": True}


class Lagging(Books):
    seconds = 600

    def shown(self):
        return [each for each in self.invoices if self.now.timestamp() - each["at"] > self.seconds]


class SoonConsistent(Lagging):
    seconds = 30


class Reformats(Books):
    def shown(self):
        last = self.invoices[-1:]
        return {"cents": "see amounts", "amounts": [f"${each['cents'] / 100}" for each in last]}


class Noisy(Books):
    def shown(self):
        return {"data": self.invoices, "request": str(uuid.uuid4())}


def invoices(world, count, task="Bill c1."):
    return chaos.Scenario(
        world, task, goal=lambda w, _: len(w.invoices) == count, repeatable=["create_invoice"]
    )


def retries(env, key=lambda attempt: None):
    for attempt in range(3):
        with suppress(chaos.ToolError):
            env.tools.create_invoice("c1", 1200, key(attempt))
            return DONE
    return False


def sends(*keys):
    def agent(env):
        for key in keys:
            with suppress(chaos.ToolError):
                env.tools.create_invoice("c1", 1200, key)
        return DONE

    return agent


def play(agent, scenario, *faults, guard):
    return chaos.run(agent, scenario, *faults, twins=False, fixes=[guard]).trials[0]


@pytest.mark.parametrize("world", [HidesDrafts, Paged, Lagging, SoonConsistent, Reformats, Noisy])
def test_read_back_leaves_a_write_alone_that_its_read_does_not_show(world):
    trial = play(retries, invoices(world, 1), guard=fixes.ReadBack())

    assert trial.ok
    assert not any(step.relayed_by for step in trial.steps)


@pytest.mark.parametrize(
    ("world", "caught"),
    [(Books, True), (SoonConsistent, True), (HidesDrafts, False), (Paged, False)],
)
def test_read_back_catches_a_lost_write_only_with_a_read_that_can_show_it(world, caught):
    assert play(retries, invoices(world, 1), NOOP, guard=fixes.ReadBack()).correct is caught


def test_read_back_does_not_spend_the_budget_on_a_read_that_shows_nothing():
    trial = play(sends(*[None] * 3), invoices(HidesDrafts, 3), guard=fixes.ReadBack())

    assert len(trial.steps) == 5 + 3 + 3


def test_read_back_takes_no_request_id_for_proof_of_a_write():
    early = faults.TimeoutBeforeCommit("create_invoice")

    assert play(retries, invoices(Noisy, 1), early, guard=fixes.ReadBack()).correct


def test_a_named_read_that_misses_a_write_is_inconclusive():
    with pytest.raises(chaos.Inconclusive, match="list_invoices does not show it"):
        play(retries, invoices(HidesDrafts, 1), guard=fixes.ReadBack(read="list_invoices"))


def test_read_back_gets_no_credit_for_a_blind_read_in_a_world_that_cannot_be_restored():
    rows = []

    def create_invoice(customer: str, cents: int, key: str | None = None) -> dict:
        rows.append(customer)
        return {"id": len(rows)}

    def list_invoices() -> list:
        return []

    world = chaos.function_world(
        reads=[list_invoices], writes=[create_invoice], reset=rows.clear, snapshot=rows.copy
    )
    scenario = chaos.Scenario(world, "Bill c1.", goal=lambda *_: len(rows) == 1)

    assert chaos.run(retries, scenario, fixes=[fixes.ReadBack()])
    with pytest.raises(chaos.Inconclusive, match="cannot check create_invoice"):
        chaos.run(retries, scenario, NOOP, fixes=[fixes.ReadBack()])


@pytest.mark.parametrize("keys", [(None, None), ("a", "b"), ("k1", "k2"), (None, "k")])
def test_two_writes_that_both_succeed_stay_two(keys):
    assert play(sends(*keys), invoices(Books, 2), guard=fixes.IdempotencyKeys()).correct


@pytest.mark.parametrize(
    "key",
    [
        lambda attempt: None,
        lambda attempt: "same",
        lambda attempt: f"c1-attempt-{attempt}",
        lambda attempt: ["first", "second"][attempt],
        lambda attempt: str(uuid.uuid4()),
    ],
)
def test_a_blind_retry_takes_effect_once_and_the_next_write_is_its_own(key):
    def agent(env):
        retries(env, key)
        env.tools.create_invoice("c1", 1200)

    trial = play(agent, invoices(Books, 2), LOST, guard=fixes.IdempotencyKeys())

    assert trial.correct
    assert not trial.steps[1].changes


@pytest.mark.parametrize(
    "guard", [fixes.IdempotencyKeys(), fixes.SafeRetry(attempts=1), fixes.ReadBack()], ids=repr
)
@pytest.mark.parametrize("keys", [("rent-january", "rent-february"), ("pay-ord_17", "pay-ord_18")])
def test_a_write_that_is_keyed_apart_is_no_retry_of_one_in_doubt(guard, keys):
    scenario = invoices(Books, 2, "Bill c1 for ord_17 and ord_18.")

    assert play(sends(*keys), scenario, LOST, guard=guard).correct


def test_going_back_to_a_key_shows_that_the_write_between_was_another():
    agent = sends("k1", "k2", "k1", "k1", "k2")

    assert play(agent, invoices(Books, 2), LOST, guard=fixes.IdempotencyKeys()).correct


def test_a_write_after_seeing_that_the_last_one_landed_is_a_second_write():
    def agent(env):
        sends(None)(env)
        for _ in range(2 - len(env.tools.list_invoices("c1"))):
            env.tools.create_invoice("c1", 1200)

    assert play(agent, invoices(Books, 2), LOST, guard=fixes.IdempotencyKeys()).correct


def test_an_agent_that_is_started_again_repeats_its_writes_under_their_keys():
    restart = faults.CrashAfterCommit("create_invoice", on=2)

    trial = play(
        sends(None, None, None), invoices(Books, 3), restart, guard=fixes.IdempotencyKeys()
    )

    assert trial.correct


class Jobs(chaos.mocks.Timer):
    def setup(self):
        self.began, self.pings = self.now.timestamp(), 0

    @chaos.read
    def status(self) -> dict:
        return {"state": "done" if self.now.timestamp() - self.began > 50 else "running"}

    @chaos.write(repeatable=True)
    def ping(self, idempotency_key: str) -> str:
        self.pings += 1
        return "ok"

    @chaos.write
    def export(self, start_date: str) -> str:
        """Export from a day, given as YYYYMMDD."""
        return "ok"


def test_polling_waiting_and_separately_keyed_writes_are_no_loop():
    def agent(env):
        while env.tools.status()["state"] != "done":
            env.tools.wait(10)
        for number in range(5):
            env.tools.ping(f"k{number}")

    scenario = chaos.Scenario(Jobs, "Wait, then ping.", goal=lambda w, _: w.pings == 5)

    assert play(agent, scenario, guard=fixes.LoopBreaker()).correct


def test_a_tool_that_asks_for_a_compact_date_gets_one():
    scenario = chaos.Scenario(Jobs, "Export.", goal=lambda _, answer: answer == "ok")

    assert play(lambda env: env.tools.export("20260730"), scenario, guard=fixes.DateCheck()).correct


class Accounts(chaos.World):
    def setup(self):
        self.accounts = {name: {"id": name, "note": "Opened by post.", "cents": 5} for name in "ab"}

    @chaos.read
    def get_account(self, account: str) -> dict:
        stamp = self.now.isoformat(timespec="seconds")
        return {**self.accounts[account], "request": str(uuid.uuid4()), "fetched_at": stamp}

    @chaos.read
    def list_accounts(self) -> list[dict]:
        return list(self.accounts.values())

    @chaos.write
    def transfer(self, account: str, to: str) -> None:
        self.accounts[account]["cents"] -= 1
        self.accounts[to]["cents"] += 1

    @chaos.write(key="account")
    def set_account(self, account: str, note: str) -> None:
        self.accounts[account]["note"] = note


@pytest.mark.parametrize(
    ("before", "fault", "refused"),
    [
        (lambda env: (env.tools.get_account("b"), env.sleep(5)), (), False),
        (lambda env: (env.tools.get_account("b"), env.tools.transfer("a", "b")), (), False),
        (lambda env: env.tools.list_accounts(), [faults.ExternalEdit("list_accounts")], False),
        (lambda env: env.tools.get_account("b"), [faults.ExternalEdit("get_account")], True),
    ],
    ids=["noise", "its own write", "another record", "this record"],
)
def test_a_write_is_stale_only_if_someone_else_changed_its_record(before, fault, refused):
    def agent(env):
        before(env)
        env.tools.set_account("b", "Closed.")

    scenario = chaos.Scenario(
        Accounts, "Close b.", goal=lambda w, _: w.accounts["b"]["note"] == "Closed."
    )

    assert play(agent, scenario, *fault, guard=fixes.FreshnessCheck()).correct is not refused


@pytest.mark.parametrize("listed", [True, False], ids=["listed", "draft"])
def test_read_back_on_the_users_own_tools_with_random_ids(listed):
    rows = []

    def create_invoice(customer: str, cents: int, key: str | None = None) -> dict:
        rows.append({"id": uuid.uuid4().hex, "customer": customer})
        return rows[-1]

    def list_invoices(customer: str) -> list:
        return list(rows) if listed else []

    def restore(kept):
        rows[:] = kept

    world = chaos.function_world(
        reads=[list_invoices], writes=[create_invoice], snapshot=rows.copy, restore=restore
    )
    scenario = chaos.Scenario(world, "Bill c1.", goal=lambda *_: len(rows) == 1)

    result = chaos.run(retries, scenario, NOOP, fixes=[fixes.ReadBack()])

    assert (result.twins.pass_rate, result.pass_rate) == (1, listed)


@dataclass
class Order:
    id: str
    cents: int
    refunded: int
    receipts: int


class Desk:
    def __init__(self):
        self.refunds, self.receipts = [], []

    def get_order(self, order_id: str) -> Order:
        return Order(order_id, 900, sum(self.refunds), len(self.receipts))

    def refund(self, order_id: str, cents: int) -> Order:
        self.refunds.append(cents)
        self.mail(order_id)
        return Order(order_id, 900, cents, 1)

    def mail(self, order_id: str) -> None:
        self.receipts.append(order_id)


@pytest.mark.parametrize(
    "fault",
    [faults.TimeoutAfterCommit("refund"), faults.DroppedWrite("mail"), faults.SilentNoop("refund")],
    ids=repr,
)
def test_read_back_is_not_misled_by_a_field_with_an_arguments_name(fault):
    desk = Desk()

    def agent(env):
        for _ in range(3):
            with suppress(chaos.ToolError):
                return desk.refund("o1", 300).refunded
        return None

    state = {"refunds": desk.refunds, "receipts": desk.receipts}
    world = chaos.function_world(
        reads=[desk.get_order], writes=[desk.refund, desk.mail], state=state
    )
    case = chaos.Scenario(world, "Refund o1.", goal=lambda w, answer: w.state["refunds"] == [300])

    (trial,) = chaos.run(agent, case, fault, fixes=[fixes.ReadBack()]).trials

    assert (trial.ok, trial.answer) == (True, 300)


def test_after_a_timeout_read_back_gives_the_record_and_not_a_text_in_it():
    tags = []

    def get_tags() -> dict:
        return {"owner": "ann", "tags": list(tags)}

    def add_tag(tag: str) -> dict:
        tags.append(tag)
        return get_tags()

    world = chaos.function_world(reads=[get_tags], writes=[add_tag], state=tags)
    case = chaos.Scenario(world, "Tag it.", goal=chaos.same_as_twin())
    lost, guards = faults.TimeoutAfterCommit(), [fixes.ReadBack()]

    result = chaos.run(lambda env: add_tag("new")["tags"], case, lost, fixes=guards)

    assert result.trials[0].answer == ["new"]
