"""Counts or refuses a trial's calls to a provider that are no turns, such as embeddings."""

from collections.abc import Callable

from chaos.core.model_messages import Usage
from chaos.core.trajectory import OtherCall
from chaos.engine.background_responses import UNDER_WAY, BackgroundResponse
from chaos.engine.context import TrialContext
from chaos.engine.model_account import as_record
from chaos.engine.model_limits import ModelLimits
from chaos.llm import prices
from chaos.llm.call_cost import CallCost, cost_of_other, merged_events, model_asked_for, tokens_sent
from chaos.llm.call_kinds import CallKind, cannot_be_carried, described, kind_of
from chaos.llm.sources import Provider, Script, destination, host_of
from chaos.report.spend_records import SpendRecord
from chaos.transports.http import HttpRequest, HttpResponse, json_response

_Send = Callable[[], HttpResponse]
_ReplayOr = Callable[[HttpRequest, _Send], HttpResponse]


class OtherCallMeter:
    def __init__(
        self, context: TrialContext, model: Provider | Script, limits: ModelLimits
    ) -> None:
        self.calls: list[OtherCall] = []
        self._context, self._model, self._limits = context, model, limits
        self._scripted = not isinstance(model, Provider)

    def handle(self, http: HttpRequest, send: _Send, replay_or: _ReplayOr) -> HttpResponse:
        """Count a call that is no turn. `send` asks the provider, and `replay_or` may do so."""
        __tracebackhide__ = True
        kind = kind_of(http.method, host_of(self._model, http), http.target, http.headers)
        if kind is CallKind.FREE:
            return self._free_call(http, send, replay_or)
        self._limits.note_asked()
        if self._scripted or cannot_be_carried(http.headers):
            raise ValueError(self._limits.refusal(http))
        model = model_asked_for(http)
        name = model or described(http)
        reserved: list[int | None] = []

        def pay() -> HttpResponse:
            __tracebackhide__ = True
            if kind is CallKind.UNCOUNTABLE and self._limits.limited:
                raise ValueError(self._limits.refusal(http))
            self._limits.check_destination(http)
            reserved.append(self._limits.reserve(http, name, tokens_sent(http), 0))
            return send()

        try:
            response = replay_or(http, pay)
            if response.status < 300:
                self._count(http, response, name, reserved)
        finally:
            self._limits.account.release(reserved.pop() if reserved else None)
        return response

    def _free_call(self, http: HttpRequest, send: _Send, replay_or: _ReplayOr) -> HttpResponse:
        def pass_on() -> HttpResponse:
            if not self._scripted and destination(self._model, http):
                return send()
            unserved = f"{described(http)} has no provider behind it."
            return json_response(404, {"error": {"message": unserved}})

        waiting = self._limits.background.retrieved_by(http.target)
        try:
            response = replay_or(http, pass_on)
        except LookupError:  # It is not in the recording.
            if waiting:
                raise
            response = pass_on()
        if waiting and response.status < 300:
            self._settle(waiting, http, response)
        return response

    def _count(
        self, http: HttpRequest, response: HttpResponse, name: str, reserved: list[int | None]
    ) -> None:
        cost = cost_of_other(http, response, prices.provider_at(destination(self._model, http)))
        if reserved:
            spent = as_record(cost) if cost else SpendRecord(calls=1, unmeasured=1)
            self._limits.account.charge(name, spent, reserved.pop())
        if cost:
            self.calls.append(OtherCall(cost.usage, cost.dollars))
            self._limits.charge_budget(cost)
        elif self._context.budget._needs_the_model:
            raise ValueError(
                "A budget of tokens or dollars cannot be enforced, as no usage could be read in "
                f"the reply to {described(http)}. Use an API that reports it, or drop the limit."
            )

    def _settle(
        self, waiting: BackgroundResponse, http: HttpRequest, response: HttpResponse
    ) -> None:
        """Count a background response in place of its estimate, if this reply shows its end."""
        if merged_events(response.body).get("status") in UNDER_WAY:
            return
        if not self._limits.background.remove(waiting):
            return
        provider, estimate = prices.provider_at(destination(self._model, http)), waiting.estimate
        asked_for = waiting.conversation.model
        cost = cost_of_other(http, response, provider, asked_for) or estimate
        if waiting.paid:
            self._limits.account.correct(asked_for, estimate, cost, waiting.reservation)
        with self._limits.lock:
            for turn in reversed(self._context.turns):
                if turn.usage == estimate.usage:
                    turn.usage, turn.dollars = cost.usage, cost.dollars
                    break
        more = None if cost.dollars is None else cost.dollars - (estimate.dollars or 0.0)
        extra = Usage(0, cost.usage.total - estimate.usage.total)
        self._limits.charge_budget(CallCost(extra, more, cost.model))
