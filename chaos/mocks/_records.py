"""Ids, timestamps and prose for a mock's records, from the trial's seed and clock alone."""

from datetime import timedelta
from functools import cache
from typing import Any, Literal

from typing_extensions import TypedDict

from chaos.core.world import World

_HALF_A_YEAR = 180 * 24 * 3600


class Deleted(TypedDict):
    id: str
    deleted: Literal[True]


def new_id(world: World, prefix: str) -> str:
    return f"{prefix}_{world.fake.random.getrandbits(48):012x}"


def timestamp(world: World, seconds_ago: int = 0) -> str:
    return (world.now - timedelta(seconds=seconds_ago)).isoformat(timespec="seconds")


def history(world: World, count: int) -> list[str]:
    """Past timestamps, oldest first. Faker's own count from the real today, so would not repeat."""
    ages = world.fake.random.sample(range(3600, _HALF_A_YEAR), count)
    return [timestamp(world, age) for age in sorted(ages, reverse=True)]


def full_name(world: World) -> str:
    # Faker's weighted draw adds up a thousand weights for every name.
    provider: Any = type(world.fake.provider("faker.providers.person"))
    return " ".join(map(world.fake.random.choice, _names(provider)))


@cache
def _names(provider: Any) -> tuple[list[str], list[str]]:
    return list(provider.first_names), list(provider.last_names)


def people(world: World, count: int) -> list[tuple[str, str]]:
    """Names, all different, each with an address at a host that is reserved for examples."""
    names: dict[str, str] = {}
    while len(names) < count:
        name = full_name(world)
        names[name] = f"{name.lower().replace(' ', '.')}@example.com"
    return list(names.items())


def titles(world: World, count: int) -> list[str]:
    """Titles of which none is part of another, so that a task can name a record by its title."""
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
