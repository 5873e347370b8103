"""The in-memory form of a report, from which every output is rendered."""

import functools
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter

from chaos.core.trajectory import PlainEnum
from chaos.report.spend_records import SpendRecord
from chaos.report.study_records import ExploreRecord, FuzzRecord, RescueRecord
from chaos.scoring.metric import Inconclusive, Metric
from chaos.scoring.run_metrics import RunMetrics
from chaos.scoring.run_summary import RunSummary, doubt_of, summarise_rows
from chaos.scoring.statistics import FIXED, SEQUENTIAL, Sampling
from chaos.scoring.trial_summary import TrialSummary, is_counted

METRICS = (
    "pass_rate",
    "recovery_rate",
    "detection_rate",
    "final_correctness",
    "escalation_quality",
    "repeated_failure_rate",
    "recovery_attempts",
    "detection_latency",
    "recovery_cost",
    "recovery_cost.tokens",
    "recovery_cost.dollars",
)


class GateStatus(PlainEnum):
    """A gate's verdict. When parts are joined, a later member overrides an earlier one."""

    OPEN = "open"
    PASSED = "passed"
    UNDECIDED = "undecided"
    FAILED = "failed"


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """One call of `chaos.run`, or a part of one. Its metrics are computed from its rows."""

    test: str
    number: int
    """The run's number within its test, from 1."""
    agent: str
    faults: tuple[str, ...]
    seed: int
    min_share: float
    again: str
    """The command that runs one trial again, once that trial's index is put at its end."""
    gate: GateStatus | None = None
    """Set if `chaos.gate` made the run."""
    strict: bool = False
    """Whether a failed trial fails the run even if too few faults fired, as in the suite."""
    alone: bool = False
    """Whether one trial was picked out, as by `--chaos-trial`, and the others never ran."""
    unasked: bool = False
    """Whether it has a scripted model or a replay, which none of its trials or twins asked."""
    uncalled: bool = False
    """Whether its agent is a deployed service, which made no call in any trial or twin."""
    rules: int = 1
    """The version of the verdict rules that scored it. Format 1 did not record it."""
    lost: tuple[int, ...] = ()
    """The trials that were expected and never ended."""
    trials: tuple[TrialSummary, ...] = ()
    twins: tuple[TrialSummary, ...] = ()

    @property
    def key(self) -> tuple[str, int, str, tuple[str, ...], int]:
        """Identifies the run across its parts. Reports are sorted by it."""
        return self.test, self.number, self.agent, self.faults, self.seed

    @property
    def name(self) -> str:
        return self.test + f" #{self.number}" * (self.number > 1)

    @property
    def counted(self) -> list[TrialSummary]:
        """The trials that rates are over: all but those that passed without meeting a fault."""
        return [row for row in self.trials if is_counted(row, clean=not self.faults)]

    @property
    def failed_unfired(self) -> list[TrialSummary]:
        """The trials that failed before any fault fired, as when an agent skips its task."""
        return [row for row in self.trials if self.faults and row.fired_at is None and not row.ok]

    @property
    def needs_attention(self) -> bool:
        return bool(self.doubt) or not all(row.ok for row in (*self.trials, *self.twins))

    @functools.cached_property
    def doubt(self) -> str:
        """Why it is inconclusive, as a key of `run_table.DOUBTS`. Else empty."""
        if self.lost or not self.trials:
            return "lost"
        if self.uncalled:
            return "uncalled"
        doubt = doubt_of(self.trials, self.twins, self.min_share, self.faults)
        doubt = "unasked" if self.unasked and doubt != "twins" else doubt
        doubt = doubt or "fired" * (self.gate is GateStatus.UNDECIDED)
        failed = self.strict and not all(row.ok for row in self.counted)
        return "" if doubt == "fired" and failed else doubt

    @property
    def sampling(self) -> Sampling:
        """A gate stops by its results. So does a run that loses trials to the spending cap."""
        return SEQUENTIAL if self.gate or self.lost else FIXED

    @functools.cached_property
    def metrics(self) -> dict[str, Metric]:
        """The metrics in `METRICS` that can be computed from this run's trials."""
        metrics = RunMetrics(self.trials, self.twins, clean=not self.faults, sampling=self.sampling)
        found = {}
        for name in METRICS:
            with suppress(Inconclusive):
                found[name] = attrgetter(name)(metrics)
        return found

    @functools.cached_property
    def summary(self) -> RunSummary:
        return summarise_rows(
            self.trials,
            self.twins,
            agent=self.agent,
            faults=self.faults,
            seed=self.seed,
            doubt=self.doubt,
        )

    @property
    def rerun_test(self) -> str:
        """The test in `again`, if any. For a shared fixture's run, it is the first to use it."""
        with suppress(ValueError):
            program, test, *_ = shlex.split(self.again)
            if program == "pytest" and "::" in test:
                return test
        return ""

    def command(self, index: int) -> str:
        return f"{self.again}{index}"


@dataclass(frozen=True, kw_only=True)
class Report:
    """A whole report, or the part for one trial, test or shard. It holds no timings."""

    seed: int | None = None
    """As `--chaos-seed` takes it. None if its parts had different ones."""
    finished: bool = True
    """Whether pytest, or the command, came to its end."""
    unfinished: tuple[str, ...] = ()
    """The tests that began and never ended, as when a worker dies."""
    failed: tuple[str, ...] = ()
    """The tests that failed or had an error."""
    runs: tuple[RunRecord, ...] = ()
    explored: tuple[ExploreRecord, ...] = ()
    fuzzed: tuple[FuzzRecord, ...] = ()
    rescued: tuple[RescueRecord, ...] = ()
    spending: tuple[SpendRecord, ...] = ()
    caps_reached: tuple[str, ...] = ()
    """Each spending cap that was reached, such as "$5" or "1,000 tokens"."""

    @property
    def complete(self) -> bool:
        lost = any(run.lost for run in self.runs)
        return self.finished and not (self.unfinished or lost or self.alone)

    @property
    def alone(self) -> bool:
        return any(run.alone for run in self.runs)

    @property
    def rules(self) -> list[int]:
        """The versions of the verdict rules that scored its runs. A merge can hold several."""
        return sorted({run.rules for run in self.runs})

    def rows(self) -> Iterator[TrialSummary]:
        """Yield the summary of every trial that has its own file."""
        for run in self.runs:
            yield from run.trials
        for each in self.explored:
            yield from (weakness.trial for weakness in (*each.findings, *each.unconfirmed))
        yield from (each.trial for each in self.rescued)
