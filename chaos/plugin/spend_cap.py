"""The spending cap: one ledger for the whole pytest run, and a meter in each process."""

import itertools
import math
import threading
from collections.abc import Callable, Generator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NoReturn

import pytest

from chaos.core.clock import real_monotonic
from chaos.llm.spend_cap import Quote
from chaos.report.spend_records import SpendRecord
from chaos.report.spend_text import in_dollars

_WAIT_SECONDS = 0.05
_LEASE_SECONDS = 120.0  # A worker that has died never ends its reservations.


class CapError(RuntimeError):
    """A model call was refused. This is the test's error, and not the agent's."""


@dataclass(frozen=True)
class _Reservation:
    dollars: float
    tokens: int
    expires: float


class SpendLedger:
    """Totals the spending of the whole pytest run. Under xdist it lives on the controller.

    A call is admitted while what was spent, and what the calls in flight are expected to cost,
    is below the cap. Its arguments and results are JSON data.
    """

    def __init__(self, dollars: float | None = None, tokens: int | None = None) -> None:
        self._max_dollars, self._max_tokens = dollars, tokens
        self._changed = threading.Condition()
        self._spent = SpendRecord()
        self._refused = 0
        self._numbers = itertools.count(1)
        self._reserved: dict[int, _Reservation] = {}
        self._dearest: dict[str, tuple[int, float]] = {}
        self._uncountable: dict[str, str] = {}
        self._reached: set[str] = set()

    def reserve(self, quote: Sequence[Any], held: Sequence[int]) -> int | str | None:
        """Return a reservation's number, or why the call is refused, or None to be asked again."""
        quote = Quote(*quote)
        with self._changed:
            if refusal := self._uncountable.get(quote.model) or self._refusal(held):
                self._refused += 1
                return refusal
            now = real_monotonic()
            self._reserved = {n: each for n, each in self._reserved.items() if each.expires > now}
            if self._full([*self._reserved]):
                self._changed.wait(_WAIT_SECONDS)
                return None
            number = next(self._numbers)
            self._reserved[number] = _Reservation(*self._expected(quote), now + _LEASE_SECONDS)
            return number

    def charge(self, model: str, cost: dict[str, Any], reservation: int | None) -> str:
        """Count a call. Return why the cap cannot hold for its model, or an empty string."""
        charged = SpendRecord(**cost)
        with self._changed:
            self._spent += charged
            self._reached.update(self._full(()).values())
            if not (charged.estimated or charged.unmeasured):
                tokens, dollars = self._dearest.get(model, (0, 0.0))
                self._dearest[model] = max(tokens, charged.tokens), max(dollars, charged.dollars)
            if refusal := self._why_uncountable(model, charged):
                self._uncountable[model] = refusal
                self._refused += 1
            if reservation is not None:
                self.release(reservation)
            return refusal

    def release(self, reservation: int) -> None:
        with self._changed:
            self._reserved.pop(reservation, None)
            self._changed.notify_all()

    def caps_reached(self) -> tuple[str, ...]:
        return tuple(sorted(self._reached))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._refused and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        caps = " and ".join(self._caps().values())
        refused = f" {self._refused} refused." if self._refused else ""
        spent = f"spent {self._in_words()}" if self._spent.calls else "saw no paid model call"
        terminalreporter.line(f"chaos: {spent}, under a cap of {caps}.{refused}")

    def _expected(self, quote: Quote) -> tuple[float, int]:
        """Expect the dearest call to the model so far, or more if this request is longer."""
        if quote.model not in self._dearest:
            return math.inf if quote.dollars is None else quote.dollars, quote.tokens
        tokens, dollars = self._dearest[quote.model]
        return dollars * max(1, quote.sent / (tokens or 1)), max(tokens, quote.sent)

    def _full(self, reservations: Sequence[int]) -> dict[str, str]:
        """Return the caps that leave no room beside these reservations, by unit."""
        parts = [self._spent, *filter(None, map(self._reserved.get, reservations))]
        most = {"dollars": self._max_dollars or 0, "tokens": self._max_tokens or 0}
        return {
            unit: cap
            for unit, cap in self._caps().items()
            if sum(getattr(part, unit) for part in parts) >= most[unit]
        }

    def _refusal(self, held: Sequence[int]) -> str:
        for unit, cap in self._full(held).items():
            self._reached.add(cap)
            under_way = ", and background responses are under way" * (unit not in self._full(()))
            return (
                f"The spending cap of {cap} is reached, so this test could not finish: the "
                f"pytest run has spent {self._in_words()}{under_way}. Raise --chaos-max-{unit}, "
                "or run fewer trials."
            )
        return ""

    def _why_uncountable(self, model: str, charged: SpendRecord) -> str:
        if charged.unmeasured:
            return (
                f"The spending cap cannot be enforced, as no usage could be read in the reply to "
                f"{model}. Use an API that reports its usage, or run this test with no cap."
            )
        if charged.unpriced > 0 and self._max_dollars is not None:
            return (
                "--chaos-max-dollars cannot be enforced, as genai-prices has no price for the "
                f"model {model!r}. Use --chaos-max-tokens instead."
            )
        return ""

    def _caps(self) -> dict[str, str]:
        caps = {} if self._max_dollars is None else {"dollars": f"${self._max_dollars:g}"}
        tokens = {} if self._max_tokens is None else {"tokens": f"{self._max_tokens:,} tokens"}
        return caps | tokens

    def _in_words(self) -> str:
        spent = self._spent
        amounts = [in_dollars(spent.dollars)] * bool(spent.dollars)
        amounts += [f"{spent.tokens:,} tokens"] * bool(spent.tokens)
        amount = " and ".join(amounts) or ("an unknown amount" if spent.calls else "nothing")
        gaps = {
            "with no known price": spent.unpriced,
            "estimated": spent.estimated,
            "not measured": spent.unmeasured,
        }
        aside = ", ".join(f"{calls:,} {what}" for what, calls in gaps.items() if calls)
        calls = f"{spent.calls:,} model call{'s' * (spent.calls != 1)}"
        return f"{amount} on {calls}" + f" ({aside})" * bool(aside)


class SpendMeter:
    """Checks one process's model calls against the ledger. `ask` calls a ledger method by name."""

    def __init__(self, ask: Callable[..., Any]) -> None:
        self._ask = ask
        self._refusal = ""

    def reserve(self, quote: Quote, held: Sequence[int]) -> int | None:
        __tracebackhide__ = True
        answer: int | str | None = self._ask("reserve", quote, held)
        if isinstance(answer, str):
            self.refuse(answer)
        return answer

    def refuse(self, refusal: str) -> NoReturn:
        __tracebackhide__ = True
        self._refusal = refusal
        raise CapError(refusal)

    def charge(self, model: str, cost: SpendRecord, reservation: int | None) -> CapError | None:
        if refusal := self._ask("charge", model, asdict(cost), reservation):
            self._refusal = refusal
            return CapError(refusal)
        return None

    def release(self, reservation: int) -> None:
        self._ask("release", reservation)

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
