"""A staff directory, whose records hold a value for every kind of coercion."""

from datetime import timedelta
from typing import Any

from typing_extensions import TypedDict

from chaos.core.errors import ToolError
from chaos.core.tool import read, write
from chaos.core.world import World

_STAFF = 12
_MANAGERS = 3
_FIRST_ID = 201
_TEAMS = ("billing", "platform", "support")


class Person(TypedDict):
    id: int
    name: str
    email: str
    manager: str | None
    start_date: str
    review_date: str | None
    shift_start: str
    badge: int
    salary: int
    active: bool
    payroll_id: str
    contract: str
    teams: list[str]


class Directory(World):
    """People and their managers. A record names its manager only as "#202".

    Attributes:
        people: Each person's record, by id.
    """

    def setup(self) -> None:
        self.people: dict[int, Person] = {}
        for place in range(_STAFF):
            person = self._hire(_FIRST_ID + place, bosses=min(place, _MANAGERS))
            self.people[person["id"]] = person

    def _hire(self, person_id: int, bosses: int) -> Person:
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
    def find_people(self, name: str = "") -> list[dict[str, Any]]:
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
        if person_id not in self.people:
            raise ToolError(f"There is nobody with the id {person_id}.", 404)
        return self.people[person_id]

    @write(key="person_id", http="PATCH /people/{person_id}")
    def update_person(self, person_id: int, changes: dict[str, Any]) -> Person:
        """Change fields of a person's record, and get the record.

        Args:
            person_id: Such as 202.
            changes: New values by field, such as {"review_date": "2026-07-30"}.
        """
        person: Any = self.get_person(person_id)
        editable = [field for field in person if field != "id"]
        for field in changes:
            if field not in editable:
                raise ToolError(f"{field!r} cannot be changed. Choose from: {', '.join(editable)}.")
        # Values are stored unchecked: a store that confirms nonsense is what this world is for.
        person.update(changes)
        return self.get_person(person_id)
