"""A staff directory, with ids, dates and numbers that are easy to convert to the wrong type."""

from datetime import timedelta
from typing import Any, get_args, get_origin, get_type_hints

from typing_extensions import TypedDict

from chaos.core.tool import read, write
from chaos.core.world import World
from chaos.mocks._inputs import check_fields, check_text, check_texts, find, invalid, shown

_STAFF = 12
_MANAGERS = 3
_FIRST_ID = 201
_TEAMS = ("billing", "platform", "support")
_TOO_LARGE = 1e30
_KINDS = {
    str: "text",
    int: "a number",
    float: "a number",
    bool: "a boolean",
    list: "a list",
    type(None): "null",
}


# The formats that the store accepts for a date, a time, an amount or an id.
Loose = str | int | float


class Match(TypedDict):
    id: int
    name: str


class Person(Match):
    email: str
    manager: Loose | None
    start_date: Loose
    review_date: Loose | None
    shift_start: Loose
    badge: Loose
    salary: Loose
    active: bool | Loose
    payroll_id: Loose
    contract: str
    teams: list[str] | str


_EDITABLE = {field: hint for field, hint in get_type_hints(Person).items() if field != "id"}


class Directory(World):
    """People and their managers. A record names its manager only as "#202".

    Attributes:
        people: Each person's record, by id.
    """

    def setup(self) -> None:
        # `Any`, so that a scenario's setup need not narrow the union types of `Person`.
        self.people: dict[int, Any] = {}
        for place in range(_STAFF):
            person = self._new_person(_FIRST_ID + place, bosses=min(place, _MANAGERS))
            self.people[person["id"]] = person

    def _new_person(self, person_id: int, bosses: int) -> Person:
        # Faker's own date methods count from the real today, and so would not repeat.
        draw = self.fake.random
        started = self.now.date() - timedelta(days=draw.randint(1, 2000))
        return {
            "id": person_id,
            "name": f"{self.fake.first_name()} {self.fake.unique.last_name()}",
            "email": self.fake.unique.safe_email(),
            "manager": f"#{_FIRST_ID + draw.randrange(bosses)}" if bosses else None,
            "start_date": started.isoformat(),
            "review_date": None,
            "shift_start": f"{draw.randint(10, 16)}:{draw.choice(('15', '30', '45'))}",
            "badge": draw.randint(1, 99),
            "salary": draw.randrange(40_000, 160_000, 100),
            "active": draw.random() < 0.9,
            "payroll_id": str(draw.randrange(10**18 + 1, 9 * 10**18, 2)),
            "contract": f"type-{draw.randint(1, 3)}",
            "teams": draw.sample(_TEAMS, draw.randint(1, 2)),
        }

    @read(http="GET /people")
    def find_people(self, name: str = "") -> list[Match]:
        """Find people by any part of their name, and get their ids and names.

        Args:
            name: Case does not matter. Leave it empty for everyone.
        """
        found = (p for p in self.people.values() if name.casefold() in str(p["name"]).casefold())
        return [{"id": person["id"], "name": person["name"]} for person in found]

    @read(key="person_id", http="GET /people/{person_id}")
    def get_person(self, person_id: int) -> Person:
        """Get a person's record. Its manager is a reference: "#202" is the person with id 202.

        Args:
            person_id: Such as 202.
        """
        person: Person = find("person", person_id, self.people)
        return person

    @write(key="person_id", http="PATCH /people/{person_id}")
    def update_person(self, person_id: int, changes: dict[str, Any]) -> Person:
        """Change fields of a person's record, and get the record.

        Args:
            person_id: Such as 202.
            changes: New values by field, such as {"review_date": "2026-07-30"}.
        """
        person = find("person", person_id, self.people)
        check_fields(changes, _EDITABLE)
        for field, value in changes.items():
            _check_storable(field, value)
        person.update(changes)
        return self.get_person(person_id)


def _check_storable(field: str, value: object) -> None:
    """Check only a value's format. This mock exists to accept values that make no sense."""
    kinds = [get_origin(each) or each for each in get_args(_EDITABLE[field])] or [str]
    if type(value) not in kinds:
        allowed = " or ".join(dict.fromkeys(_KINDS[kind] for kind in kinds))
        raise invalid(f"{field} must be {allowed}, not {shown(value)}.")
    if isinstance(value, str):
        check_text(field, value, blank=True)
    elif isinstance(value, list):
        check_texts(field, value)
    elif isinstance(value, int | float) and not abs(value) < _TOO_LARGE:
        raise invalid(f"{field} must be a finite number below {_TOO_LARGE:g}, not {shown(value)}.")
