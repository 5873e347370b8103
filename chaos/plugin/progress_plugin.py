"""Shows the progress of a pytest run. Under xdist, workers count and the controller shows."""

import os
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from typing import Any

import pytest

from chaos.engine.debuggers import is_at_breakpoint
from chaos.plugin.chaos_tests import uses_chaos
from chaos.report.progress_counts import ProgressCounts, TrialCounter
from chaos.report.progress_display import ProgressDisplay, TestsAhead
from chaos.report.spend_records import SpendTotals
from pytest_chaos import Session


class ProgressSender:
    """Counts this process's trials. `send` takes JSON data for `ProgressPlugin.receive`."""

    def __init__(self, session: Session, send: Callable[[dict[str, Any]], None]) -> None:
        self.counter = TrialCounter(self._publish)
        self._session, self._send = session, send
        self._has_sent_tests = False

    def _publish(self, counts: ProgressCounts) -> None:
        message: dict[str, Any] = {"counts": asdict(counts) | {"outcomes": dict(counts.outcomes)}}
        if (item := self._session.item) and not self._has_sent_tests:
            self._has_sent_tests = True
            # The other tests should not add to the time that is left.
            message["tests"] = {each.nodeid: uses_chaos(each) for each in item.session.items}
        self._send(message | {"at_breakpoint": is_at_breakpoint()})

    def pytest_runtest_logfinish(self) -> None:
        # This also puts off the next tick, so a series of quick tests shows nothing.
        self.counter.flush()


class ProgressPlugin:
    def __init__(self, session: Session, mode: str, spent: SpendTotals) -> None:
        self._session = session
        self._counts: dict[str, ProgressCounts] = {}
        self._tests: Mapping[str, bool] = {}
        self._interrupted_line = ""
        capture = session.config.pluginmanager.getplugin("capturemanager")
        # Trials run while output is captured, so this copy of the real stream is kept.
        with capture.global_and_fixture_disabled() if capture else nullcontext():
            self._stderr = os.dup(2)
            self._shares_stdout = os.path.sameopenfile(1, 2)
        self._display = ProgressDisplay(self._stderr, mode, spent)
        self._display.before_line = self._end_pytests_line

    def receive(self, worker: str, message: dict[str, Any]) -> None:
        with self._display.lock:
            self._counts[worker] = ProgressCounts(**message["counts"])
            self._tests = message.get("tests", self._tests)
            if message["at_breakpoint"]:
                self._display.clear()
            else:
                total = sum(self._counts.values(), ProgressCounts())
                self._display.update(total, lambda: self._ahead(total.running))

    def _ahead(self, running: int) -> TestsAhead:
        left = [uses for test, uses in self._tests.items() if test not in self._session.ended]
        to_come = max(sum(left) - running, 0)
        begun = sum(self._tests.values()) - to_come
        return TestsAhead(max(len(left) - running, 0), to_come / max(begun, 1))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        with self._display.lock:
            if error and (last := self._counts.get(node.gateway.id)):
                ended = ProgressCounts(outcomes=last.outcomes, planned=last.done)
                self._counts[node.gateway.id] = ended

    def _end_pytests_line(self) -> str:
        if self._interrupted_line or not (self._shares_stdout and self._writer):
            return ""
        self._interrupted_line = getattr(self._writer, "_current_line", "")
        return "\n" * bool(self._interrupted_line)

    @property
    def _writer(self) -> Any:
        config = self._session.config
        has_terminal = config.pluginmanager.has_plugin("terminalreporter")
        return config.get_terminal_writer() if has_terminal else None

    @contextmanager
    def _pytest_writing(self) -> Iterator[None]:
        """Repeat the line that progress cut off, so that a test's name and result stay together."""
        with self._display.lock:
            if line := self._interrupted_line:
                self._interrupted_line = ""
                self._display.write(line)
            yield

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logstart(self, nodeid: str) -> Generator[None, Any, Any]:
        if not (self._session.workers or self._tests.get(nodeid)):
            self._display.clear()  # Nothing would keep it up to date.
        with self._pytest_writing():
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, Any, Any]:
        if report.passed and report.when == "setup":  # pytest prints nothing for it.
            return (yield)
        with self._pytest_writing():
            return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_enter_pdb(self) -> None:
        self._display.clear()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        with self._pytest_writing():
            self._display.close()

    def pytest_unconfigure(self) -> None:
        self._display.close()
        os.close(self._stderr)
