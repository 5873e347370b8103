"""Merges the report folders of several shards into one."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from chaos.core.documents import read_text
from chaos.report.baseline import Candidate, against, read_baseline, with_accept_command
from chaos.report.folder import ReportFolder, check_outside
from chaos.report.join import join
from chaos.report.report_json import read_report
from chaos.report.report_records import Report
from chaos.report.selection import WHOLE_SUITE, SuiteSelection, join_selections, read_selection
from chaos.scoring.baseline_comparison import Comparison, ScenarioChange
from chaos.scoring.compared_metrics import Tolerances
from chaos.scoring.trial_summary import TrialSummary


@dataclass(frozen=True)
class MergedReport:
    report: Report
    comparison: Comparison | None
    notes: Sequence[str]


def merge(
    shards: Sequence[Path],
    path: Path,
    baseline: Path | None,
    tolerances: Tolerances,
    partial: bool,
) -> MergedReport:
    """Write the merged report. With `partial`, what no shard ran was left out on purpose."""
    for source in (*shards, *filter(None, [baseline])):
        check_outside(source, path)
    reports, selections = [*map(read_report, shards)], [*map(read_selection, shards)]
    reports = [*map(_without_missing_shards, reports, selections)]
    selected = joined = join_selections(selections)
    missing = [] if partial else _missing(joined, selections)
    if not (partial or all(each.shards for each in selections)):
        selected = WHOLE_SUITE
    ending = Report(unfinished=tuple(missing))
    whole = Candidate(join([*reports, ending]), WHOLE_SUITE if missing else selected)
    comparison = against(read_baseline(baseline), whole, tolerances) if baseline else None
    if comparison and baseline:
        comparison = with_accept_command(comparison, whole, baseline, path)
    comparison = _with_failures(comparison, joined.baseline_failures)
    with closing(ReportFolder(path, join(reports).seed)) as folder:
        for report, shard in zip(reports, shards, strict=True):
            files = _ShardFiles(shard if shard.is_dir() else shard.parent)
            has_files = all(row.file in files for row in report.rows())
            folder.add(report if has_files else _without_missing_files(report, files), files)
        report = folder.finish(ending, comparison, selected)
        return MergedReport(report, comparison, [*_advice(joined) * bool(missing), folder.note])


def _without_missing_shards(report: Report, selection: SuiteSelection) -> Report:
    """Forget which shards an earlier merge lacked, as this one may have them."""
    lacked = {*map(str, selection.missing_shards)}
    return replace(report, unfinished=tuple(t for t in report.unfinished if t not in lacked))


def _missing(joined: SuiteSelection, parts: Sequence[SuiteSelection]) -> list[str]:
    """Return the numbered shards that are absent, or else the chaos tests that no shard ran."""
    if all(each.shards for each in parts) or joined.missing_shards:
        return [*map(str, joined.missing_shards)]
    return [*joined.deselected_chaos]


def _advice(joined: SuiteSelection) -> list[str]:
    lines = ["A shard is missing. Name its report too, or if that is on purpose, pass --partial."]
    if len({(each.suite, each.of) for each in joined.shards}) > 1:
        lines.append(
            "The shards did not share out the same tests. Run them all on one commit, with the "
            "same options."
        )
    return lines


def _with_failures(
    comparison: Comparison | None, failures: Sequence[ScenarioChange]
) -> Comparison | None:
    """Keep the verdicts of the shards that were compared with a baseline by themselves."""
    if not failures:
        return comparison
    comparison = comparison or Comparison([], None)
    known = {each.name for each in comparison.failures}
    kept = {each.name: each for each in failures if each.name not in known}
    others = (each for each in comparison.changes if each.name not in kept)
    return replace(comparison, changes=[*kept.values(), *others])


class _ShardFiles(Mapping[str, str]):
    """A shard's trial files, read one at a time."""

    def __init__(self, folder: Path) -> None:
        self._files = {f"trials/{file.name}": file for file in folder.glob("trials/*.json")}

    def __getitem__(self, name: str) -> str:
        return read_text(str(self._files[name]))

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


def _without_missing_files(value: Any, files: _ShardFiles) -> Any:
    """Clear the `file` of each row whose trial file is missing from the shard."""
    if isinstance(value, TrialSummary):
        return value if value.file in files else replace(value, file=None)
    if isinstance(value, tuple):
        return tuple(_without_missing_files(item, files) for item in value)
    if is_dataclass(value) and not isinstance(value, type):
        parts = {
            f.name: _without_missing_files(getattr(value, f.name), files) for f in fields(value)
        }
        return replace(value, **parts)
    return value
