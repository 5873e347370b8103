"""`--chaos-estimate`: skips each test in place of a verdict, and prints the projected cost."""

import ast
import threading
import traceback
from collections.abc import Generator
from dataclasses import asdict, replace
from typing import Any

import pytest

from chaos.engine.estimating import is_from_a_clean_trial, stopped_early
from chaos.plugin.node_ids import id_of
from chaos.report.estimate import Estimate, ProjectedCost, estimate_lines
from chaos.report.serialization import from_json
from chaos.report.text_layout import printable
from pytest_chaos import Session

_REASON = "--chaos-estimate gives no verdict"
_FAILED = "It failed, so it is not counted in full."
_MAX_ROWS = 20


class EstimatePlugin:
    """A test's estimate travels on its reports, which xdist carries to the controller."""

    def __init__(self, session: Session) -> None:
        self.clean_trials: dict[Any, Any] = {}
        self._session = session
        self._lock = threading.Lock()
        self._unreported = Estimate()
        self._has_placeholder = False
        self._estimated_fixtures: set[str] = set()
        self._tests: dict[str, Estimate] = {}

    def add(self, run: Estimate, workers: int) -> None:
        with self._lock:
            self._unreported += replace(run, workers=workers)
            self._has_placeholder = True
            if self._session.fixture:
                self._estimated_fixtures.add(self._session.request.fixturename)

    # Outside pytest's own wrapper, which would fail a strict xfail that passed.
    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, Any]:
        report = yield
        with self._lock:
            found, self._unreported = self._unreported, Estimate()
        error = call.excinfo.value if call.excinfo and not _is_a_skip(report) else None
        fixtures = getattr(item, "fixturenames", ())
        has_placeholder = self._has_placeholder or self._estimated_fixtures.intersection(fixtures)
        is_real = error is not None and (is_from_a_clean_trial(error) or not has_placeholder)
        if is_real:
            found += Estimate(notes=(_FAILED,))
        elif error is not None and not _ends_the_test(line := _line_of(error, item), item):
            found += Estimate(notes=(stopped_early(f" at line {line}" * bool(line)),))
        if not (is_real or _is_a_skip(report)) and (error is not None or call.when == "call"):
            report.outcome = "skipped"
            report.longrepr = (str(item.path), (item.location[1] or 0) + 1, _REASON)
            vars(report).pop("wasxfail", None)
        own = ProjectedCost(seconds=max(call.duration - found.took, 0))
        report.chaos_estimate = asdict(Estimate(name=id_of(item), expected=own, most=own) + found)
        if call.when == "teardown":
            self._has_placeholder = False
            self.clean_trials.clear()
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if data := getattr(report, "chaos_estimate", None):
            part = from_json(data, Estimate, "estimate")
        else:
            part = Estimate(name=report.nodeid, notes=(_FAILED,))
        if data or report.failed:
            self._tests[part.name] = self._tests.get(part.name, Estimate(name=part.name)) + part

    def pytest_terminal_summary(self, terminalreporter: Any, exitstatus: int) -> None:
        if not self._tests:
            return
        workers = len(self._session.config.getoption("tx", None) or [None])
        rows = None if terminalreporter.verbosity > 0 else _MAX_ROWS
        lines = estimate_lines([*self._tests.values()], workers, rows)
        run = self._session.item and self._session.item.session
        if exitstatus == pytest.ExitCode.INTERRUPTED or (run and run.shouldfail):
            lines.append("The estimate was cut short, so the remaining tests are not counted.")
        terminalreporter.section("chaos estimate")
        for line in lines:
            terminalreporter.line(printable(line))


def _is_a_skip(report: pytest.TestReport) -> bool:
    return report.skipped and not hasattr(report, "wasxfail")


def _line_of(error: BaseException, item: pytest.Item) -> int:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno or 0 for frame in frames if frame.filename == str(item.path)]
    return lines[-1] if lines else 0


def _ends_the_test(line: int, item: pytest.Item) -> bool:
    """Whether the line is in a simple assert that is a function's last statement."""
    if not line or getattr(getattr(item, "obj", None), "is_hypothesis_test", False):
        return False
    name = getattr(item, "originalname", None)
    last = (
        node.body[-1]
        for node in ast.walk(ast.parse(item.path.read_bytes()))
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == name
    )
    return any(
        isinstance(node, ast.Assert)
        and node.lineno <= line <= (node.end_lineno or node.lineno)
        and not any(isinstance(part, ast.BoolOp | ast.comprehension) for part in ast.walk(node))
        for node in last
    )
