"""Reports a baseline comparison as extra tests, so that the exit status and JUnit reflect it."""

from collections.abc import Sequence
from typing import Any, Literal

import pytest

from chaos.report.text_layout import clip, printable
from chaos.scoring.baseline_comparison import Comparison, ComparisonVerdict

PREFIX = "chaos::baseline"
_NOT_COMPARED = (ComparisonVerdict.NEW, ComparisonVerdict.MISSING, ComparisonVerdict.INCONCLUSIVE)


def announce(comparison: Comparison, session: pytest.Session) -> None:
    """Report one test for the comparison, one for each failure, and a skip for the uncompared."""
    _test(session, "", "failed" if comparison.failed else "passed", comparison.lines)
    for change in comparison.changes:
        if change.failed:
            _test(session, f"[{clip(change.name, 300)}]", "failed", [change.line])
    rest = [c.line for c in comparison.changes if c.verdict in _NOT_COMPARED and not c.failed]
    if rest:
        _test(session, "[not compared]", "skipped", rest)


def _test(
    session: pytest.Session,
    which: str,
    outcome: Literal["passed", "failed", "skipped"],
    lines: Sequence[str],
) -> None:
    test, hook = PREFIX + which, session.config.hook
    location = ("chaos", 0, f"baseline{which}")
    text = "\n".join(map(printable, lines))
    longrepr: Any = {"failed": text, "skipped": ("chaos", 0, text)}.get(outcome)
    session.testscollected += 1
    hook.pytest_runtest_logstart(nodeid=test, location=location)
    for report in (
        pytest.TestReport(test, location, {}, "passed", None, "setup"),
        pytest.TestReport(test, location, {}, outcome, longrepr, "call"),
        pytest.TestReport(test, location, {}, "passed", None, "teardown"),
    ):
        hook.pytest_runtest_logreport(report=report)
    hook.pytest_runtest_logfinish(nodeid=test, location=location)
