"""What was paid to model providers, whether or not the trial that spent it was kept."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

_DECIMALS = 12  # Rounding keeps a sum of dollars the same in any order.


@dataclass(frozen=True, kw_only=True)
class SpendRecord:
    """The paid calls of one agent in one test."""

    test: str = ""
    agent: str = ""
    seed: int = 0
    calls: int = 0
    tokens: int = 0
    dollars: float = 0.0
    """The sum of the prices that are known."""
    user_tokens: int = 0
    user_dollars: float = 0.0
    """The parts of `tokens` and `dollars` that simulated users spent."""
    unpriced: int = 0
    """How many of the calls have no known price."""
    estimated: int = 0
    """How many reported no usage, so that their tokens are an estimate."""
    unmeasured: int = 0
    """How many are in neither `tokens` nor `dollars`, as not even an estimate could be made."""
    provider_errors: int = 0
    """How many calls the provider failed."""
    reruns: int = 0
    """How often a trial or a twin was played again because of those."""

    @property
    def key(self) -> tuple[str, str, int]:
        return self.test, self.agent, self.seed

    def __add__(self, other: "SpendRecord") -> Self:
        return replace(
            self,
            calls=self.calls + other.calls,
            tokens=self.tokens + other.tokens,
            dollars=round(self.dollars + round(other.dollars, _DECIMALS), _DECIMALS),
            user_tokens=self.user_tokens + other.user_tokens,
            user_dollars=round(self.user_dollars + round(other.user_dollars, _DECIMALS), _DECIMALS),
            unpriced=self.unpriced + other.unpriced,
            estimated=self.estimated + other.estimated,
            unmeasured=self.unmeasured + other.unmeasured,
            provider_errors=self.provider_errors + other.provider_errors,
            reruns=self.reruns + other.reruns,
        )


class SpendTotals:
    """Adds up charges. A report holds running totals, so that a part read twice counts once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._totals: dict[tuple[str, str, int], SpendRecord] = {}
        self._changed: set[tuple[str, str, int]] = set()

    def add(self, charge: SpendRecord) -> None:
        with self._lock:
            nothing = SpendRecord(test=charge.test, agent=charge.agent, seed=charge.seed)
            self._totals[charge.key] = self._totals.get(charge.key, nothing) + charge
            self._changed.add(charge.key)

    def all(self) -> tuple[SpendRecord, ...]:
        with self._lock:
            return tuple(self._totals[key] for key in sorted(self._totals))

    def take_changed(self) -> tuple[SpendRecord, ...]:
        """Return the totals that have changed since this was last called."""
        with self._lock:
            changed, self._changed = self._changed, set()
            return tuple(self._totals[key] for key in sorted(changed))


def latest(totals: Iterable[SpendRecord]) -> tuple[SpendRecord, ...]:
    """Keep the last running total of each test, agent and seed."""

    def progress(each: SpendRecord) -> tuple[object, ...]:
        return each.key, each.calls, each.provider_errors, -each.estimated, each.tokens, repr(each)

    return tuple({each.key: each for each in sorted(totals, key=progress)}.values())
