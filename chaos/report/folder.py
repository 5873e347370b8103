"""Writes a report's folder, and keeps it readable even if the process is killed."""

import json
import os
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

from chaos.core.atomic_files import check_writable, locked, write_atomically
from chaos.core.clock import real_monotonic
from chaos.core.documents import read_text
from chaos.core.signals import interrupt_held
from chaos.report import report_json, selection
from chaos.report.join import ReportAccumulator, pairs, worse
from chaos.report.markdown import MARK, summary
from chaos.report.report_records import Report
from chaos.report.selection import WHOLE_SUITE, SuiteSelection
from chaos.report.trial_recorder import Files
from chaos.scoring.baseline_comparison import Comparison, ComparisonVerdict
from chaos.scoring.run_metrics import Pair

SUMMARY, PAGE = "summary.md", "index.html"
_LOCK = ".report.lock"
_MARKS = {
    report_json.NAME: r'"kind":\s*"report"',
    selection.NAME: r'"kind":\s*"selection"',
    SUMMARY: MARK,
}
_DRAFT = re.compile(r"\.(.+)\.\d+\.draft")
_ALWAYS_REWRITTEN = 20
_REWRITE_INTERVAL = 20  # As a multiple of the last rewrite's duration. The journal fills the gaps.


class ReportFolder:
    """Locks the folder until `finish` or `close`. Its first trial replaces any old report."""

    def __init__(self, path: Path, seed: int | None, *, afresh: bool = False) -> None:
        """Raises ValueError if the folder is in use, or no report can be written in it.

        With `afresh`, an old report is replaced at once.
        """
        self.path = path
        self._seed = seed
        self._lock = threading.Lock()
        self._parts = ReportAccumulator()
        self._written: dict[str, Pair] = {}
        self._due = 0.0
        self._error: OSError | None = None
        self._held = ExitStack()
        self._closed = False
        try:
            self._check_no_foreign_files()
            # First, so that the earlier report stays if this one cannot take its place.
            check_writable(path / report_json.NAME)
            check_writable(path / "trials" / f"trial-{'0' * 16}-0.json")
            self._held.enter_context(locked(path / _LOCK))
            self._holds_earlier = not afresh and (path / report_json.NAME).exists()
            if not self._holds_earlier:
                self._begin()
        except TimeoutError:
            raise ValueError(
                f"The report folder {path} is in use by another run. Wait for it to end, or give "
                "each run a folder of its own and join them with pytest-chaos merge."
            ) from None
        except OSError as error:
            self.close()
            raise self._unwritable(error) from None

    @property
    def note(self) -> str:
        """A line for the user that says what the folder holds."""
        if self._holds_earlier:
            return f"There was no trial to report, so {self.path} still holds the earlier report."
        return f"Report: {self.path}"

    def add(self, part: Report, files: Files) -> None:
        """Store a report part. Write errors are left for `finish`, so running trials go on."""
        with self._lock, self._deferring_errors():
            if self._closed:
                return
            if self._holds_earlier and _has_results(part):
                with self._deferring_errors():
                    self._begin()
            self._parts.add(part)
            if self._holds_earlier:
                return
            with self._deferring_errors():  # The trial's row may fit even if its file does not.
                self._store(part, files)
            self._append(part)
            began = real_monotonic()
            if len(self._written) <= _ALWAYS_REWRITTEN or began >= self._due:
                self._write(self._joined(finished=False))
                self._due = began + _REWRITE_INTERVAL * (real_monotonic() - began)

    @interrupt_held()
    def finish(
        self,
        ending: Report,
        comparison: Comparison | None = None,
        selected: SuiteSelection = WHOLE_SUITE,
    ) -> Report:
        """Write the final report. `ending` is the last part, and says if the run finished."""
        from chaos.report.html import write_page

        with self._lock, closing(self):
            # If scenarios are missing, the earlier report must not pass in this one's place.
            if self._holds_earlier and comparison and comparison.names(ComparisonVerdict.MISSING):
                with self._deferring_errors():
                    self._begin()
            self._parts.add(ending)
            report = self._joined(finished=self._error is None)
            if not self._holds_earlier:
                with self._deferring_errors():
                    self._write_selection(selected, comparison)
                    self._write(report, comparison)
                    (self.path / report_json.JOURNAL).unlink(missing_ok=True)
                    write_page(report, self.path, comparison)
        if self._error:
            raise self._unwritable(self._error)
        return report

    def close(self) -> None:
        """Release the folder for other runs."""
        self._closed = True
        self._held.close()

    def _begin(self) -> None:
        """Replace whatever report the folder holds with the parts so far."""
        self._holds_earlier = False
        self._clear()
        self._write(self._joined(finished=False))

    def _append(self, part: Report) -> None:
        with open(self.path / report_json.JOURNAL, "a", encoding="utf-8") as journal:
            # On a line of its own, even if the last was cut off.
            journal.write("\n" + json.dumps(report_json.to_data(part)))

    def _joined(self, *, finished: bool) -> Report:
        report = self._parts.joined()
        return replace(report, seed=self._seed, finished=finished and report.finished)

    def _store(self, part: Report, files: Files) -> None:
        """Write the trials' files. If a trial ran twice, write the one that `join` keeps."""
        superseded = set()
        for pair in (pair for run in part.runs for pair in pairs(run)):
            name = pair[0].file or ""
            self._written[name] = worse(self._written.get(name), pair)
            if self._written[name] is not pair:
                superseded.add(name)
        for row in part.rows():
            if row.file and row.file in files and row.file not in superseded:
                write_atomically(self.path / row.file, files[row.file])

    def _write(self, report: Report, comparison: Comparison | None = None) -> None:
        write_atomically(self.path / report_json.NAME, report_json.to_pieces(report))
        write_atomically(self.path / SUMMARY, summary(report, comparison))

    def _write_selection(self, selected: SuiteSelection, comparison: Comparison | None) -> None:
        selected = replace(selected, baseline_failures=comparison.failures if comparison else ())
        if not selected.is_whole or selected.baseline_failures:
            write_atomically(self.path / selection.NAME, selection.to_text(selected))

    def _check_no_foreign_files(self) -> None:
        ours = {
            name: re.search(mark, read_text(str(self.path / name))) is not None
            for name, mark in _MARKS.items()
            if (self.path / name).exists()
        }
        if (self.path / PAGE).exists():
            ours[PAGE] = bool(ours)
        if foreign := [name for name in ours if not ours[name]]:
            raise ValueError(
                f"{self.path / foreign[0]} is not from an earlier report, and this one would "
                "replace it. Move it, or give the report a folder of its own."
            )

    def _clear(self) -> None:
        # The page goes first, as only the files beside it show that it is ours.
        own = (PAGE, report_json.JOURNAL, *_MARKS)
        for name in own:
            (self.path / name).unlink(missing_ok=True)
        for file in (*self.path.glob(".*.draft"), *self.path.glob("trials/*")):
            name = draft[1] if (draft := _DRAFT.fullmatch(file.name)) else file.name
            if name in own if file.parent == self.path else report_json.is_file(f"trials/{name}"):
                file.unlink()

    @contextmanager
    def _deferring_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._error = self._error or error

    def _unwritable(self, error: OSError) -> ValueError:
        return ValueError(
            f"The report cannot be written in {self.path}: {error.strerror or error}. "
            "Give a folder that can be written to."
        )


def _has_results(part: Report) -> bool:
    """Whether a part has a trial or a study. A run that was only announced has neither."""
    return any((*(run.trials for run in part.runs), part.explored, part.fuzzed, part.rescued))


def check_outside(source: str | os.PathLike[str], folder: Path) -> None:
    """Refuse an input file that belongs to the report which is about to be replaced."""
    own = folder.resolve()
    path = Path(source).resolve()
    if path in (own, own / report_json.NAME) or path.parent == own / "trials":
        raise ValueError(
            f"{source} belongs to the report in {folder}, which the new one would replace. "
            "Write the new one in another folder."
        )
