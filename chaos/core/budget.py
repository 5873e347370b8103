"""What one trial may spend."""

from dataclasses import dataclass

from chaos.core import checks


@dataclass(frozen=True, kw_only=True)
class Budget:
    """One trial's limits, shared by all its threads and sub-agents. `seconds` is wall time."""

    steps: int = 50
    tokens: int | None = None
    seconds: float = 300
    dollars: float | None = None

    def __post_init__(self) -> None:
        checks.whole("Budget's steps", self.steps, least=1)
        checks.positive("Budget's seconds", self.seconds)
        if self.tokens is not None:
            checks.whole("Budget's tokens", self.tokens, least=1)
        if self.dollars is not None:
            checks.positive("Budget's dollars", self.dollars)

    @property
    def _needs_the_model(self) -> bool:
        return self.tokens is not None or self.dollars is not None
