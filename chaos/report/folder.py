"""A report's folder, which holds a report that can be read whenever its writer dies."""

import json
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from chaos.core.documents import read_text
from chaos.core.saving import check_writable, interrupt_held, write_atomically
from chaos.report import document
from chaos.report.joining import Pair, Pile, pairs, worse
from chaos.report.markdown import MARK, summary
from chaos.report.model import Report
from chaos.report.recorder import Files
from chaos.scoring.comparison import Comparison

SUMMARY, PAGE = "summary.md", "index.html"
_DRAFT = re.compile(r"\.(.+)\.\d+\.draft")
_ALWAYS_REWRITTEN = 20
_REST = 20  # Times as long as the last rewrite took. Meanwhile the journal alone is up to date.


class Folder:
    def __init__(self, path: Path, seed: int | None) -> None:
        """Removes an earlier report. Raises ValueError if none can be written here."""
        self.path = path
        self._seed = seed
        self._lock = threading.Lock()
        self._parts = Pile()
        self._written: dict[str, Pair] = {}
        self._due = 0.0
        self._error: OSError | None = None
        try:
            self._check_own()
            # First, so that the earlier report stays if this one cannot take its place.
            check_writable(path / document.NAME)
            check_writable(path / "trials" / f"trial-{'0' * 16}-0.json")
            self._clear()
            self._write(Report(seed=seed, finished=False))
        except OSError as error:
            raise self._unwritable(error) from None

    def add(self, part: Report, files: Files) -> None:
        """A full disk is reported by `finish`, as the trials under way are worth more."""
        with self._lock, self._noting_errors():
            self._parts.add(part)
            with self._noting_errors():  # Its row may still fit.
                self._store(part, files)
            with open(self.path / document.JOURNAL, "a", encoding="utf-8") as journal:
                # On a line of its own, even if the last was cut off.
                journal.write("\n" + json.dumps(document.to_data(part)))
            began = time.perf_counter()
            if len(self._written) <= _ALWAYS_REWRITTEN or began >= self._due:
                self._write(self._joined(finished=False))
                self._due = began + _REST * (time.perf_counter() - began)

    @interrupt_held()
    def finish(self, ending: Report, comparison: Comparison | None = None) -> Report:
        """`ending` is the last part, and says whether the work was finished."""
        from chaos.report.page import write_page

        with self._lock:
            self._parts.add(ending)
            report = self._joined(finished=self._error is None)
            with self._noting_errors():
                self._write(report, comparison)
                (self.path / document.JOURNAL).unlink(missing_ok=True)
                write_page(report, self.path, comparison)
        if self._error:
            raise self._unwritable(self._error)
        return report

    def _joined(self, *, finished: bool) -> Report:
        report = self._parts.joined()
        return replace(report, seed=self._seed, finished=finished and report.finished)

    def _store(self, part: Report, files: Files) -> None:
        """Of two plays of a trial, the file is that of the one whose row `join` keeps."""
        beaten = set()
        for pair in (pair for run in part.runs for pair in pairs(run)):
            name = pair[0].file or ""
            self._written[name] = worse(self._written.get(name), pair)
            if self._written[name] is not pair:
                beaten.add(name)
        for row in part.rows():
            if row.file and row.file in files and row.file not in beaten:
                write_atomically(self.path / row.file, files[row.file])

    def _write(self, report: Report, comparison: Comparison | None = None) -> None:
        write_atomically(self.path / document.NAME, document.to_pieces(report))
        write_atomically(self.path / SUMMARY, summary(report, comparison))

    def _check_own(self) -> None:
        ours = {
            name: re.search(mark, read_text(str(self.path / name))) is not None
            for name, mark in ((document.NAME, r'"kind":\s*"report"'), (SUMMARY, MARK))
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
        # The page goes first, as it is known for ours only by the files beside it.
        own = (PAGE, document.JOURNAL, document.NAME, SUMMARY)
        for name in own:
            (self.path / name).unlink(missing_ok=True)
        for file in (*self.path.glob(".*.draft"), *self.path.glob("trials/*")):
            name = draft[1] if (draft := _DRAFT.fullmatch(file.name)) else file.name
            if name in own if file.parent == self.path else document.is_file(f"trials/{name}"):
                file.unlink()

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._error = self._error or error

    def _unwritable(self, error: OSError) -> ValueError:
        return ValueError(
            f"The report cannot be written in {self.path}: {error.strerror or error}. "
            "Give a folder that can be written to."
        )


def check_outside(source: str | os.PathLike[str], folder: Path) -> None:
    """An input must not be a part of the report that is about to be replaced."""
    own = folder.resolve()
    path = Path(source).resolve()
    if path in (own, own / document.NAME) or path.parent == own / "trials":
        raise ValueError(
            f"{source} belongs to the report in {folder}, which the new one would replace. "
            "Write the new one in another folder."
        )
