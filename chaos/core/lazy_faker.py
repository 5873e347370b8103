"""A Faker that is cheap to create, so that every world can have its own.

`Faker()` binds some 300 provider methods, which takes longer than the rest of a trial. This one
gives the same data, and binds each method when it is first used.
"""

from functools import cache, cached_property
from random import Random
from typing import Any

from faker import Faker, Generator
from faker.config import DEFAULT_LOCALE


@cache
def _default_providers() -> tuple[list[Any], dict[str, int]]:
    """Return a default Faker's providers, and for each method the position of its provider."""
    providers: list[Any] = Faker().get_providers()
    positions = {
        name: position
        for position, provider in reversed(list(enumerate(providers)))
        for name in dir(provider)
        if not name.startswith("_") and callable(getattr(provider, name))
    }
    return providers, positions


class _LazyGenerator(Generator):
    def __init__(self, **config: Any) -> None:
        super().__init__(**config)
        del self.providers  # The property below takes its place.
        self._own: dict[int, Any] = {}

    @cached_property
    def providers(self) -> list[Any]:  # type: ignore[override]
        return [*map(self._own_provider, range(len(_default_providers()[0])))]

    def _own_provider(self, position: int) -> Any:
        if position not in self._own:
            original = _default_providers()[0][position]
            self._own[position] = provider = object.__new__(type(original))
            provider.__dict__ = {**original.__dict__, "generator": self}
        return self._own[position]

    def __getattr__(self, name: str) -> Any:
        position = _default_providers()[1].get(name)
        if position is None:
            raise AttributeError(f"Faker has no method {name!r}.")
        method = getattr(self._own_provider(position), name)
        setattr(self, name, method)
        return method

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *_default_providers()[1]]


def faker_drawing_on(random: Random) -> Faker:
    generator = _LazyGenerator(locale=DEFAULT_LOCALE, use_weighting=True)
    generator.random = random
    generator._is_seeded = True  # Or some providers would draw on the system's randomness.
    # Faker loads nothing for the base package, and its default providers for an empty list.
    return Faker(providers=["faker.providers"], generator=generator)
