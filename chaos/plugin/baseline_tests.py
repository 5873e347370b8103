"""Reports a baseline comparison as extra tests, so that the exit status and JUnit reflect it."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import pytest

from chaos.report.comparison_text import change_lines, comparison_lines
from chaos.report.text_layout import clip, printable
from chaos.scoring.baseline_comparison import Comparison, ComparisonVerdict, ScenarioChange

PREFIX = "chaos::baseline"
_NOT_COMPARED = (ComparisonVerdict.NEW, ComparisonVerdict.INCONCLUSIVE)


def announce(comparison: Comparison, session: pytest.Session) -> None:
    """Report one test for the comparison, one for each failure, and a skip for the uncompared."""
    if comparison.failed or comparison.pooled:
        outcome: Any = "failed" if comparison.failed else "passed"
        _test(session, "", outcome, comparison_lines(comparison, brief=True), comparison.pooled)
    for change in comparison.failures:
        _test(session, f"[{clip(change.name, 300)}]", "failed", change_lines(change), change)
    rest = [c for c in comparison.changes if c.verdict in _NOT_COMPARED and not c.failed]
    if rest:
        _test(session, "[not compared]", "skipped", [change_lines(each)[0] for each in rest])


def refuse(lines: Sequence[str], session: pytest.Session) -> None:
    """Report that the run could not be made the baseline."""
    _test(session, "", "failed", lines)


def _test(
    session: pytest.Session,
    which: str,
    outcome: Literal["passed", "failed", "skipped"],
    lines: Sequence[str],
    change: ScenarioChange | None = None,
) -> None:
    test, hook = PREFIX + which, session.config.hook
    location = ("chaos", 0, f"baseline{which}")
    text = "\n".join(map(printable, lines))
    longrepr: Any = {"failed": text, "skipped": ("chaos", 0, text)}.get(outcome)
    properties = [*_properties(change)] if change else []
    session.testscollected += 1
    hook.pytest_runtest_logstart(nodeid=test, location=location)
    for report in (
        pytest.TestReport(test, location, {}, "passed", None, "setup"),
        pytest.TestReport(test, location, {}, outcome, longrepr, "call"),
        pytest.TestReport(test, location, {}, "passed", None, "teardown"),
    ):
        report.user_properties = [*properties]
        hook.pytest_runtest_logreport(report=report)
    hook.pytest_runtest_logfinish(nodeid=test, location=location)


def _properties(change: ScenarioChange) -> Iterator[tuple[str, object]]:
    for metric in change.metrics:
        name = f"chaos.{metric.name}" + f".{metric.unit}" * bool(metric.unit)
        yield f"{name}.baseline", metric.old
        yield f"{name}.now", metric.new
