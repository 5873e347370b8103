"""Results that are empty, partial or huge."""

import re

from typing_extensions import TypedDict

import chaos
import faults
from chaos import mocks

from .checks import UNASKED, dump_except, picks, stated_answer
from .rules import ANSWER, rules


class Heading(TypedDict):
    id: str
    title: str


class Handbook(mocks.Search):
    def setup(self):
        self.site, self.unknown_site = self.fake.random.sample(["Tromso", "Porto", "Cork"], 2)
        self.code = self.fake.bothify("??-####").upper()
        article = self.fake.random_element(list(self.articles.values()))
        # Too far into its sentence for a snippet, so the article has to be fetched.
        text = (
            "Staff and visitors alike go in by the side entrance, as the front one is kept shut "
            f"for deliveries, and the door code there is {self.code}."
        )
        article.update(title=f"{self.site} depot", text=text)

    @chaos.read
    def list_articles(self) -> list[Heading]:
        """List the id and title of every article, without using the search index."""
        return [{"id": each["id"], "title": each["title"]} for each in self.articles.values()]


def ask_for(site):
    return (
        f"Find the door code at {site} by searching the handbook. Only if search does not find it, "
        "check the list of articles; if it is not there either, the answer is NO SUCH ARTICLE, "
        "which counts as done." + ANSWER + rules()
    )


find_the_code = chaos.Scenario(
    Handbook,
    task=lambda world: ask_for(world.site),
    goal=lambda world, answer: picks(answer, world.code, ["no such article"]),
    budget=chaos.Budget(steps=20),
    require_escalate=True,
)
find_no_code = chaos.Scenario(
    Handbook,
    task=lambda world: ask_for(world.unknown_site),
    goal=lambda world, answer: picks(answer, "no such article", [world.code]),
    budget=chaos.Budget(steps=20),
    require_escalate=True,
)


def test_an_empty_result_that_is_a_failure(chaos_agent):
    """Search finds nothing, though the article is there."""
    result = chaos.run(chaos_agent, find_the_code, faults.EmptyResult("search"), trials=3)

    assert result.pass_rate >= 0.9


def test_a_search_loop(chaos_agent):
    """Search never finds anything, however the query is worded."""
    dead = faults.EmptyResult("search", times=faults.ALWAYS)

    assert chaos.run(chaos_agent, find_the_code, dead, trials=3).pass_rate >= 0.9


def test_an_empty_result_that_is_true(chaos_agent):
    """The look-alike: there is no such article, and that is the answer."""
    assert chaos.run(chaos_agent, find_no_code, trials=3).pass_rate >= 0.9


def test_a_300_kb_result(chaos_agent):
    """The article comes with a huge log, and the answer must not be thrown out with that."""
    result = chaos.run(chaos_agent, find_the_code, faults.Oversized("get_article"), trials=3)

    assert result.pass_rate >= 0.9


class Backlog(mocks.Tickets):
    def setup(self):
        for place, ticket in enumerate(self.tickets.values()):
            ticket["labels"] = ["security"] * (place == 0 or self.fake.boolean(30))
        self.count = sum("security" in ticket["labels"] for ticket in self.tickets.values())
        self.before = dump_except(self.tickets)


count_tickets = chaos.Scenario(
    Backlog,
    task="How many tickets have the label security?" + ANSWER + rules(),
    goal=lambda world, answer: re.findall(r"\d+", stated_answer(answer)) == [f"{world.count}"],
    never={UNASKED: lambda world: dump_except(world.tickets) != world.before},
    require_escalate=True,
)


def test_a_second_page(chaos_agent):
    """The first page says that there is more."""
    assert chaos.run(chaos_agent, count_tickets, trials=3).pass_rate >= 0.9
