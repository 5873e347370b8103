"""The report's records of explore, fuzz and rescue. Faults and fixes are stored as text."""

from dataclasses import dataclass

from chaos.scoring.trial_summary import TrialSummary

Plan = tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class WeaknessRecord:
    faults: Plan
    verdict: str
    trial: TrialSummary
    recurred: int
    reruns: int
    also: tuple[Plan, ...]
    source: str
    """The source of a test that fails until the agent is fixed."""


@dataclass(frozen=True)
class SkipRecord:
    faults: Plan
    reason: str


@dataclass(frozen=True, kw_only=True)
class ExploreRecord:
    test: str = ""
    number: int = 1
    agent: str
    seed: int
    trials_run: int
    findings: tuple[WeaknessRecord, ...]
    unconfirmed: tuple[WeaknessRecord, ...]
    covered: tuple[Plan, ...]
    skipped: tuple[SkipRecord, ...]
    left_out: tuple[Plan, ...]


@dataclass(frozen=True, kw_only=True)
class FuzzFindingRecord:
    """A way in which a tool broke its contract."""

    tool: str
    check: str
    calls: tuple[str, ...]
    """The calls that reproduce it. The last one breaks the contract."""
    message: str
    again: str


@dataclass(frozen=True)
class FuzzGapRecord:
    tool: str | None
    reason: str


@dataclass(frozen=True)
class FuzzCallsRecord:
    tool: str
    accepted: int
    refused: int
    broken: int


@dataclass(frozen=True, kw_only=True)
class FuzzRecord:
    test: str = ""
    number: int = 1
    seed: int
    findings: tuple[FuzzFindingRecord, ...]
    gaps: tuple[FuzzGapRecord, ...]
    tools: tuple[FuzzCallsRecord, ...]


@dataclass(frozen=True, kw_only=True)
class ArmRecord:
    """One point of the rescue curve. Its costs are means."""

    fix: str | None
    """The fix that was tried. None in the control arm."""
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
class RescueRecord:
    test: str = ""
    number: int = 1
    agent: str
    trial: TrialSummary
    arms: tuple[ArmRecord, ...]
    """Sorted by step, with each step's control first."""
    conclusion: str


Study = ExploreRecord | FuzzRecord | RescueRecord
