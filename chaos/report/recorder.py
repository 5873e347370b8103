"""Turning a test's trials, as they end, into parts of a report."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from chaos.core.fault import Fault
from chaos.core.seeds import derive
from chaos.report import stored
from chaos.report.model import Report, Run
from chaos.report.studies import Explored, Fuzzed, Study
from chaos.scoring.row import Row, row_of
from chaos.scoring.trial import Trial

Files = Mapping[str, str]
"""The text of trials' files, by their names in rows."""
Sink = Callable[[Report, Files], None]
Keep = Callable[[Trial], Row]
Log = Callable[[Trial, Trial | None], None]


@dataclass(frozen=True)
class Recorder:
    """With no sink, it does nothing."""

    sink: Sink | None = None
    """It is called from the threads that play trials."""
    test: str = ""
    seed: int | None = None
    again: str = ""
    files: bool = False
    """Whether a report is being written. If not, only runs are recorded, and only their rows."""
    numbers: Counter[str] = field(default_factory=Counter)

    def begin(
        self, agent: str, faults: Sequence[Fault], seed: int, min_share: float, due: Iterable[int]
    ) -> Log:
        """Announce a run. Each trial that is `due` is lost until it is logged, with its twin."""
        if (sink := self.sink) is None:
            return lambda trial, twin: None
        run = Run(
            test=self.test,
            number=self._next("run"),
            agent=agent,
            faults=tuple(map(repr, faults)),
            seed=seed,
            min_share=min_share,
            again=self.again,
        )
        sink(Report(seed=self.seed, runs=(replace(run, lost=tuple(due)),)), {})
        stem = self._stem(run.key)

        def log(trial: Trial, twin: Trial | None) -> None:
            file = f"{stem}-{trial.index}.json" if self.files else None
            twins = (row_of(twin, file),) if twin else ()
            part = replace(run, trials=(row_of(trial, file),), twins=twins)
            sink(Report(seed=self.seed, runs=(part,)), {file: _text(trial)} if file else {})

        return log

    def study(self, describe: Callable[[Keep], Study]) -> None:
        """`describe` is called only if a report is being written. `Keep` gives a trial a file."""
        if self.sink is None or not self.files:
            return
        number = self._next("study")
        files: dict[str, str] = {}

        def keep(trial: Trial) -> Row:
            faults = [fault.text for fault in trial._trajectory.faults]
            file = f"{self._stem((self.test, number, faults, row_of(trial)))}-{len(files)}.json"
            files[file] = _text(trial)
            return row_of(trial, file)

        study = replace(describe(keep), test=self.test, number=number)
        if isinstance(study, Explored):
            self.sink(Report(seed=self.seed, explored=(study,)), files)
        elif isinstance(study, Fuzzed):
            self.sink(Report(seed=self.seed, fuzzed=(study,)), files)
        else:
            self.sink(Report(seed=self.seed, rescued=(study,)), files)

    def _next(self, kind: str) -> int:
        self.numbers[kind] += 1
        return self.numbers[kind]

    def _stem(self, key: object) -> str:
        words = re.findall("[A-Za-z0-9_]+", self.test.partition("[")[0].rpartition("::")[2])
        return f"trials/{'_'.join(words)[:60] or 'trial'}-{derive(key):08x}{derive(key, 1):08x}"


def _text(trial: Trial) -> str:
    return json.dumps(stored.to_data(trial), allow_nan=False) + "\n"
