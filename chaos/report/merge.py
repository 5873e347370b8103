"""Merges the report folders of several shards into one."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from chaos.core.documents import read_text
from chaos.report.folder import ReportFolder, check_outside
from chaos.report.join import join
from chaos.report.report_json import read_report
from chaos.report.report_records import Report
from chaos.scoring.trial_summary import TrialSummary


def merge(shards: Sequence[Path], path: Path) -> tuple[Report, str]:
    """Return the merged report, and a line that says where it is. All shards are read first."""
    for shard in shards:
        check_outside(shard, path)
    reports = [read_report(shard) for shard in shards]
    sources = [_ShardFiles(shard if shard.is_dir() else shard.parent) for shard in shards]
    with closing(ReportFolder(path, join(reports).seed)) as folder:
        for report, files in zip(reports, sources, strict=True):
            whole = all(row.file in files for row in report.rows())
            folder.add(report if whole else _without_missing_files(report, files), files)
        return folder.finish(Report()), folder.note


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
