"""Which tests a report was meant to hold, so that one left out on purpose is not taken for lost.

It is stored beside report.json, which must be the same however its tests were chosen or sharded.
"""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any

from chaos.core.documents import read_stored
from chaos.report import report_json
from chaos.report.serialization import check_format, from_json, to_json
from chaos.scoring.baseline_comparison import ScenarioChange

FORMAT = 1
NAME = "selection.json"
MOST_SHARDS = 10_000


@dataclass(frozen=True, order=True)
class Shard:
    suite: str
    """A digest of the tests that were shared out. The shards of one run have the same."""
    of: int
    number: int

    def __str__(self) -> str:
        return f"shard {self.number} of {self.of}"


@dataclass(frozen=True, kw_only=True)
class SuiteSelection:
    """The default is the whole suite. Tests and paths are as in pytest's node ids."""

    paths: tuple[str, ...] = ()
    """The folders, files and tests that were named. None means all."""
    ignored: tuple[str, ...] = ()
    """Glob patterns of the files and folders that were not to be collected."""
    deselected: tuple[str, ...] = ()
    deselected_chaos: tuple[str, ...] = ()
    """Those of `deselected` that are known to use chaos."""
    fixtures: tuple[str, ...] = ()
    deselected_fixtures: tuple[str, ...] = ()
    """The shared fixtures of the selected and deselected tests, named as their runs are, but
    without parameters."""
    shards: tuple[Shard, ...] = ()
    """The shards that the report holds, if it does not hold them all."""
    baseline_failures: tuple[ScenarioChange, ...] = ()
    """Why these tests failed against a baseline, if they did."""

    def leaves_out(self, test: str, root: Path | None, user: str = "") -> bool:
        """Whether a test, or a shared fixture that the test `user` used, was left out on purpose.

        A file that is gone from `root` was not left out, whatever paths were named.
        """
        fixture = re.sub(r"\[[\w-]+\]$", "", test)
        if test in self._deselected:
            return True
        if fixture in self.fixtures:  # Only some of its parameters can have been left out.
            return fixture != test and bool(user) and self.leaves_out(user, root)
        if fixture in self.deselected_fixtures:
            return True
        if user and not file_of(test).endswith(".py"):  # A fixture that is shared among files.
            test = user
        return not self.collects(test) and (root is None or (root / file_of(test)).exists())

    def collects(self, test: str) -> bool:
        starts = [
            file_of(path)
            for path in self.paths
            if test == path or test.startswith((f"{path}/", f"{path}::", f"{path}["))
        ]
        return any(not self._ignores(test, start) for start in (starts if self.paths else ["."]))

    def _ignores(self, test: str, start: str) -> bool:
        """pytest ignores only what lies below a path that was named, and never that path."""
        file = PurePosixPath(file_of(test))
        places = takewhile(start.__ne__, map(str, (file, *file.parents)))
        return any(fnmatchcase(place, pattern) for place in places for pattern in self.ignored)

    def selects(self, test: str) -> bool:
        return self.collects(test) and test not in self._deselected

    @property
    def is_whole(self) -> bool:
        return not (self.paths or self.ignored or self.deselected or self.shards)

    @property
    def missing_shards(self) -> list[Shard]:
        due = {Shard(s.suite, s.of, n) for s in self.shards for n in range(1, s.of + 1)}
        return sorted(due - set(self.shards))

    @cached_property
    def _deselected(self) -> frozenset[str]:
        return frozenset(self.deselected)


def file_of(test: str) -> str:
    return test.partition("::")[0]


def join_selections(parts: Sequence[SuiteSelection]) -> SuiteSelection:
    """Return the selection of all the tests that some part selects."""

    def union(field: str) -> tuple[Any, ...]:
        return tuple(sorted({each for part in parts for each in getattr(part, field)}, key=repr))

    def in_no_part(field: str) -> tuple[str, ...]:
        return tuple(t for t in union(field) if not any(part.selects(t) for part in parts))

    unfinished = {(s.suite, s.of) for s in SuiteSelection(shards=union("shards")).missing_shards}
    return SuiteSelection(
        paths=union("paths") if all(part.paths for part in parts) else (),
        ignored=tuple(i for i in union("ignored") if all(i in part.ignored for part in parts)),
        deselected=in_no_part("deselected"),
        deselected_chaos=in_no_part("deselected_chaos"),
        fixtures=union("fixtures"),
        deselected_fixtures=tuple(sorted({*union("deselected_fixtures")} - {*union("fixtures")})),
        shards=tuple(s for s in union("shards") if (s.suite, s.of) in unfinished),
        baseline_failures=union("baseline_failures"),
    )


WHOLE_SUITE = SuiteSelection()


def to_text(selection: SuiteSelection) -> str:
    data = {"format": FORMAT, "kind": "selection", **to_json(selection)}
    return json.dumps(data, indent=1) + "\n"


def from_data(data: Any) -> SuiteSelection:
    if not (isinstance(data, dict) and data.get("kind") == "selection"):
        raise ValueError("This does not say which tests a report holds. Move it out of the folder.")
    check_format(data.get("format"), FORMAT, "selection")
    selection = from_json(data, SuiteSelection, "selection")
    if not all(1 <= shard.number <= shard.of <= MOST_SHARDS for shard in selection.shards):
        raise ValueError("The number of a shard cannot be right. Was the file edited?")
    return selection


def read_selection(report: str | os.PathLike[str]) -> SuiteSelection:
    """Read the selection beside a report. With none there, the report is of the whole suite."""
    path = Path(report)
    if not path.is_dir() and path.name != report_json.NAME:
        return WHOLE_SUITE
    file = path / NAME if path.is_dir() else path.with_name(NAME)
    return read_stored(file, from_data) if file.exists() else WHOLE_SUITE
