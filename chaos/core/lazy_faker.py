"""A Faker that is cheap to create, so that every world can have its own.

`Faker()` binds some 300 provider methods, which takes longer than the rest of a trial. This one
gives the same data, and binds each method when it is first used.
"""

from functools import cache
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
        for original in _default_providers()[0]:
            provider = object.__new__(type(original))
            provider.__dict__ = {**original.__dict__, "generator": self}
            self.providers.append(provider)
        self._defaults = self.providers.copy()

    def __getattr__(self, name: str) -> Any:
        position = _default_providers()[1].get(name)
        if position is None:
            raise AttributeError(f"Faker has no method {name!r}.")
        method = getattr(self._defaults[position], name)
        setattr(self, name, method)
        return method

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *_default_providers()[1]]


def seeded_faker(seed: int) -> Faker:
    generator = _LazyGenerator(locale=DEFAULT_LOCALE, use_weighting=True)
    # Faker loads nothing for the base package, and its default providers for an empty list.
    faker = Faker(providers=["faker.providers"], generator=generator)
    faker.seed_instance(seed)
    return faker
