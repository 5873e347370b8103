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
    """One world's id counter, random generator, Faker and clock.

    The generator and the Faker are made on first use. Until there is a Faker, which its user may
    keep hold of, every draw goes through `random`. So a call that draws nothing can be marked and
    repeated without copying the generator's state.
    """

    def __init__(self, seed: int, clock: Clock) -> None:
        self.faker: Faker | None = None
        self._generator: Any = None
        self._random: Random | None = None
        self._random_state: Any = None  # Where the generator stands, if that is known.
        self._seed = seed
        self._clock = clock
        self._last_id = 0
        self._pinned: float | None = None

    @property
    def fake(self) -> "Faker":
        if self.faker is None:
            from chaos.core.lazy_faker import faker_drawing_on

            faker = faker_drawing_on(self.random)
            self._generator, self.faker = faker.factories[0], faker
        return self.faker

    @property
    def random(self) -> Random:
        """`fake.random`, without the cost of a Faker. Do not keep it beyond one call."""
        random: Random = self._own_random() if self.faker is None else self._generator.random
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
            if self._random and not self._random_state:
                self._random_state = self._random.getstate()
            return SourcesState(self._last_id, self._clock.elapsed, self._seed, self._random_state)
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
        outer = self._last_id, self._seed, self._random, self._random_state
        present = None if self.faker is None else self.mark()
        self._last_id, self._seed, self._pinned = mark.last_id, mark.seed, mark.elapsed
        self._random, self._random_state = None, mark.random
        if present:
            self._move_faker_to(mark)
        try:
            return run()
        finally:
            self._last_id, self._seed, self._random, self._random_state = outer
            self._pinned = None
            if present:
                self._move_faker_to(present)
            elif self.faker is not None:  # `run` was the first to use it.
                self._generator.random = self._own_random()
                self.faker.unique.clear()

    def _own_random(self) -> Random:
        if self._random is None:
            self._random = Random(self._seed)
            if self._random_state:
                self._random.setstate(self._random_state)
        self._random_state = None  # The caller is about to draw.
        return self._random

    def _move_faker_to(self, mark: SourcesState) -> None:
        assert self.faker is not None
        if mark.random is None:
            self.faker.seed_instance(mark.seed)
        else:
            self.random.setstate(mark.random)
        self.faker.unique.clear()
        for name, seen in (mark.unique or {}).items():
            self.faker.unique._seen[name] = set(seen)
