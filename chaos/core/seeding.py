"""Deriving seeds, and the seeded ids, fake data and time that a world draws on."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from random import Random
from typing import TYPE_CHECKING, Any, TypeVar

from chaos.core.clock import Clock

if TYPE_CHECKING:
    from faker import Faker


def derive(*parts: object) -> int:
    """Return a 32-bit seed that depends only on `parts`, in every process."""
    return int.from_bytes(hashlib.blake2b(ascii(parts).encode(), digest_size=4).digest())


T = TypeVar("T")

_UNUSED_IDS = 1_000_000_000


@dataclass(slots=True)
class SourcesState:
    """The position of a world's seeded sources at some moment."""

    last_id: int
    elapsed: float
    seed: int
    random: Any = None
    unique: dict[Any, set[Any]] | None = None


class SeededSources:
    """One world's id counter, Faker and clock."""

    def __init__(self, seed: int, clock: Clock) -> None:
        self.faker: Faker | None = None
        self._generator: Any = None
        self._seed = seed
        self._clock = clock
        self._last_id = 0
        self._pinned: float | None = None

    @property
    def fake(self) -> "Faker":
        if self.faker is None:
            from chaos.core.lazy_faker import seeded_faker

            self.faker = seeded_faker(self._seed)
            self._generator = self.faker.factories[0]
        return self.faker

    @property
    def random(self) -> Random:
        """`fake.random`, without the cost of Faker's proxy."""
        random: Random = (self.fake if self.faker is None else self._generator).random
        return random

    @property
    def now(self) -> datetime:
        return self._clock.instant(self._clock.elapsed if self._pinned is None else self._pinned)

    def next_id(self) -> int:
        self._last_id += 1
        return self._last_id

    def wait(self, seconds: float) -> None:
        """Move the clock on. A call that is being repeated has already done so."""
        if self._pinned is None:
            self._clock.advance(seconds)
        else:
            self._pinned += seconds

    def mark(self) -> SourcesState:
        if self.faker is None:
            return SourcesState(self._last_id, self._clock.elapsed, self._seed)
        unique = {name: set(values) for name, values in self.faker.unique._seen.items()}
        state = self.random.getstate()
        return SourcesState(self._last_id, self._clock.elapsed, self._seed, state, unique)

    def unused(self, step: int) -> SourcesState:
        """Return a position for a write that never ran, whose ids no later write will get."""
        return SourcesState(
            step * _UNUSED_IDS, self._clock.elapsed, derive(self._seed, "unused", step)
        )

    def repeat(self, mark: SourcesState, run: Callable[[], T]) -> T:
        """Call `run` with the ids, data and time that followed `mark`, and use none up."""
        last_id, seed = self._last_id, self._seed
        present = None if self.faker is None else self.mark()
        self._last_id, self._seed, self._pinned = mark.last_id, mark.seed, mark.elapsed
        if present:
            self._move_faker_to(mark)
        try:
            return run()
        finally:
            self._last_id, self._seed, self._pinned = last_id, seed, None
            if self.faker is not None:  # `run` may have been the first to use it.
                self._move_faker_to(present or SourcesState(last_id, mark.elapsed, seed))

    def _move_faker_to(self, mark: SourcesState) -> None:
        assert self.faker is not None
        if mark.random is None:
            self.faker.seed_instance(mark.seed)
        else:
            self.random.setstate(mark.random)
        self.faker.unique.clear()
        for name, seen in (mark.unique or {}).items():
            self.faker.unique._seen[name] = set(seen)
