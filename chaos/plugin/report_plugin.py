"""Collects the parts of the report on the controller, which is the only process to write it."""

import json
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pytest

from chaos.plugin import baseline_tests
from chaos.plugin.baseline_check import BaselineCheck
from chaos.plugin.junit_properties import JunitProperties
from chaos.plugin.node_ids import ungrouped
from chaos.report import report_json
from chaos.report.baseline import DEFAULT_PATH, Candidate
from chaos.report.folder import ReportFolder, check_outside
from chaos.report.join import ReportAccumulator, join
from chaos.report.overview import overview
from chaos.report.report_records import Report
from chaos.report.selection import SuiteSelection
from chaos.report.serialization import from_json
from chaos.report.spend_records import SpendRecord, SpendTotals
from chaos.report.trial_recorder import Files
from chaos.scoring.compared_metrics import parse_tolerances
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
        self._baseline: BaselineCheck | None = None
        self._for_junit = JunitProperties(session.config)
        self._folder: ReportFolder | None = None
        self._notes: list[str] = []

    def open(self) -> None:
        """Open the baseline and the report folder before any test, so bad paths fail early."""
        session = self._session
        if any(session.config.getoption(name, False) for name in _RUNS_NOTHING):
            return
        baseline, folder = session.path("baseline"), session.path("report")
        options = {**session.ini, **session.given}
        if session.config.getoption("chaos_accept"):
            baseline = baseline or session.config.invocation_params.dir / DEFAULT_PATH
            for name in {"shard", "trial"} & options.keys():
                raise pytest.UsageError(
                    f"--chaos-accept needs a whole run, so it cannot go with --chaos-{name}."
                )
        with _as_usage_error("tolerance"):
            texts = (each.get("tolerance", "") for each in (session.ini, session.given))
            tolerances = parse_tolerances(*texts)
        with _as_usage_error("baseline"):
            if baseline:
                self._baseline = BaselineCheck(session, baseline, tolerances)
                if (old := self._baseline.old) and old.seed is not None:
                    session.seed = old.seed
            if baseline and folder:
                check_outside(baseline, folder)
        with _as_usage_error("report"):
            if folder:
                # `merge` would take a shard's earlier report for today's.
                self._folder = ReportFolder(folder, self._seed(), afresh="shard" in options)
        if self._folder:
            session.config.add_cleanup(self._folder.close)

    def add(self, part: Report, files: Files) -> None:
        if spent := self.spending.take_changed():
            part = replace(part, spending=spent)
        self._parts.add(part)
        if part.runs and self._session.config.getoption("xmlpath", None):
            self._for_junit.add(part)
        if self._folder:
            self._folder.add(part, files)

    def receive(self, text: str) -> None:
        """Add a report part that a worker sent with `session_services.send`."""
        data = json.loads(text)
        self.add(report_json.from_data(data), data["files"])

    def receive_charge(self, data: Any) -> None:
        self.spending.add(from_json(data, SpendRecord, "charge"))

    def report(self) -> Report:
        so_far = self._parts.joined()
        return replace(join([so_far, self._ending()]), seed=so_far.seed)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._running.add(nodeid)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and not report.nodeid.startswith(baseline_tests.PREFIX):
            self._failed.add(report.nodeid)
        if report.when == "teardown":  # A test whose worker died never gets this far.
            self._running.discard(report.nodeid)
            report.user_properties += self._for_junit.take(self._name(report.nodeid))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._failed.add(report.nodeid)

    # Innermost, so that the baseline's verdicts come before the terminal ends its line.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, Any, Any]:
        done = yield
        self._finished = not (session.shouldfail or session.shouldstop)
        if self._baseline:
            report = replace(self.report(), seed=self._seed())
            new = Candidate(report, self._selection(), session.config.rootpath)
            self._baseline.conclude(new, session)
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
            comparison = self._baseline.comparison if self._baseline else None
            self._folder.finish(self._ending(), comparison, self._selection())
            self._notes.append(self._folder.note)
        except ValueError as error:
            self._notes.append(str(error))
            session.exitstatus = exitstatus or pytest.ExitCode.INTERNAL_ERROR
        except KeyboardInterrupt:  # From here, pytest would answer it with a traceback.
            self._notes.append(self._folder.note)
            session.exitstatus = pytest.ExitCode.INTERRUPTED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        lines = overview(self.report(), None if terminalreporter.verbosity > 0 else _MAX_ROWS)
        if self._baseline:
            lines += [*[""] * bool(lines), *self._baseline.lines]
        if self._parts or lines or self._notes:
            terminalreporter.section("chaos")
            for line in (*lines, *self._notes):
                terminalreporter.line(line)

    def _seed(self) -> int:
        """Return the seed of the whole pytest run, whatever some tests' markers say."""
        session = self._session
        return int({"seed": session.seed, **session.ini, **session.given}["seed"])

    def _selection(self) -> SuiteSelection:
        plugin: Any = self._session.config.pluginmanager.get_plugin("chaos-selection")
        selection: SuiteSelection = plugin.selection()
        return selection

    def _name(self, test: str) -> str:
        grouped = self._session.config.getoption("dist", None) == "loadgroup"
        return ungrouped(test) if grouped else test

    def _ending(self) -> Report:
        ledger = self._session.config.pluginmanager.get_plugin("chaos-ledger")
        return Report(
            spending=self.spending.all(),
            caps_reached=ledger.caps_reached() if ledger else (),
            finished=self._finished,
            unfinished=tuple(map(self._name, self._running)),
            failed=tuple(map(self._name, self._failed)),
        )


@contextmanager
def _as_usage_error(option: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        raise pytest.UsageError(f"--chaos-{option}: {error}") from None
