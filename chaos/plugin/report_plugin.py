"""Collects the parts of the report on the controller, which is the only process to write it."""

import json
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pytest

from chaos.plugin import baseline_tests
from chaos.plugin.node_ids import ungrouped
from chaos.report import report_json
from chaos.report.baseline import against, read_baseline
from chaos.report.folder import ReportFolder, check_outside
from chaos.report.join import ReportAccumulator, join
from chaos.report.overview import overview
from chaos.report.report_records import Report
from chaos.report.serialization import from_json
from chaos.report.spend_records import SpendRecord, SpendTotals
from chaos.report.text_layout import printable
from chaos.report.trial_recorder import Files
from chaos.scoring.baseline_comparison import Comparison
from pytest_chaos import Session

_ENDED = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)
_RUNS_NOTHING = (
    "collectonly",
    "setuponly",
    "setupplan",
    "showfixtures",
    "show_fixtures_per_test",
    "cacheshow",
)
_MAX_ROWS = 40


class ReportPlugin:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._parts = ReportAccumulator()
        self.spending = SpendTotals()
        self._running: set[str] = set()
        self._failed: set[str] = set()
        self._finished = False
        self._baseline: Report | None = None
        self._comparison: Comparison | None = None
        self._folder: ReportFolder | None = None
        self._notes: list[str] = []

    def open(self) -> None:
        """Open the baseline and the report folder before any test, so bad paths fail early."""
        session = self._session
        if any(session.config.getoption(name, False) for name in _RUNS_NOTHING):
            return
        baseline, folder = session.path("baseline"), session.path("report")
        options = {**session.ini, **session.given}
        with _as_usage_error("baseline"):
            if baseline:
                self._baseline = read_baseline(baseline)
                if self._baseline.seed is not None:
                    session.seed = self._baseline.seed
            if baseline and folder:
                check_outside(baseline, folder)
        with _as_usage_error("report"):
            self._folder = (
                ReportFolder(folder, options.get("seed", session.seed)) if folder else None
            )
        if self._folder:
            session.config.add_cleanup(self._folder.close)

    def add(self, part: Report, files: Files) -> None:
        if spent := self.spending.take_changed():
            part = replace(part, spending=spent)
        self._parts.add(part)
        if self._folder:
            self._folder.add(part, files)

    def receive(self, text: str) -> None:
        """Add a report part that a worker sent with `session_setup.send`."""
        data = json.loads(text)
        self.add(report_json.from_data(data), data["files"])

    def receive_charge(self, data: Any) -> None:
        self.spending.add(from_json(data, SpendRecord, "charge"))

    def report(self) -> Report:
        so_far = self._parts.joined()
        return replace(join([so_far, self._ending()]), seed=so_far.seed)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._running.add(nodeid)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and not report.nodeid.startswith(baseline_tests.PREFIX):
            self._failed.add(report.nodeid)
        if report.when == "teardown":  # A test whose worker died never gets this far.
            self._running.discard(report.nodeid)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._failed.add(report.nodeid)

    # Innermost, so that the baseline's verdicts come before the terminal ends its line.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, Any, Any]:
        done = yield
        self._finished = not (session.shouldfail or session.shouldstop)
        if self._baseline and "trial" not in self._session.given:
            self._comparison = against(self._baseline, self.report())
            baseline_tests.announce(self._comparison, session)
        return done

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self._baseline and not self._finished:  # As by pytest.exit(returncode=0).
            session.exitstatus = session.exitstatus or pytest.ExitCode.INTERRUPTED
        if self._folder is None:
            if self._baseline is None:
                # This plugin may have been registered too late to see the test loop end.
                self._finished = exitstatus in _ENDED and not self._running
            return
        try:
            self._folder.finish(self._ending(), self._comparison)
            self._notes.append(self._folder.note)
        except ValueError as error:
            self._notes.append(str(error))
            session.exitstatus = exitstatus or pytest.ExitCode.INTERNAL_ERROR
        except KeyboardInterrupt:  # From here, pytest would answer it with a traceback.
            self._notes.append(self._folder.note)
            session.exitstatus = pytest.ExitCode.INTERRUPTED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        lines = overview(self.report(), None if terminalreporter.verbosity > 0 else _MAX_ROWS)
        if self._comparison:
            lines += [*[""] * bool(lines), *map(printable, self._comparison.lines)]
        elif self._baseline:
            why = "--chaos-trial runs one trial" if self._finished else "the run was cut short"
            lines.append(f"Not compared with the baseline, as {why}.")
        if self._parts or lines or self._baseline or self._notes:
            terminalreporter.section("chaos")
            for line in (*lines, *self._notes):
                terminalreporter.line(line)

    def _ending(self) -> Report:
        def names(tests: set[str]) -> tuple[str, ...]:
            grouped = self._session.config.getoption("dist", None) == "loadgroup"
            return tuple(map(ungrouped, tests) if grouped else tests)

        ledger = self._session.config.pluginmanager.get_plugin("chaos-ledger")
        return Report(
            spending=self.spending.all(),
            caps_reached=ledger.caps_reached() if ledger else (),
            finished=self._finished,
            unfinished=names(self._running),
            failed=names(self._failed),
        )


@contextmanager
def _as_usage_error(option: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise pytest.UsageError(f"--chaos-{option}: {error}") from None
