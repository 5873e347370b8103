"""Reads a baseline, compares a new report with it, and replaces it."""

import os
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from chaos.core.atomic_files import check_writable, write_atomically
from chaos.core.documents import DocumentError
from chaos.report import report_json
from chaos.report.folder import ReportFolder
from chaos.report.join import join
from chaos.report.overview import gaps, rules_named
from chaos.report.report_json import read_report
from chaos.report.report_records import Report, RunRecord
from chaos.report.selection import WHOLE_SUITE, SuiteSelection, file_of, read_selection
from chaos.scoring.baseline_comparison import (
    Comparison,
    ComparisonVerdict,
    ScenarioChange,
    ScenarioTrials,
    compare,
)
from chaos.scoring.compared_metrics import TOLERANCES, Tolerances
from chaos.scoring.run_metrics import count

DEFAULT_PATH = "chaos-baseline.json"


@dataclass(frozen=True)
class Candidate:
    """A report to compare or accept, with the tests that it was meant to hold."""

    report: Report
    selection: SuiteSelection = WHOLE_SUITE
    root: Path | None = None
    """The folder that the tests' ids start from. By default, it is looked for from here upwards."""

    def leaves_out(self, run: RunRecord) -> bool:
        user = "" if run.test in self._tests else self._user(run)
        return self.selection.leaves_out(run.test, self._root, user)

    def test_failed(self, run: RunRecord) -> bool:
        """Whether the run's test failed, or its class, module or folder failed to be collected."""
        return any(
            test == failed or test.startswith((f"{failed}::", f"{failed}/"))
            for failed in self.report.failed
            for test in filter(None, (run.test, self._user(run)))
        )

    def _user(self, run: RunRecord) -> str:
        """Return the id of the test that runs it again."""
        file, _, name = run.rerun_test.partition("::")
        if not name:
            return ""
        if self._root and not (self._root / file).exists():  # It starts where pytest was started.
            file = os.path.relpath(file, self._root)
        return f"{Path(file).as_posix()}::{name}"

    @cached_property
    def _tests(self) -> set[str]:
        return {run.test for run in self.report.runs}

    @cached_property
    def _root(self) -> Path | None:
        files = {file_of(test) for test in (*self._tests, *self.selection.paths)}
        folders = (Path.cwd(), *Path.cwd().parents)
        found = (each for each in folders if any((each / file).exists() for file in files))
        return self.root or next(found, None)


def read_candidate(path: str | os.PathLike[str]) -> Candidate:
    return Candidate(read_report(path), read_selection(path))


def read_baseline(path: str | os.PathLike[str]) -> Report:
    try:
        report = read_report(path)
    except DocumentError as error:
        if os.path.lexists(path):
            raise
        raise DocumentError(f"{error} To make a baseline, run pytest --chaos-accept.") from None
    if report.alone:
        raise DocumentError(
            f"{path} cannot be a baseline, as it holds one trial that was run alone. "
            "Make it again without --chaos-trial or --trial."
        )
    if shards := read_selection(path).shards:
        raise DocumentError(
            f"{path} cannot be a baseline, as it is only {shards[0]}. "
            "Join the shards with pytest-chaos merge."
        )
    return report


def against(
    old: Report, new: Candidate, tolerances: Tolerances = TOLERANCES, *, optional: bool = False
) -> Comparison:
    """Compare two reports. With `optional`, leaving out every scenario on purpose is no failure."""
    names, shards = _ScenarioNames(old, new.report), new.selection.shards
    share = len(shards) / shards[0].of if shards else 1
    comparison = compare(names.trials(old), names.trials(new.report), tolerances, share)
    if old.rules and new.report.rules and len({*old.rules, *new.report.rules}) > 1:
        comparison = _across_rules(comparison, old, new.report)
    runs = {names(run): run for run in old.runs}
    changes = [
        _why_missing(each, runs[each.name], new)
        if each.verdict is ComparisonVerdict.MISSING
        else each
        for each in comparison.changes
    ]
    problems = dict(_incomplete(old, new.report))
    if not (comparison.pooled or problems or any(each.failed for each in changes)):
        left_out = sum(each.verdict is ComparisonVerdict.LEFT_OUT for each in changes)
        if not (runs and left_out == len(runs) and (optional or shards)):
            problems["the comparison"] = "no scenario has a verdict both now and in the baseline"
    for name, why in problems.items():
        changes.insert(0, ScenarioChange(name, ComparisonVerdict.INCONCLUSIVE, why, failed=True))
    return replace(comparison, changes=changes)


def with_accept_command(
    comparison: Comparison,
    new: Candidate,
    baseline: os.PathLike[str] | str,
    folder: Path | None,
    arguments: Sequence[str] = (),
) -> Comparison:
    """Say how to accept the results, if they can be.

    With no `folder`, pytest must make them again, with the same `arguments`.
    """
    if not new.report.complete or new.selection.shards:
        return comparison
    words = ["pytest", *arguments, "--chaos-accept"]
    if folder:
        words = ["pytest-chaos", "accept", str(folder), str(baseline)]
    return replace(comparison, accept=shlex.join(words))


def accept(new: Candidate, path: Path) -> str:
    """Make a report the baseline at `path`, and return a line that says what it now holds.

    Scenarios that the report leaves out on purpose keep their earlier results.
    """
    old = read_baseline(path) if is_baseline(path) else Report()
    names = _ScenarioNames(old, new.report)
    today = {*map(names, new.report.runs)}
    absent = [run for run in old.runs if names(run) not in today]
    kept = [run for run in absent if new.leaves_out(run)]
    problems = [*gaps(new.report, str)]
    problems += [f"It is only {shard}. Merge the shards first." for shard in new.selection.shards]
    problems += [
        f"{run.test} failed before its run, which the baseline would lose."
        for run in absent
        if new.test_failed(run)
    ]
    if problems or not new.report.runs:
        why = problems[0] if problems else "It has no run."
        raise ValueError(f"This report cannot be the baseline, so {path} is unchanged. {why}")
    runs = join([Report(runs=(*map(_without_files, (*kept, *new.report.runs)),))]).runs
    _write(Report(seed=new.report.seed, runs=runs), path)
    dropped, doubtful = len(absent) - len(kept), sum(bool(run.doubt) for run in runs)
    return (
        f"The baseline {path} now holds {count(len(runs), 'scenario')}."
        + f" It keeps the earlier results of the {len(kept)} left out." * bool(kept)
        + f" It drops the {dropped} that the tests no longer run." * bool(dropped)
        + f" It has no verdict on {doubtful}, which cannot be compared." * bool(doubtful)
    )


def is_baseline(path: Path) -> bool:
    return (path / report_json.NAME if path.is_dir() else path).exists()


def _write(report: Report, path: Path) -> None:
    if not path.is_dir():
        check_writable(path)
        write_atomically(path, report_json.to_pieces(report))
        return
    with closing(ReportFolder(path, report.seed)) as folder:
        folder.add(report, {})
        folder.finish(Report())


def _without_files(run: RunRecord) -> RunRecord:
    trials, twins = ([replace(row, file=None) for row in rows] for rows in (run.trials, run.twins))
    return replace(run, trials=tuple(trials), twins=tuple(twins))


def _why_missing(change: ScenarioChange, run: RunRecord, new: Candidate) -> ScenarioChange:
    if new.test_failed(run):
        return replace(change, note="its test failed before this run")
    if new.leaves_out(run):
        return ScenarioChange(change.name, ComparisonVerdict.LEFT_OUT)
    return change if new.report.complete else replace(change, note="the report does not have it")


def _incomplete(old: Report, new: Report) -> Iterator[tuple[str, str]]:
    if not old.complete:
        yield "the baseline", "it is incomplete, so what it lacks could regress unseen"
    if not new.complete:
        yield "the new report", "it is incomplete"


def _across_rules(comparison: Comparison, old: Report, new: Report) -> Comparison:
    """Mark differences as rescored, since they may come from a change of verdict rules."""

    def rescored(change: ScenarioChange) -> ScenarioChange:
        differs = change.failed or change.verdict is ComparisonVerdict.IMPROVED
        if differs and change.verdict is not ComparisonVerdict.MISSING:
            return replace(change, verdict=ComparisonVerdict.RESCORED)
        return change

    caveat = (
        f"The baseline was scored by {'older' if min(old.rules) < max(new.rules) else 'newer'} "
        f"rules: {rules_named(old.rules)}, and this run by {rules_named(new.rules)}. A difference "
        "may come from the rules, so make the baseline again with this release."
    )
    pooled = comparison.pooled and rescored(comparison.pooled)
    return Comparison([*map(rescored, comparison.changes)], pooled, caveat)


class _ScenarioNames:
    """Names the runs of two reports. An agent is named only where a scenario has several."""

    def __init__(self, *reports: Report) -> None:
        agents = defaultdict(set)
        for side, report in enumerate(reports):
            for run in report.runs:
                agents[side, run.name].add(run.agent)
        self._shared = {name for (_, name), found in agents.items() if len(found) > 1}

    def __call__(self, run: RunRecord) -> str:
        name = run.name + f" by {run.agent}" * (run.name in self._shared)
        return name + f" under {', '.join(run.faults)}" * bool(run.faults)

    def trials(self, report: Report) -> dict[str, ScenarioTrials]:
        by_name = defaultdict(list)  # Shards with different seeds may each have run a scenario.
        for run in report.runs:
            by_name[self(run)].append(run)
        return {name: _scenario_trials(runs) for name, runs in by_name.items()}


def _scenario_trials(runs: list[RunRecord]) -> ScenarioTrials:
    rows = {row.seed: (run, row) for run in runs for row in (*run.counted, *run.failed_unfired)}
    return ScenarioTrials(
        [row for _, row in rows.values()],
        any(run.doubt for run in runs),
        {seed: run.command(row.index) for seed, (run, row) in rows.items() if run.again},
        any(run.gate for run in runs),
    )
