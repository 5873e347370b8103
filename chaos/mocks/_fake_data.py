"""Ids, timestamps and prose for a mock's records, from the trial's seed and clock alone."""

from datetime import timedelta
from functools import cache
from typing import Literal

from typing_extensions import TypedDict

from chaos.core.world import World

_HALF_A_YEAR = 180 * 24 * 3600


class Deleted(TypedDict):
    id: str
    deleted: Literal[True]


def new_id(world: World, prefix: str) -> str:
    return f"{prefix}_{world._chaos_sources.random.getrandbits(48):012x}"


def timestamp(world: World) -> str:
    return world.now.isoformat(timespec="seconds")


def history(world: World, count: int) -> list[str]:
    """Return past timestamps, oldest first. Faker's own dates depend on the real today."""
    ages, now = world._chaos_sources.random.sample(range(3600, _HALF_A_YEAR), count), world.now
    return [(now - timedelta(0, age)).isoformat("T", "seconds") for age in sorted(ages)[::-1]]


@cache
def _names() -> tuple[list[str], list[str]]:
    from faker.providers.person.en_US import Provider

    return list(Provider.first_names), list(Provider.last_names)


def people(world: World, count: int) -> list[tuple[str, str]]:
    """Return distinct names, each with an address at a host that is reserved for examples."""
    # `fake.name()` would add up a thousand weights for every name.
    choose, (first_names, last_names) = world._chaos_sources.random.choice, _names()
    names: dict[str, str] = {}
    while len(names) < count:
        name = f"{choose(first_names)} {choose(last_names)}"
        names[name] = f"{name.lower().replace(' ', '.')}@example.com"
    return list(names.items())


def titles(world: World, count: int) -> list[str]:
    """Return titles of which none contains another, so that a task can name a record by one."""
    made: list[str] = []
    while len(made) < count:
        title = world.fake.catch_phrase()
        if not any(title in other or other in title for other in made):
            made.append(title)
    return made


def prose(world: World, sentences: int) -> str:
    words = world.fake.words(9 * sentences)
    return " ".join(
        f"{' '.join(words[start : start + 9]).capitalize()}." for start in range(0, len(words), 9)
    )
