"""The base of all guards."""

from dataclasses import dataclass

from chaos.core.fix import Fix


@dataclass(frozen=True)
class Guard(Fix):
    """Code between an agent and its tools."""
