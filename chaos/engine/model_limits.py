"""Holds one trial's model calls to its budget and the cap, and says when those cannot hold."""

import threading
from functools import partial

from chaos.core.trajectory import Ending
from chaos.engine.background_responses import BackgroundResponses
from chaos.engine.context import TrialContext
from chaos.engine.model_account import TrialAccount
from chaos.llm import prices
from chaos.llm.call_cost import CallCost
from chaos.llm.call_kinds import described
from chaos.llm.sources import Provider, Script, destination
from chaos.llm.spend_cap import Meter
from chaos.transports.http import HttpRequest


class ModelLimits:
    def __init__(
        self, context: TrialContext, model: Provider | Script, meter: Meter, *, replays: bool
    ) -> None:
        self._context, self._model, self._meter = context, model, meter
        self._scripted = not isinstance(model, Provider)
        self._offline = replays or self._scripted
        self.background = BackgroundResponses()
        self.account = TrialAccount(context, Meter() if self._scripted else meter)
        self.limited = self.account.capped or context.budget._needs_the_model
        self.lock = threading.Lock()
        # It holds no reference to the trial, which must be freed as soon as it ends.
        self._release_background = partial(self.background.release, meter.cap)
        context.on_stop.append(self._release_background)

    def note_asked(self) -> None:
        self._meter.asked = True

    def admit_turn(self) -> None:
        """Count a turn against the budget, whoever is to answer it."""
        self.note_asked()
        with self.lock:
            self._context.count_model_call()

    def reserve(self, http: HttpRequest, model: str, sent: int, most_written: int) -> int | None:
        __tracebackhide__ = True
        held = [each.reservation for each in self.background.waiting() if each.reservation]
        provider = prices.provider_at(destination(self._model, http))
        return self.account.reserve(model, sent, most_written, provider, held)

    def charge_budget(self, cost: CallCost) -> None:
        if self._context.budget.dollars is not None and cost.dollars is None:
            raise ValueError(
                f"Budget(dollars=) cannot be enforced, as genai-prices has no price for the model "
                f"{cost.model!r}. Limit tokens instead."
            )
        with self.lock:
            self._context.charge(cost.usage, cost.dollars)

    def check_destination(self, http: HttpRequest) -> None:
        if not destination(self._model, http):
            raise ValueError(
                "env.model_url needs a model behind it. Pass chaos.run model=, as the provider's "
                "base URL or a scripted model."
            )

    def check_measured(self, ending: Ending) -> None:
        """Raise if the agent returned, and a limit has not seen all that it must."""
        self._release_background()
        if not ending.returned:
            return
        context, unread = self._context, [each for each in self.background.waiting() if each.paid]
        if unread and self.limited:
            raise ValueError(
                f"{self._limit} cannot be enforced, as the background response {unread[0].id:.80} "
                "was not retrieved once it had ended, so its cost is not known. Have the agent "
                "poll it to its end or cancel it, or leave out background=True."
            )
        # A fault may end a trial before its first model call. Such a run is judged as a whole.
        is_clean = not any(step.faults for step in context.steps)
        if self._meter.expects_a_call and not self._meter.asked and is_clean:
            raise ValueError(
                "The spending cap cannot be enforced, as the program ended and no model call came "
                "through the model proxy. Have it read its SDK's base URL from the environment, "
                "or give it {model_url}. If it calls no model, pass chaos.command "
                "calls_model=False."
            )
        # With a script or a replay, the run is inconclusive if none of its trials asked.
        seen = context.model_calls or context.tokens or context.dollars or self._offline
        if context.budget._needs_the_model and not seen:
            raise ValueError(
                "A budget of tokens or dollars cannot be enforced, as no model call came through "
                "the model proxy. Pass model= the provider's base URL, and aim the agent's client "
                "at that or at env.model_url."
            )

    def refusal(self, http: HttpRequest) -> str:
        call = described(http)
        if self._offline:
            what = "A scripted model" if self._scripted else "A replay"
            return (
                f"{what} cannot answer {call}, and no real provider may be asked in its place. "
                "Use a format that the model proxy speaks, over HTTP, or mock this call."
            )
        if not self.limited:
            return f"The model proxy can neither carry nor record {call}. Use HTTP."
        return (
            f"{self._limit} cannot be enforced, as the cost of {call} cannot be counted, so it was "
            "not sent. Use plain HTTP calls whose replies report their usage, or drop the limit."
        )

    @property
    def _limit(self) -> str:
        return "The spending cap" if self.account.capped else "A budget of tokens or dollars"
