"""Turns a test's trials into report parts as they finish."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from chaos.core.fault import Fault
from chaos.core.redaction import redact
from chaos.core.seeding import derive
from chaos.report import trial_json
from chaos.report.report_records import GateStatus, Report, RunRecord
from chaos.report.spend_records import SpendRecord
from chaos.report.study_records import ExploreRecord, FuzzRecord, Study
from chaos.scoring.trial import RULES, Trial
from chaos.scoring.trial_summary import TrialSummary, summarise_trial

Files = Mapping[str, str]
"""The text of each trial's file, by the name that its summary gives."""
Sink = Callable[[Report, Files], None]
Keep = Callable[[Trial], TrialSummary]


@dataclass(frozen=True)
class ReportRecorder:
    """Sends a test's runs and studies to a sink. With no sink, it does nothing."""

    sink: Sink | None = None
    """Called from the threads that run trials."""
    test: str = ""
    seed: int | None = None
    again: str = ""
    files: bool = False
    """Whether a report is being written. If not, only runs are recorded, and only their rows."""
    numbers: Counter[str] = field(default_factory=Counter)
    agent: str = ""
    """A name for every run's agent, in place of its own."""
    strict: bool = False
    alone: bool = False
    on_charge: Callable[[SpendRecord], None] | None = None
    """Called with the cost of each call that a provider was paid for."""

    def begin(
        self,
        agent: str,
        faults: Sequence[Fault],
        seed: int,
        min_share: float,
        due: Iterable[int] | None,
        gate: GateStatus | None = None,
    ) -> "RunLog":
        """Announce a run. Each trial in `due` counts as lost until it is logged.

        With None, the run only takes its number, and `RunLog.expect` announces it.
        """
        run = RunRecord(
            test=self.test,
            number=self._next("run"),
            agent=redact(self.agent or agent),
            faults=redact(tuple(fault._source for fault in faults)),
            seed=seed,
            min_share=min_share,
            again=redact(self.again),
            gate=gate,
            strict=self.strict,
            alone=self.alone,
            rules=RULES,
        )
        log = RunLog(self, run)
        if due is not None:
            log.expect(due)
        return log

    def charge(self, agent: str, seed: int, cost: SpendRecord) -> None:
        if self.on_charge:
            agent = redact(self.agent or agent)
            self.on_charge(replace(cost, test=self.test, agent=agent, seed=seed))

    def study(self, describe: Callable[[Keep], Study]) -> None:
        """Record a study if a report is being written. `describe` calls `Keep` to store a trial."""
        if self.sink is None or not self.files:
            return
        number = self._next("study")
        files: dict[str, str] = {}

        def keep(trial: Trial) -> TrialSummary:
            faults = [fault.text for fault in trial._trajectory.faults]
            stem = self._stem((self.test, number, faults, summarise_trial(trial)))
            file = f"{stem}-{len(files)}.json"
            files[file] = trial_json.to_text(trial)
            return _row(trial, file)

        study = replace(redact(describe(keep)), test=self.test, number=number)
        if isinstance(study, ExploreRecord):
            self.sink(Report(seed=self.seed, explored=(study,)), files)
        elif isinstance(study, FuzzRecord):
            self.sink(Report(seed=self.seed, fuzzed=(study,)), files)
        else:
            self.sink(Report(seed=self.seed, rescued=(study,)), files)

    def _next(self, kind: str) -> int:
        self.numbers[kind] += 1
        return self.numbers[kind]

    def _stem(self, key: object) -> str:
        words = re.findall("[A-Za-z0-9_]+", self.test.partition("[")[0].rpartition("::")[2])
        return f"trials/{'_'.join(words)[:60] or 'trial'}-{derive(key):08x}{derive(key, 1):08x}"


class RunLog:
    """Records one run. Call it with each trial and its twin."""

    def __init__(self, recorder: ReportRecorder, run: RunRecord) -> None:
        self._recorder, self._run = recorder, run
        self._stem = recorder._stem(run.key)

    def __call__(self, trial: Trial, twin: Trial | None) -> None:
        if self._recorder.sink is None:
            return
        file = f"{self._stem}-{trial.index}.json" if self._recorder.files else None
        twins = (_row(twin, file),) if twin is not None else ()
        part = replace(self._run, trials=(_row(trial, file),), twins=twins)
        self._send(part, {file: trial_json.to_text(trial)} if file else {})

    def expect(self, due: Iterable[int]) -> None:
        self._send(replace(self._run, lost=tuple(due)), {})

    def unasked(self) -> None:
        self._send(replace(self._run, unasked=True), {})

    def uncalled(self) -> None:
        self._send(replace(self._run, uncalled=True), {})

    def close(self, gate: GateStatus) -> None:
        self._send(replace(self._run, gate=gate), {})

    def _send(self, part: RunRecord, files: Files) -> None:
        if self._recorder.sink:
            self._recorder.sink(Report(seed=self._recorder.seed, runs=(part,)), files)


def _row(trial: Trial, file: str | None) -> TrialSummary:
    summary = summarise_trial(trial)
    return replace(summary, file=file) if file else summary
