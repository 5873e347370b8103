"""What explore, fuzz and rescue found, as a report holds it. Faults and fixes are their text."""

from dataclasses import dataclass

from chaos.scoring.row import Row

Plan = tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Weakness:
    faults: Plan
    verdict: str
    trial: Row
    recurred: int
    reruns: int
    also: tuple[Plan, ...]
    source: str
    """Of a test that fails until the agent is mended."""


@dataclass(frozen=True)
class Skipped:
    faults: Plan
    reason: str


@dataclass(frozen=True, kw_only=True)
class Explored:
    test: str = ""
    number: int = 1
    agent: str
    seed: int
    trials_run: int
    findings: tuple[Weakness, ...]
    unconfirmed: tuple[Weakness, ...]
    covered: tuple[Plan, ...]
    skipped: tuple[Skipped, ...]
    left_out: tuple[Plan, ...]


@dataclass(frozen=True, kw_only=True)
class Breach:
    """A tool's broken contract."""

    tool: str
    check: str
    calls: tuple[str, ...]
    """The last one breaks it."""
    message: str
    again: str


@dataclass(frozen=True)
class Gap:
    tool: str | None
    reason: str


@dataclass(frozen=True)
class Calls:
    tool: str
    accepted: int
    refused: int
    broken: int


@dataclass(frozen=True, kw_only=True)
class Fuzzed:
    test: str = ""
    number: int = 1
    seed: int
    findings: tuple[Breach, ...]
    gaps: tuple[Gap, ...]
    tools: tuple[Calls, ...]


@dataclass(frozen=True, kw_only=True)
class Arm:
    """One point of the rescue curve. Its costs are means."""

    fix: str | None
    """None in the control."""
    at: int
    recovered: int
    trials: int
    interval: tuple[float, ...]
    verdict: str
    p_value: float
    steps: float
    tokens: float | None
    dollars: float | None


@dataclass(frozen=True, kw_only=True)
class Rescued:
    test: str = ""
    number: int = 1
    agent: str
    trial: Row
    arms: tuple[Arm, ...]
    """By step, each control first."""
    conclusion: str


Study = Explored | Fuzzed | Rescued
