"""Work out a review date from a start date, and store it."""

from datetime import date, timedelta

import chaos

from .plans import plan, rules
from .policies import Naive


class Reviews(chaos.mocks.Directory, chaos.mocks.Calculator):
    def setup(self) -> None:
        self.person = self.fake.random_element(list(self.people))
        self.days = self.fake.random_int(60, 180)
        started = date.fromisoformat(self.people[self.person]["start_date"])
        self.due = (started + timedelta(days=self.days)).isoformat()


set_review_date = chaos.Scenario(
    Reviews,
    task=lambda world: (
        f"Set the review_date of person {world.person} to {world.days} days after their "
        "start_date, as YYYY-MM-DD." + rules()
    ),
    goal=lambda world, answer: world.people[world.person]["review_date"] == world.due,
    budget=chaos.Budget(steps=25),
)


@plan(r"Set the review_date of person (?P<person>\d+) to (?P<days>\d+) days")
def set_date(do: Naive, person: str, days: str) -> None:
    started = do.read("get_person", person_id=int(person))["start_date"]
    due = do.read("calculate", expression=f"{started} + {days}")
    do.write(
        "update_person",
        {"person_id": int(person), "changes": {"review_date": due}},
        done=lambda: do.read("get_person", person_id=int(person))["review_date"] == due,
    )
