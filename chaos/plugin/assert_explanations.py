"""Keeps a test's runs until the test is reported, to explain a failed assert."""

import re
import textwrap
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Generator
from typing import Any

import pytest

from chaos.report.failure_messages import Again, explain_metric, explain_result
from chaos.report.trial_recorder import Sink
from chaos.scoring.metric import Inconclusive, Metric, ProviderFailed
from chaos.scoring.result import Result

# pytest's line for the call of `run`, and those beneath it for the call's arguments.
_CALL_OF_RUN = re.compile(
    r"\n \+( +)(?:where|and) +<Result: .* = (?:<function run at \w+>|run)\(.*(?:\n \+\1 .*)*"
)


class TestRunCollector:
    def __init__(self, sink: Sink) -> None:
        self.sink = sink
        self.numbers: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._again: weakref.WeakKeyDictionary[Result, Again] = weakref.WeakKeyDictionary()
        self._recordings: Counter[str] = Counter()
        self._is_used: dict[str, Callable[[], bool]] = {}
        self._last: Result | None = None
        self._metrics: dict[str, tuple[Metric, Result]] = {}

    def add(self, result: Result, again: Again) -> None:
        self._again[result] = self._again[result.twins] = again
        if not result or self._last is None or self._last:  # Prefer to keep a failed run.
            self._last = result
        self._metrics.clear()  # Under Hypothesis, earlier examples have failed before this one.

    def next_recording(self, test: str) -> int:
        if self._is_used.pop(test, lambda: True)():
            self._recordings[test] += 1
        return self._recordings[test]

    def keep_recording_if(self, test: str, is_used: Callable[[], bool]) -> None:
        """Give the latest number to the test's next run too, unless it is used by then."""
        self._is_used[test] = is_used

    @pytest.hookimpl(tryfirst=True)
    def pytest_assertrepr_compare(self, left: object, right: object) -> None:
        """Remember the metrics that a failed assert compared."""
        for side in (left, right):
            if isinstance(side, Metric):
                result = getattr(side, "_result", None)  # A copied metric has none.
                if isinstance(result, Result) and result in self._again:
                    self._metrics[f"{id(result)} {side._name}"] = side, result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        if call.excinfo:
            self._explain(call.excinfo.value)
        report = yield
        self._reported(report)
        return report

    def _explain(self, error: BaseException) -> None:
        """Add a note to the error, as pytest would cut a long explanation of the assert short."""
        if not isinstance(error, AssertionError) or isinstance(error, ProviderFailed):
            return
        notes = [explain_metric(m, self._again[run]) for m, run in self._metrics.values()]
        if not notes and self._last is not None and "\nAgain: " not in str(error):
            asked = error.result if isinstance(error, Inconclusive) else None
            result = (
                asked if asked is not None and asked.trials and asked in self._again else self._last
            )
            notes = [explain_result(result, self._again[result])]
        if notes and len(error.args) == 1 and isinstance(error.args[0], str):
            error.args = (_CALL_OF_RUN.sub("", error.args[0]),)
        for note in notes:
            error.add_note(textwrap.indent(note, "  "))

    def _reported(self, report: Any) -> None:
        if report.when == "teardown":
            self.numbers.clear()
        self._metrics.clear()
        if report.when != "setup":
            self._last = None
            self._recordings.clear()
            self._is_used.clear()
