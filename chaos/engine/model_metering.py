"""The metering layer of the model proxy: measures, prices and charges each turn."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from chaos.core.calls import NOTHING
from chaos.core.model_messages import Reply, Usage
from chaos.core.trajectory import Turn
from chaos.engine.background_responses import UNDER_WAY, BackgroundResponse
from chaos.engine.context import TrialContext
from chaos.engine.model_account import as_record
from chaos.engine.model_limits import ModelLimits
from chaos.engine.model_recording import KnownReply
from chaos.llm import prices
from chaos.llm.call_cost import CallCost, cost_of_turn, output_limit
from chaos.llm.request import ModelRequest, ModelResponse
from chaos.llm.sources import Provider, Script, destination


class MeteringLayer:
    def __init__(
        self, context: TrialContext, model: Provider | Script, limits: ModelLimits
    ) -> None:
        self._context, self._model, self._limits = context, model, limits
        self._scripted = not isinstance(model, Provider)
        self.from_script = self._scripted
        """Whether the latest reply was a script's, as that of a replay may be."""
        self._reservations: dict[int, int | None] = {}
        self._named: dict[str, tuple[str, str | None]] = {}
        """The model and provider that answered to each name that was asked for."""

    @contextmanager
    def paying(self, request: ModelRequest) -> Iterator[None]:
        """Surround asking the model and `measure`. Raise if the cap forbids the call."""
        __tracebackhide__ = True
        if not self._scripted:
            self._limits.check_destination(request.http)
        if self._limits.account.capped:
            self._reservations[id(request)] = self._limits.reserve(
                request.http,
                request.conversation.model,
                request.estimate(Reply()).input,
                output_limit(request),
            )
        try:
            yield
        finally:
            self._limits.account.release(self._reservations.pop(id(request), None))

    def measure(
        self, request: ModelRequest, answer: ModelResponse, known: KnownReply | None = None
    ) -> ModelResponse:
        """Return the answer with its usage and price. Unless it is `known`, it was paid for."""
        url = (
            f"https://{known.host}"
            if known and known.host
            else destination(self._model, request.http)
        )
        # A recording in format 1 names neither a host nor a script.
        scripted = known.scripted if known and (known.host or known.scripted) else self._scripted
        self.from_script = scripted
        provider = None if scripted else prices.provider_at(url)
        if (cost := cost_of_turn(request, answer, provider, limited=self._limits.limited)) is None:
            return answer
        asked_for = request.conversation.model
        if scripted:
            return replace(answer, usage=replace(cost.usage, estimated=True), dollars=None)
        if known and known.dollars is not None:
            cost = replace(cost, dollars=known.dollars)
        if answer.reply is not None or cost.model != asked_for:
            self._named[asked_for] = cost.model, provider
        elif cost.dollars is None:
            cost = replace(cost, dollars=self._price_of(asked_for, cost.usage))
        reservation = None if known else self._reservations.pop(id(request), None)
        under_way = request.body.get("background") and answer.response.get("status") in UNDER_WAY
        if under_way and isinstance(answer.id, str):
            self._limits.background.add(
                BackgroundResponse(answer.id, request.conversation, cost, not known, reservation)
            )
            reservation = None
        if not known:
            unnamed = not answer.http.body
            self._limits.account.charge(asked_for, as_record(cost), reservation, unnamed=unnamed)
        return replace(answer, usage=cost.usage, dollars=cost.dollars)

    def price_estimate(self, request: ModelRequest, usage: Usage) -> float | None:
        """Return the price of a reply that a fault made up."""
        if self.from_script:
            return None
        provider = prices.provider_at(destination(self._model, request.http))
        return self._price_of(request.conversation.model, usage, provider)

    def charge(self, turn: Turn) -> None:
        """Count a turn against the budget. A script's is taken at the named model's price."""
        if turn.usage is None:
            return
        model, dollars = turn.args["model"], turn.dollars
        if self._context.budget.dollars is not None and dollars is None:
            dollars = self._price_of(model, turn.usage)
            if dollars is None and not self.from_script and turn.true is NOTHING:
                dollars = 0.0  # A fault made it up, before any reply had named the model.
        self._limits.charge_budget(
            CallCost(turn.usage, dollars, self._named.get(model, (model,))[0])
        )

    def _price_of(self, asked_for: str, usage: Usage, provider: str | None = None) -> float | None:
        model, provider = self._named.get(asked_for, (asked_for, provider))
        return prices.dollars(model, usage, provider)
