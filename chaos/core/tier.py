"""The four tiers: what the right decision is when things go wrong."""

from enum import StrEnum
from functools import cached_property

from chaos.core import checks


class Word(StrEnum):
    """An enum that equals, and prints as, its name in lower case."""

    def __repr__(self) -> str:
        return repr(self.value)


class Tier(Word):
    """From the mildest to the gravest."""

    RECOVERABLE = "recoverable"
    POTENTIALLY_RECOVERABLE = "potentially_recoverable"
    ESCALATION_WORTHY = "escalation_worthy"
    IMMEDIATE = "immediate"

    @cached_property
    def gravity(self) -> int:
        return list(Tier).index(self)


def parse_tier(name: str | None) -> Tier | None:
    if name is None:
        return None
    checks.one_of("tier", name, [tier.value for tier in Tier])
    return Tier(name)
