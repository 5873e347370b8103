"""One trial's dealings with the spending cap and with the report's record of what was paid."""

from collections.abc import Sequence

from chaos.core.model_messages import Usage
from chaos.engine.context import TrialContext
from chaos.llm import prices
from chaos.llm.call_cost import CallCost
from chaos.llm.spend_cap import Meter, Quote
from chaos.report.spend_records import SpendRecord

_ASSUMED_REPLY = 4096  # Tokens. The cap goes by what calls have cost as soon as one has ended.


class TrialAccount:
    def __init__(self, context: TrialContext, meter: Meter) -> None:
        self.capped = meter.cap is not None
        self._context, self._cap, self._report = context, meter.cap, meter.report

    def reserve(
        self, model: str, sent: int, most_written: int, provider: str | None, held: Sequence[int]
    ) -> int | None:
        """Wait until the cap has room for a call, and reserve it. Raise if it never will have."""
        __tracebackhide__ = True
        if self._cap is None:
            return None
        context, quote = self._context, quote_for(model, sent, most_written, provider)
        debriefing = context.is_over
        while (reservation := self._cap.reserve(quote, held)) is None:
            if not debriefing:
                with context.clock.charging:  # One long pause would be charged to the agent.
                    context.check_open()
        return reservation

    def release(self, reservation: int | None) -> None:
        if self._cap and reservation is not None:
            self._cap.release(reservation)

    def charge(
        self, model: str, spent: SpendRecord, reservation: int | None, *, unnamed: bool = False
    ) -> None:
        """Count what was paid. `unnamed` is for a call with no reply to name its model."""
        self._report(spent)
        if self._cap:
            counted = spent + SpendRecord(unpriced=-spent.unpriced) if unnamed else spent
            if error := self._cap.charge(model, counted, reservation):
                self._context.fail(error)

    def correct(
        self, model: str, estimate: CallCost, cost: CallCost, reservation: int | None
    ) -> None:
        """Count a call's cost in place of the estimate that it was charged at."""
        taken_back = as_record(estimate, sign=-1)
        self._report(as_record(cost) + taken_back)
        if self._cap:  # In two steps, as the cap learns from each charge what a call costs.
            self._cap.charge(model, taken_back, None)
            if error := self._cap.charge(model, as_record(cost), reservation):
                self._context.fail(error)


def quote_for(model: str, sent: int, most_written: int, provider: str | None) -> Quote:
    usage = Usage(sent, max(most_written, _ASSUMED_REPLY))
    return Quote(model, sent, usage.total, prices.dollars(model, usage, provider))


def as_record(cost: CallCost, sign: int = 1) -> SpendRecord:
    return SpendRecord(
        calls=sign,
        tokens=sign * cost.usage.total,
        dollars=sign * (cost.dollars or 0.0),
        unpriced=sign * (cost.dollars is None),
        estimated=sign * cost.usage.estimated,
    )
