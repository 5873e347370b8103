"""The spending cap: one ledger for the whole pytest run, and a meter in each process."""

import threading
from collections.abc import Callable, Generator
from typing import Any

import pytest


class CapError(RuntimeError):
    """A model call was refused. This is the test's error, and not the agent's."""


class SpendLedger:
    """Totals the spending of the whole pytest run. Under xdist it lives on the controller."""

    def __init__(self, dollars: float | None = None, tokens: int | None = None) -> None:
        self._max_dollars, self._max_tokens = dollars, tokens
        self._lock = threading.Lock()
        self._dollars = 0.0
        self._tokens = self._calls = self._unpriced = self._refused = 0

    def admit(self, model: str | None, priced: bool) -> str:
        """Return why a model call is refused, or an empty string if it may be made."""
        with self._lock:
            refusal = self._refusal(model, priced)
            self._refused += bool(refusal)
            return refusal

    def charge(self, tokens: int, dollars: float | None) -> None:
        with self._lock:
            self._calls += 1
            self._tokens += tokens
            self._dollars += dollars or 0
            self._unpriced += dollars is None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._refused and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        caps = " and ".join(filter(None, self._caps()))
        refused = f" {self._refused} refused." if self._refused else ""
        terminalreporter.line(f"chaos: spent {self._spent()}, under a cap of {caps}.{refused}")

    def _refusal(self, model: str | None, priced: bool) -> str:
        if self._max_dollars is not None and not priced:
            return (
                "--chaos-max-dollars cannot be enforced, as genai-prices has no price for the "
                f"model {model!r}. Use --chaos-max-tokens instead."
            )
        sums = (self._dollars, self._max_dollars), (self._tokens, self._max_tokens)
        for unit, (spent, most), cap in zip(("dollars", "tokens"), sums, self._caps(), strict=True):
            if most is not None and spent >= most:
                return (
                    f"The spending cap of {cap} is reached, so this test could not finish: the "
                    f"pytest run has spent {self._spent()}. Raise --chaos-max-{unit}, or run "
                    "fewer trials."
                )
        return ""

    def _caps(self) -> tuple[str, str]:
        return (
            "" if self._max_dollars is None else f"${self._max_dollars:g}",
            "" if self._max_tokens is None else f"{self._max_tokens:,} tokens",
        )

    def _spent(self) -> str:
        calls = f"{self._calls:,} model call{'s' * (self._calls != 1)}"
        unpriced = f" ({self._unpriced:,} with no known price)" if self._unpriced else ""
        return f"${self._dollars:.4f} and {self._tokens:,} tokens on {calls}{unpriced}"


class SpendMeter:
    """Checks one process's model calls against the ledger. `ask` calls a ledger method by name."""

    def __init__(self, ask: Callable[..., Any]) -> None:
        self._ask = ask
        self._refusal = ""

    def admit(self, model: str | None, *, priced: bool) -> None:
        __tracebackhide__ = True
        if refusal := self._ask("admit", model, priced):
            self.refuse(refusal)

    def refuse(self, refusal: str) -> None:
        __tracebackhide__ = True
        self._refusal = refusal
        raise CapError(refusal)

    def charge(self, tokens: int, dollars: float | None) -> None:
        self._ask("charge", tokens, dollars)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, Any]:
        """Fail a test that was refused a call, even if it caught the error or is an xfail."""
        report = yield
        refusal, self._refusal = self._refusal, ""
        if call.excinfo and call.excinfo.errisinstance(CapError):
            refusal = str(call.excinfo.value)
        elif report.failed:
            return report
        if refusal:
            report.outcome, report.longrepr = "failed", refusal
            vars(report).pop("wasxfail", None)
        return report
