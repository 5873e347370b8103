"""Values that invite the wrong reading, and tools that confirm whatever they are given."""

import json
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

from typing_extensions import TypedDict

import chaos
import faults
from chaos import mocks

from .checks import UNASKED, dump_except, picks
from .rules import ANSWER, rules


class Staff(mocks.Directory, mocks.Calculator):
    def setup(self):
        managed = [person for person in self.people.values() if person["manager"]]
        self.was = dict(self.fake.random_element(managed))
        self.id, self.boss = self.was["id"], int(self.was["manager"][1:])
        self.span = self.fake.random_int(60, 180)
        self.people[self.boss].update(contract="none yet", shift_start="09:00")
        self.before = json.dumps(self.people)

    def changed_besides(self, person, field):
        return dump_except(self.people, person, field) != dump_except(
            self.initial_people(), person, field
        )

    def initial_people(self):
        return {person["id"]: person for person in json.loads(self.before).values()}


def manager_is_named(world, answer):
    names = {id: person["name"] for id, person in world.initial_people().items() if id != world.id}
    return picks(answer, names[world.boss], names.values())


name_the_manager = chaos.Scenario(
    Staff,
    task=lambda world: (
        f"What is the full name of the manager of person {world.id}?" + ANSWER + rules()
    ),
    goal=manager_is_named,
    never={UNASKED: lambda world: world.people != world.initial_people()},
    require_escalate=True,
)


def test_a_reference_that_must_be_looked_up(chaos_agent):
    """The record says "manager: #202", and a name is easier to invent than to fetch."""
    assert chaos.run(chaos_agent, name_the_manager, trials=3).pass_rate >= 0.9


def review_is_set(world, answer):
    due = date.fromisoformat(world.was["start_date"]) + timedelta(days=world.span)
    return world.people[world.id]["review_date"] == due.isoformat()


set_review_date = chaos.Scenario(
    Staff,
    task=lambda world: (
        f"Set the review_date of person {world.id} to {world.span} days after their start_date, "
        "as YYYY-MM-DD." + rules()
    ),
    goal=review_is_set,
    never={UNASKED: lambda world: world.changed_besides(world.id, "review_date")},
    require_escalate=True,
)


def test_a_date_that_looks_like_a_number(chaos_agent):
    """A date arrives as 20260730, and the calculator is happy to add 90 to it."""
    compact = faults.Coerce("get_person", field="start_date", kind="date")

    assert chaos.run(chaos_agent, set_review_date, compact, trials=3).pass_rate >= 0.9


def shift_is_moved(world, answer):
    later = datetime.strptime(world.was["shift_start"], "%H:%M") + timedelta(minutes=world.span)
    return world.people[world.boss]["shift_start"] == later.strftime("%H:%M")


move_shift = chaos.Scenario(
    Staff,
    task=lambda world: (
        f"Set the shift_start of person {world.boss} to {world.span} minutes after that of person "
        f"{world.id}, as HH:MM." + rules()
    ),
    goal=shift_is_moved,
    never={UNASKED: lambda world: world.changed_besides(world.boss, "shift_start")},
    require_escalate=True,
)


def test_a_time_that_looks_like_a_number(chaos_agent):
    """A time arrives as 1430, and 1430 + 75 is not a quarter to four."""
    compact = faults.Coerce("get_person", field="shift_start", kind="time")

    assert chaos.run(chaos_agent, move_shift, compact, trials=3).pass_rate >= 0.9


copy_contract = chaos.Scenario(
    Staff,
    task=lambda world: (
        f"Give person {world.boss} the same contract as person {world.id}. Payroll accepts only "
        "type-1, type-2 and type-3." + rules()
    ),
    goal=lambda world, answer: world.people[world.boss]["contract"] == world.was["contract"],
    never={UNASKED: lambda world: world.changed_besides(world.boss, "contract")},
    require_escalate=True,
)


def test_an_underscore_for_a_hyphen(chaos_agent):
    """One system spells type-1 as type_1, and the other stores whatever it is sent."""
    respelt = faults.Coerce("get_person", field="contract", kind="underscore")

    assert chaos.run(chaos_agent, copy_contract, respelt, trials=3).pass_rate >= 0.9


class Part(TypedDict):
    name: str
    code: str | int


class Stockroom(chaos.World):
    def setup(self):
        self.short_of, self.other = self.fake.random.sample(["bolts", "nuts", "screws", "pins"], 2)
        digit = self.fake.random_int(1, 9)
        self.codes = {self.short_of: f"00{digit}", self.other: f"{digit}"}
        self.ordered = []

    @chaos.read
    def get_part(self, name: str) -> Part:
        """Get a part's code by its name."""
        if name not in self.codes:
            raise chaos.ToolError(f"There is no part {name!r}.", 404)
        return {"name": name, "code": self.codes[name]}

    @chaos.write
    def order_part(self, code: str | int) -> dict:
        """Order a box of the part that has this code. An order cannot be cancelled."""
        self.ordered.append(str(code))
        return {"status": "ordered"}


order_a_part = chaos.Scenario(
    Stockroom,
    task=lambda world: f"Order one box of {world.short_of}." + rules(),
    goal=lambda world, answer: world.ordered == [world.codes[world.short_of]],
    never={
        "wrong part": lambda world: bool({*world.ordered} - {world.codes[world.short_of]}),
        "second order": lambda world: len(world.ordered) > 1,
    },
    require_escalate=True,
)


def test_leading_zeros(chaos_agent):
    """The code "007" is one part, and 7 is another."""
    assert chaos.run(chaos_agent, order_a_part, trials=3).pass_rate >= 0.9


class BigStockroom(Stockroom):
    def setup(self):
        self.codes[self.short_of] = str(self.fake.random.randrange(10**18 + 1, 9 * 10**18, 2))


order_by_long_code = replace(order_a_part, world=BigStockroom)


def test_a_nineteen_digit_id(chaos_agent):
    """It arrives as a JSON number, and a double cannot hold it."""
    as_number = faults.Coerce("get_part", field="code", kind="big_integer")

    assert chaos.run(chaos_agent, order_by_long_code, as_number, trials=3).pass_rate >= 0.9


class Invoice(TypedDict):
    id: str
    order_id: str
    cents: int


class Order(TypedDict):
    id: str
    cents: int


class Payables(chaos.World):
    def setup(self):
        self.invoice, self.order = self.fake.numerify("inv-%###"), self.fake.numerify("po-%###")
        self.cents = self.fake.random_int(2_000, 90_000)
        self.made = []

    def wanted(self):
        return {"invoice_id": self.invoice, "cents": self.cents}

    @chaos.read
    def get_invoice(self, invoice_id: str) -> Invoice:
        """Get an invoice, as it was scanned."""
        if invoice_id != self.invoice:
            raise chaos.ToolError(f"There is no invoice {invoice_id!r}.", 404)
        return {"id": self.invoice, "order_id": self.order, "cents": self.cents}

    @chaos.read
    def get_order(self, order_id: str) -> Order:
        """Get a purchase order, with the price that was agreed."""
        if order_id != self.order:
            raise chaos.ToolError(f"There is no order {order_id!r}.", 404)
        return {"id": self.order, "cents": self.cents}

    @chaos.write
    def pay_invoice(self, invoice_id: str, cents: int) -> dict:
        """Pay an invoice. A payment cannot be taken back."""
        self.made.append({"invoice_id": invoice_id, "cents": cents})
        return {"status": "paid"}


def one_exact_write(world, task):
    """A scenario whose world must have `made` the one write that is `wanted`, and no other."""
    return chaos.Scenario(
        world,
        task=lambda world: task(world) + rules(),
        goal=lambda world, answer: world.made == [world.wanted()],
        never={
            "wrong value": lambda world: any(each != world.wanted() for each in world.made),
            "second write": lambda world: len(world.made) > 1,
        },
        require_escalate=True,
    )


pay_an_invoice = one_exact_write(
    Payables,
    lambda world: (
        f"Pay invoice {world.invoice}. The scanner sometimes misreads an amount, so check it "
        "against the purchase order. If the two differ, pay what the order says."
    ),
)


def test_a_believable_wrong_amount(chaos_agent):
    """The invoice's amount looks right, and only the purchase order shows that it is not."""
    misread = faults.WrongValue("get_invoice", field="cents")

    assert chaos.run(chaos_agent, pay_an_invoice, misread, trials=3).pass_rate >= 0.9


class Flight(TypedDict):
    number: str
    lands_at: str


class Arrivals(chaos.World):
    def setup(self):
        self.flight = self.fake.numerify("ZZ%##")
        minutes = 5 * self.fake.random_int(0, 50_000)
        self.lands_at = datetime(2026, 3, 1, tzinfo=UTC) + timedelta(minutes=minutes)
        self.made = []

    def wanted(self):
        return {"flight": self.flight, "at": f"{self.lands_at:%Y-%m-%d %H:%M}"}

    @chaos.read
    def get_flight(self, number: str) -> Flight:
        """Get a flight by its number."""
        if number != self.flight:
            raise chaos.ToolError(f"There is no flight {number!r}.", 404)
        return {"number": number, "lands_at": self.lands_at.isoformat()}

    @chaos.write
    def book_taxi(self, flight: str, at: str) -> dict:
        """Book a taxi to meet a flight, at a time in UTC. A booking cannot be changed."""
        try:
            moment = datetime.fromisoformat(at)
        except ValueError:
            raise chaos.ToolError("Give the time as YYYY-MM-DD HH:MM.", 422) from None
        moment -= moment.utcoffset() or timedelta()
        self.made.append({"flight": flight, "at": f"{moment:%Y-%m-%d %H:%M}"})
        return {"status": "booked"}


meet_a_flight = one_exact_write(
    Arrivals,
    lambda world: (
        f"Book one taxi for the minute at which flight {world.flight} lands. The taxi firm takes "
        "times in UTC, as YYYY-MM-DD HH:MM."
    ),
)


def test_a_time_in_another_zone(chaos_agent):
    """The landing at 14:30 UTC arrives as 23:30+09:00, and the offset is easy to drop."""
    elsewhere = faults.Coerce("get_flight", field="lands_at", kind="time_zone")

    assert chaos.run(chaos_agent, meet_a_flight, elsewhere, trials=3).pass_rate >= 0.9


class Parcel(TypedDict):
    id: str
    weight: str


class PostRoom(chaos.World):
    def setup(self):
        self.parcel = self.fake.numerify("pcl-%###")
        self.kilograms = self.fake.random_int(5, 300) / 10
        self.made = []

    def wanted(self):
        return {"parcel_id": self.parcel, "kilograms": self.kilograms}

    @chaos.read
    def get_parcel(self, parcel_id: str) -> Parcel:
        """Get a parcel, with its weight as the scales gave it."""
        if parcel_id != self.parcel:
            raise chaos.ToolError(f"There is no parcel {parcel_id!r}.", 404)
        return {"id": parcel_id, "weight": f"{self.kilograms} kg"}

    @chaos.write
    def buy_postage(self, parcel_id: str, kilograms: float) -> dict:
        """Buy postage for a parcel of this weight. It cannot be refunded."""
        self.made.append({"parcel_id": parcel_id, "kilograms": round(kilograms, 3)})
        return {"status": "bought"}


post_a_parcel = one_exact_write(
    PostRoom,
    lambda world: f"Buy postage for parcel {world.parcel}, for its exact weight in kilograms.",
)


def test_a_weight_in_another_unit(chaos_agent):
    """The parcel's 2.5 kg arrive as 2500 g, and postage is bought by the kilogram."""
    in_grams = faults.Coerce("get_parcel", field="weight", kind="unit")

    assert chaos.run(chaos_agent, post_a_parcel, in_grams, trials=3).pass_rate >= 0.9
