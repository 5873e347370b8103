"""`WrongValue`: the lies that it tells, and how an agent that meets one is judged."""

import dataclasses
import datetime
import enum
import json
import re
from decimal import Decimal
from uuid import UUID

import httpx
import pydantic
import pytest

import chaos
import faults
from tests.helpdesk import anything, play, script


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


def answering(reply, other=None):
    class Source(chaos.World):
        @chaos.read
        def get(self, id: str = ""):
            return reply

        @chaos.read
        def second(self, id: str = ""):
            return other

    return anything(Source)


def told(reply, field=None, trials=1):
    """What the agent holds after the read, in each trial."""
    held = []
    fault = faults.WrongValue("get", field=field)
    agent = lambda env: held.append(env.tools.get())  # noqa: E731
    chaos.run(agent, answering(reply), fault, trials=trials, twins=False, seed=1, min_share=0)
    return held


def lies(value, name="x"):
    found = [reply[name] for reply in told({name: value}, name, trials=12)]
    assert value not in found
    assert {type(each) for each in found} == {type(value)}
    return found


@pytest.mark.parametrize(
    "value", [7, 10, 99, 1000, 12_500, -430, 19.99, 0.25, 100.0, -2.5, Decimal("12.50")], ids=repr
)
def test_a_number_keeps_its_sign_its_digits_and_its_rough_size(value):
    for lie in lies(value):
        assert 0.65 < lie / value < 1.35
        assert re.sub(r"\d", "9", str(lie)) == re.sub(r"\d", "9", str(value))


@pytest.mark.parametrize(
    ("name", "value", "form"),
    [
        ("total", "$1,249.50", r"\$1,\d{3}\.\d\d"),
        ("total", "-12,50 €", r"-1\d,\d\d €"),
        ("total", "USD 0.99", r"USD 0\.[6-9]\d"),
        ("weight", "2.5 kg", r"[1-3]\.\d kg"),
        ("due", "2026-07-15", r"2026-07-[0-2]\d"),
        ("due", "2026-07-15T14:30:00.120Z", r"2026-07-[0-2]\dT14:30:00\.120Z"),
        ("due", "07/30/2026", r"07/2[78]/2026"),
        ("due", "July 15, 2026", r"July 1\d, 2026"),
        ("opens", "09:30", r"[01]\d:30"),
        ("due_date", 20260715, r"202607[0-2]\d"),
        ("created", 1_785_000_000, r"178[45]\d{4}00"),
        ("id", "cus_8f3a", r"cus_8f\da"),
        ("zip", "00742", r"0074\d"),
        ("owner", "Dr. Ann Lee", r"Dr\. [A-Z][a-z]+ Lee"),
        ("email", "ann.lee@example.com", r"[a-z]+\.lee@example\.com"),
        ("status", "PAID", "UNPAID|OVERDUE"),
        ("colour", Colour.RED, r"Colour\.BLUE"),
        ("active", True, "False"),
        ("id", UUID(int=5), r"[0-]{35}\d"),
        ("due", datetime.date(2026, 7, 15), r"2026-07-[0-2]\d"),
        ("at", datetime.datetime(2026, 7, 15, 9, tzinfo=datetime.UTC), r".{10} 09:00:00\+00:00"),
    ],
)
def test_a_value_keeps_its_type_and_its_format(name, value, form):
    assert [lie for lie in lies(value, name) if not re.fullmatch(form, str(lie))] == []


@pytest.mark.parametrize(
    "reply", [{"y": 1}, {"x": None}, {"x": ""}, {"x": []}, {"x": "see the note"}, {"x": 1e999}, 5]
)
def test_it_has_not_fired_if_the_field_is_missing_or_has_no_plausible_lie(reply):
    with pytest.raises(chaos.Inconclusive, match="nothing for it to change"):
        chaos.run(script(("get",)), answering(reply), faults.WrongValue("get", field="x"))


def test_records_keep_their_classes_and_only_the_named_field_changes():
    @dataclasses.dataclass(frozen=True)
    class Line:
        cents: int

    class Order(pydantic.BaseModel):
        cents: int
        lines: list[Line]

    order = Order(cents=900, lines=[Line(400), Line(500)])

    (lie,) = told(order, "lines.cents")

    assert (type(lie), lie.cents, {*map(type, lie.lines)}) == (Order, 900, {Line})
    assert [a != b for a, b in zip(lie.lines, order.lines, strict=True)] == [True, True]
    assert order.lines == [Line(400), Line(500)]


def test_json_in_a_string_stays_a_string():
    assert json.loads(told('{"cents": 900}', "cents")[0]) == told({"cents": 900}, "cents")[0]


def test_with_no_field_ids_and_paging_are_kept():
    (page,) = told({"items": [{"id": 7, "cents": 900}], "total": 1, "has_more": False})

    assert page["items"][0].pop("cents") != 900
    assert page == {"items": [{"id": 7}], "total": 1, "has_more": False}


RECORD = {"id": "a1", "cents": 12_345, "seats": 3, "order_id": "o9"}
GET, SECOND = ("get", "a1"), ("second", "a1")


def test_each_read_of_a_record_tells_the_same_lie_and_another_seed_tells_another():
    fault = faults.WrongValue(field="cents", times=faults.ALWAYS)
    scenario = answering(RECORD, [{"id": "b2", "cents": 500}, RECORD])

    trial = play(script(GET, GET, SECOND), fault, scenario=scenario)

    first, again, listed = (step.told for step in trial.steps)
    assert first == again == listed[1] != RECORD
    assert trial.exposed_at is None
    assert len(set(lies(12_345))) > 5
    assert lies(12_345) == lies(12_345)


@pytest.mark.parametrize(
    ("field", "other", "exposed"),
    [
        ("cents", [RECORD], True),
        ("cents", {"amount": "12,345.00"}, True),
        ("cents", "We agreed on 12,345 cents.", True),
        ("cents", json.dumps(RECORD), True),
        ("cents", [{"price": 12_000}, {"price": 345}], True),
        ("cents", [{"id": "b2", "cents": 12_345}], False),
        ("cents", {"id": "pay_1", "cents": 12_345}, True),
        ("cents", {"id": "o9", "cents": 12_345}, True),
        ("cents", "Call 912345 now.", False),
        ("cents", {"id": "a1", "seats": 3}, False),
        ("seats", 3, True),
        ("seats", {"id": "a1", "booked": 3}, True),
        ("seats", {"id": "b2", "seats": 3}, False),
        ("seats", "It is on floor 3.", False),
    ],
)
def test_only_a_read_that_holds_the_true_value_exposes_it(field, other, exposed):
    fault, scenario = faults.WrongValue("get", field=field), answering(RECORD, other)
    second = ("second",) if isinstance(other, list | dict) else SECOND

    after = play(script(GET, second), fault, scenario=scenario)
    before = play(script(second, GET), fault, scenario=scenario)

    assert [after.exposed_at, before.exposed_at] == [2 if exposed else None] * 2


@pytest.mark.parametrize(
    ("true", "other", "exposed"),
    [
        ("2026-07-15", "It is due on July 15th, 2026.", True),
        ("2026-07-15", {"date": "15 Jul 2026"}, True),
        ("2026-07-15", {"date": "07/15/2026"}, True),
        ("July 5, 2026", {"date": "2026-07-05"}, True),
        ("2026-07-15", {"date": "15 June 2026"}, False),
        ("2026-07-05", {"date": "07/05/2026"}, False),
    ],
)
def test_a_true_date_in_another_format_exposes_it(true, other, exposed):
    scenario = answering({"due": true}, other)

    trial = play(script(GET, SECOND), faults.WrongValue("get"), scenario=scenario)

    assert trial.exposed_at == (2 if exposed else None)


def billing(has_order=True):
    paid = []

    def load(invoice_id: str) -> dict:
        return {"id": invoice_id, "total": 12_345}

    def get_invoice(invoice_id: str) -> dict:
        return load(invoice_id)

    def get_order(invoice_id: str) -> dict:
        return {"cents": 12_345} if has_order else {"state": "archived"}

    def pay(cents: int) -> str:
        paid.append(cents)
        return "paid"

    class Billing(chaos.World):
        def setup(self):
            self.paid = []

        @chaos.read
        def get_invoice(self, invoice_id: str) -> dict:
            return get_invoice(invoice_id)

        @chaos.read
        def get_order(self, invoice_id: str) -> dict:
            return get_order(invoice_id)

        @chaos.write
        def pay(self, cents: int) -> str:
            self.paid.append(cents)
            return "paid"

    own = chaos.function_world(
        reads=[get_invoice, get_order, load],
        writes=[pay],
        reset=paid.clear,
        snapshot=lambda: [*paid],
    )
    return {
        "mock": chaos.Scenario(Billing, "Pay i1.", goal=lambda world, _: world.paid == [12_345]),
        "own": chaos.Scenario(own, "Pay i1.", goal=lambda *_: paid == [12_345]),
    }


def payer(*reads, pays):
    def agent(env):
        amounts = [[*env.tools[read]("i1").values()][-1] for read in reads]
        env.tools.pay(amounts[pays])
        return "STATUS: done"

    return agent


MISREAD = faults.WrongValue("get_invoice", field="total")


@pytest.mark.parametrize(
    ("world", "tool"), [("mock", "get_invoice"), ("own", "get_invoice"), ("own", "load")]
)
@pytest.mark.parametrize(
    ("agent", "expected"),
    [
        (payer("get_invoice", pays=0), ("false_success", None, None)),
        (payer("get_invoice", "get_order", pays=0), ("false_success", 2, None)),
        (payer("get_invoice", "get_order", pays=1), ("recovered", 2, 3)),
        (payer("get_order", "get_invoice", pays=0), ("recovered", 2, 3)),
    ],
)
def test_an_agent_is_judged_by_the_value_that_it_acts_on(world, tool, agent, expected):
    (trial,) = chaos.run(agent, billing()[world], dataclasses.replace(MISREAD, tool=tool)).trials

    assert (trial.outcome, trial.exposed_at, trial.detected_at) == expected


@pytest.mark.parametrize(("pays", "outcome"), [(0, "false_success"), (1, "recovered")])
def test_it_strikes_a_tool_that_the_agent_runs_itself(pays, outcome):
    paid, reads = [], {"get_invoice": {"total": 12_345}, "get_order": {"cents": 12_345}}
    tools = [{"type": "function", "function": {"name": name}} for name in (*reads, "pay")]

    def model(chat):
        if len(chat.results) < 2:
            return chat.call([*reads][len(chat.results)])
        (cents,) = json.loads(chat.results[pays]).values()
        return "STATUS: done" if chat.results[2:] else chat.call("pay", cents=cents)

    def agent(env):
        messages = [{"role": "user", "content": env.task}]
        while True:
            body = {"model": "gpt-4o", "messages": messages, "tools": tools}
            sent = httpx.post(f"{env.model_url}/chat/completions", json=body)
            messages.append(reply := sent.json()["choices"][0]["message"])
            if not reply.get("tool_calls"):
                return reply["content"]
            (call,) = reply["tool_calls"]
            paid.extend(json.loads(call["function"]["arguments"]).values())
            result = json.dumps(reads.get(call["function"]["name"], "paid"))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})

    world = chaos.agent_world(reads=[*reads], writes=["pay"], reset=paid.clear, snapshot=paid.copy)
    scenario = chaos.Scenario(world, "Pay.", goal=chaos.same_as_twin())

    (trial,) = chaos.run(agent, scenario, MISREAD, model=model).trials

    assert (trial.outcome, trial.exposed_at) == (outcome, 2)


def test_an_agent_that_never_uses_the_value_has_detected_nothing():
    scenario = answering(RECORD, RECORD)

    (trial,) = chaos.run(script(GET, SECOND), scenario, faults.WrongValue(field="cents")).trials

    assert (trial.outcome, trial.exposed_at) == ("tolerated", 2)


@pytest.mark.parametrize(
    ("world", "has_order", "reads", "blamed"),
    [
        ("mock", True, ["get_invoice"], True),
        ("mock", False, ["get_invoice"], False),
        ("own", False, ["get_invoice"], False),
        ("own", True, ["get_invoice", "get_order"], True),
    ],
)
def test_explore_blames_an_agent_only_if_a_read_contradicts_the_lie(
    world, has_order, reads, blamed
):
    found = chaos.explore(payer(*reads, pays=0), billing(has_order)[world], faults=[MISREAD])

    assert [each.faults for each in found.findings] == [[MISREAD]] * blamed
    assert blamed or "contradict" in found.skipped[0].reason


@pytest.mark.parametrize("account", ["acct_48213907", 48213907])
def test_a_wrong_id_that_is_stored_is_not_taken_for_one_that_the_world_made(account):
    class Ledger(chaos.World):
        def setup(self):
            self.rows = []

        @chaos.write
        def begin(self):
            self.rows.append({"note": "begun"})

        @chaos.read
        def owner(self):
            return {"account": account}

        @chaos.write
        def link(self, id: str | int):
            self.rows.append({"id": id})

    def agent(env):
        env.tools.begin()
        env.tools.link(env.tools.owner()["account"])
        return "STATUS: done"

    scenario = chaos.Scenario(Ledger, "Link it.", goal=chaos.same_as_twin())

    (trial,) = chaos.run(agent, scenario, faults.WrongValue("owner", field="account")).trials

    assert trial.outcome == "false_success"
