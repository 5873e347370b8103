"""The controller's side: it gathers the parts of the report, and alone writes files."""

import json
from dataclasses import replace
from typing import Any

import pytest

from chaos.report import document
from chaos.report.folder import Folder
from chaos.report.joining import join
from chaos.report.model import Report
from chaos.report.recorder import Files
from chaos.report.table import run_table, scoreboards
from pytest_chaos import Session

_MOST_ROWS = 40


class Gatherer:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._parts: list[Report] = []
        folder = session.path("report")
        self._folder = Folder(folder) if folder else None

    def add(self, part: Report, files: Files) -> None:
        self._parts.append(part)
        if self._folder:
            self._folder.add(part, files)

    def receive(self, text: str) -> None:
        """What `Collector.attach` put on a worker's test report."""
        data = json.loads(text)
        self.add(document.from_data(data), data["files"])

    def report(self) -> Report:
        return join(self._parts)

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        if self._folder:
            finished = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
            self._folder.finish(replace(self.report(), finished=finished))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        report = self.report()
        if not report.runs:
            return
        terminalreporter.section("chaos")
        rows = [(run.test, run.summary) for run in report.runs]
        table = run_table(rows, most=None if terminalreporter.verbosity > 0 else _MOST_ROWS)
        table[-1] += "" if report.seed is None else f"; --chaos-seed={report.seed}"
        for line in (*table, *scoreboards([summary for _, summary in rows])):
            terminalreporter.line(line)
