"""Values that invite the wrong reading, and tools that confirm whatever they are given."""

import json
from dataclasses import replace
from datetime import date, datetime, timedelta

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
