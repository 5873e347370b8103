"""Joins report parts from trials, workers or shards. The result does not depend on their order."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from chaos.report.report_records import GateStatus, Report, RunRecord
from chaos.report.spend_records import latest
from chaos.report.study_records import ExploreRecord, FuzzRecord, RescueRecord
from chaos.scoring.run_metrics import Pair

S = TypeVar("S", ExploreRecord, FuzzRecord, RescueRecord)
_JOIN_AFTER = 1000


class ReportAccumulator:
    """Collects report parts, and joins them periodically to save memory."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._parts: list[Report] = []
        self._added = 0

    def __bool__(self) -> bool:
        return bool(self._parts)

    def add(self, part: Report) -> None:
        with self._lock:
            self._parts.append(part)
            self._added += 1
        if len(self._parts) > _JOIN_AFTER + self._added // 10:
            self.joined()

    def joined(self) -> Report:
        with self._lock:
            report = join(self._parts)
            self._parts = [report] if self._parts else []
            return report


def join(parts: Iterable[Report]) -> Report:
    """Join parts into one report. A part that is given twice counts once."""
    parts = list(parts)
    runs = defaultdict(list)
    for run in (run for part in parts for run in part.runs):
        runs[run.key].append(run)
    seeds = {part.seed for part in parts}
    return Report(
        seed=seeds.pop() if len(seeds) == 1 else None,
        finished=all(part.finished for part in parts),
        unfinished=tuple(sorted({test for part in parts for test in part.unfinished})),
        failed=tuple(sorted({test for part in parts for test in part.failed})),
        runs=tuple(join_run(runs[key]) for key in sorted(runs)),
        explored=_studies(each for part in parts for each in part.explored),
        fuzzed=_studies(each for part in parts for each in part.fuzzed),
        rescued=_studies(each for part in parts for each in part.rescued),
        spending=latest(each for part in parts for each in part.spending),
        caps_reached=tuple(sorted({cap for part in parts for cap in part.caps_reached})),
    )


def join_run(parts: Sequence[RunRecord]) -> RunRecord:
    """Join the parts of one run. A trial is lost if some part expected it and none has it."""
    found: dict[int, Pair] = {}
    for trial, twin in (pair for part in parts for pair in pairs(part)):
        found[trial.index] = worse(found.get(trial.index), (trial, twin))
    kept = [found[index] for index in sorted(found)]
    return replace(
        parts[0],
        min_share=max(part.min_share for part in parts),
        rules=min(part.rules for part in parts),
        again=min(part.again for part in parts),
        gate=max(
            (part.gate for part in parts if part.gate), key=list(GateStatus).index, default=None
        ),
        unasked=any(part.unasked for part in parts),
        uncalled=any(part.uncalled for part in parts),
        alone=all(part.alone for part in parts),
        lost=tuple(sorted({index for part in parts for index in part.lost} - found.keys())),
        trials=tuple(trial for trial, _ in kept),
        twins=tuple(twin for _, twin in kept if twin),
    )


def pairs(run: RunRecord) -> list[Pair]:
    twins = {twin.index: twin for twin in run.twins}
    return [(trial, twins.get(trial.index)) for trial in run.trials]


def worse(known: Pair | None, other: Pair) -> Pair:
    """Pick the worse of two results of one trial, as when each worker sets up a shared fixture."""

    def rank(pair: Pair) -> tuple[bool, bool, bool, str]:
        trial, twin = pair
        return trial.ok, trial.fired_at is None, twin is None or twin.ok, repr(pair)

    return other if known is None else min(known, other, key=rank)


def _studies(studies: Iterable[S]) -> tuple[S, ...]:
    return tuple(sorted(set(studies), key=lambda each: (each.test, each.number, repr(each))))
