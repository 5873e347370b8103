"""The metering layer of the model proxy: counts each call, or refuses one that must be counted."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

from chaos.core.calls import NOTHING
from chaos.core.model_messages import Reply, Usage
from chaos.core.redaction import redact
from chaos.core.trajectory import Ending, OtherCall, Turn
from chaos.engine.background_responses import BackgroundResponse, BackgroundResponses
from chaos.engine.context import TrialContext
from chaos.engine.model_account import TrialAccount, as_record
from chaos.engine.model_recording import KnownReply
from chaos.llm import prices, stream_usage
from chaos.llm.call_cost import (
    CallCost,
    cost_of_other,
    cost_of_turn,
    merged_events,
    model_asked_for,
)
from chaos.llm.call_kinds import CallKind, kind_of
from chaos.llm.request import ModelRequest, ModelResponse
from chaos.llm.sources import Provider, Script
from chaos.llm.spend_cap import Meter
from chaos.report.spend_records import SpendRecord
from chaos.transports.http import HttpRequest, HttpResponse, is_websocket, json_response

_Send = Callable[[], HttpResponse]
_ReplayOr = Callable[[HttpRequest, _Send], HttpResponse]

_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_UNDER_WAY = (None, "queued", "in_progress")


class MeteringLayer:
    def __init__(
        self, context: TrialContext, model: Provider | Script, meter: Meter, *, replays: bool
    ) -> None:
        self.background = BackgroundResponses()
        self.other_calls: list[OtherCall] = []
        self._context, self._meter = context, meter
        self._provider = model if isinstance(model, Provider) else None
        self._scripted = self._provider is None
        self._from_script = self._scripted
        """Whether the latest reply was a script's, as that of a replay may be."""
        self._offline = replays or self._scripted
        self._account = TrialAccount(context, Meter() if self._scripted else meter)
        self._limited = self._account.capped or context.budget._needs_the_model
        self._reservations: dict[int, int | None] = {}
        self._named: dict[str, tuple[str, str | None]] = {}
        """The model and provider that answered to each name that was asked for."""
        self._refuse_stream_options: set[str] = set()
        self._lock = threading.Lock()
        # It holds no reference to the trial, which must be freed as soon as it ends.
        self._release_background = partial(self.background.release, meter.cap)
        context.on_stop.append(self._release_background)

    def admit(self, request: ModelRequest) -> None:
        """Count a turn against the budget, whoever is to answer it."""
        self._meter.asked = True
        with self._lock:
            self._context.count_model_call()

    @contextmanager
    def paying(self, request: ModelRequest) -> Iterator[None]:
        """Surround asking the model and `measure`. Raise if the cap forbids the call."""
        __tracebackhide__ = True
        if self._provider:
            self._check_destination(request.http)
        if self._account.capped:
            limits = (n for key in _OUTPUT_LIMITS if type(n := request.body.get(key)) is int)
            self._reservations[id(request)] = self._reserve(
                request.http,
                request.conversation.model,
                request.estimate(Reply()).input,
                min(max(limits, default=0), 10**9),
            )
        try:
            yield
        finally:
            self._account.release(self._reservations.pop(id(request), None))

    def send(self, request: ModelRequest, provider: Provider) -> HttpResponse:
        """Send a turn to the provider, and ask for the usage of a stream that would have none."""
        if not self._asks_for_usage(request):
            return provider.send(request.http)
        response = provider.send(stream_usage.asking_for_usage(request).http)
        if response.status not in (400, 422):
            return response
        if response.stream is not None:
            response.stream.close()
        response = provider.send(request.http)
        if response.status < 400:
            self._refuse_stream_options.add(self._host(request.http))
        return response

    def for_client(self, request: ModelRequest, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Take out of a stream what only we asked for."""
        return stream_usage.without_usage(chunks) if self._asks_for_usage(request) else chunks

    def measure(
        self, request: ModelRequest, answer: ModelResponse, known: KnownReply | None = None
    ) -> ModelResponse:
        """Return the answer with its usage and price. Unless it is `known`, it was paid for."""
        url = f"https://{known.host}" if known and known.host else self._url(request.http)
        # A recording in format 1 names neither a host nor a script.
        scripted = known.scripted if known and (known.host or known.scripted) else self._scripted
        self._from_script = scripted
        provider = None if scripted else prices.provider_at(url)
        if (cost := cost_of_turn(request, answer, provider, limited=self._limited)) is None:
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
        under_way = request.body.get("background") and answer.response.get("status") in _UNDER_WAY
        if under_way and isinstance(answer.id, str):
            self.background.add(
                BackgroundResponse(answer.id, request.conversation, cost, not known, reservation)
            )
            reservation = None
        if not known:
            unnamed = not answer.http.body
            self._account.charge(asked_for, as_record(cost), reservation, unnamed=unnamed)
        return replace(answer, usage=cost.usage, dollars=cost.dollars)

    def price_estimate(self, request: ModelRequest, usage: Usage) -> float | None:
        """Return the price of a reply that a fault made up."""
        if self._from_script:
            return None
        provider = prices.provider_at(self._url(request.http))
        return self._price_of(request.conversation.model, usage, provider)

    def charge(self, turn: Turn) -> None:
        """Count a turn against the budget. A script's is taken at the named model's price."""
        if turn.usage is None:
            return
        model, dollars = turn.args["model"], turn.dollars
        if self._context.budget.dollars is not None and dollars is None:
            dollars = self._price_of(model, turn.usage)
            if dollars is None and not self._from_script and turn.true is NOTHING:
                dollars = 0.0  # A fault made it up, before any reply had named the model.
        self._charge_budget(CallCost(turn.usage, dollars, self._named.get(model, (model,))[0]))

    def other_call(self, http: HttpRequest, send: _Send, replay_or: _ReplayOr) -> HttpResponse:
        """Count a call that is no turn. `send` asks the provider, and `replay_or` may do so."""
        __tracebackhide__ = True
        if (kind := self._kind(http)) is CallKind.FREE:
            return self._free_call(http, send, replay_or)
        self._meter.asked = True
        if self._scripted or is_websocket(http.headers):
            raise ValueError(self._refusal(http))
        model = model_asked_for(http)
        name = model or _described(http)
        reserved: list[int | None] = []

        def pay() -> HttpResponse:
            __tracebackhide__ = True
            if kind is CallKind.UNCOUNTABLE and self._limited:
                raise ValueError(self._refusal(http))
            self._check_destination(http)
            # Most of a form is a file, whose size says little of its tokens.
            is_form = "multipart" in http.headers.get("content-type", "")
            reserved.append(self._reserve(http, name, 0 if is_form else len(http.body) // 4, 0))
            return send()

        try:
            response = replay_or(http, pay)
            if response.status < 300:
                self._count_other(http, response, name, reserved)
        finally:
            self._account.release(reserved.pop() if reserved else None)
        return response

    def check_measured(self, ending: Ending) -> None:
        """Raise if the agent returned, and a limit has not seen all that it must."""
        self._release_background()
        if not ending.returned:
            return
        context, unread = self._context, [each for each in self.background.waiting() if each.paid]
        if unread and self._limited:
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

    def _free_call(self, http: HttpRequest, send: _Send, replay_or: _ReplayOr) -> HttpResponse:
        def pass_on() -> HttpResponse:
            if self._provider and self._url(http):
                return send()
            unserved = f"{_described(http)} has no provider behind it."
            return json_response(404, {"error": {"message": unserved}})

        waiting = self.background.retrieved_by(http.target)
        try:
            response = replay_or(http, pass_on)
        except LookupError:  # It is not in the recording.
            if waiting:
                raise
            response = pass_on()
        if waiting and response.status < 300:
            self._settle(waiting, http, response)
        return response

    def _count_other(
        self, http: HttpRequest, response: HttpResponse, name: str, reserved: list[int | None]
    ) -> None:
        cost = cost_of_other(http, response, prices.provider_at(self._url(http)))
        if reserved:
            spent = as_record(cost) if cost else SpendRecord(calls=1, unmeasured=1)
            self._account.charge(name, spent, reserved.pop())
        if cost:
            self.other_calls.append(OtherCall(cost.usage, cost.dollars))
            self._charge_budget(cost)
        elif self._context.budget._needs_the_model:
            raise ValueError(
                "A budget of tokens or dollars cannot be enforced, as no usage could be read in "
                f"the reply to {_described(http)}. Use an API that reports it, or drop the limit."
            )

    def _settle(
        self, waiting: BackgroundResponse, http: HttpRequest, response: HttpResponse
    ) -> None:
        """Count a background response in place of its estimate, if this reply shows its end."""
        if merged_events(response.body).get("status") in _UNDER_WAY:
            return
        if not self.background.remove(waiting):
            return
        provider, estimate = prices.provider_at(self._url(http)), waiting.estimate
        asked_for = waiting.conversation.model
        cost = cost_of_other(http, response, provider, asked_for) or estimate
        if waiting.paid:
            self._account.correct(asked_for, estimate, cost, waiting.reservation)
        with self._lock:
            for turn in reversed(self._context.turns):
                if turn.usage == estimate.usage:
                    turn.usage, turn.dollars = cost.usage, cost.dollars
                    break
        more = None if cost.dollars is None else cost.dollars - (estimate.dollars or 0.0)
        extra = Usage(0, cost.usage.total - estimate.usage.total)
        self._charge_budget(CallCost(extra, more, cost.model))

    def _charge_budget(self, cost: CallCost) -> None:
        if self._context.budget.dollars is not None and cost.dollars is None:
            raise ValueError(
                f"Budget(dollars=) cannot be enforced, as genai-prices has no price for the model "
                f"{cost.model!r}. Limit tokens instead."
            )
        with self._lock:
            self._context.charge(cost.usage, cost.dollars)

    def _reserve(self, http: HttpRequest, model: str, sent: int, most_written: int) -> int | None:
        __tracebackhide__ = True
        held = [each.reservation for each in self.background.waiting() if each.reservation]
        provider = prices.provider_at(self._url(http))
        return self._account.reserve(model, sent, most_written, provider, held)

    def _price_of(self, asked_for: str, usage: Usage, provider: str | None = None) -> float | None:
        model, provider = self._named.get(asked_for, (asked_for, provider))
        return prices.dollars(model, usage, provider)

    def _asks_for_usage(self, request: ModelRequest) -> bool:
        if self._from_script or not request.stream:
            return False
        host = self._host(request.http)
        return host not in self._refuse_stream_options and stream_usage.lacks_usage(request, host)

    def _kind(self, http: HttpRequest) -> CallKind:
        return kind_of(http.method, self._host(http), http.target, http.headers)

    def _url(self, http: HttpRequest) -> str:
        return http.url or (self._provider.base_url if self._provider else "")

    def _host(self, http: HttpRequest) -> str:
        return urlsplit(self._url(http)).hostname or ""

    def _check_destination(self, http: HttpRequest) -> None:
        if not self._url(http):
            raise ValueError(
                "env.model_url needs a model behind it. Pass chaos.run model=, as the provider's "
                "base URL or a scripted model."
            )

    @property
    def _limit(self) -> str:
        return "The spending cap" if self._account.capped else "A budget of tokens or dollars"

    def _refusal(self, http: HttpRequest) -> str:
        call = _described(http)
        if self._offline:
            what = "A scripted model" if self._scripted else "A replay"
            return (
                f"{what} cannot answer {call}, and no real provider may be asked in its place. "
                "Use a format that the model proxy speaks, over HTTP, or mock this call."
            )
        if not self._limited:
            return f"The model proxy can neither carry nor record {call}. Use HTTP."
        return (
            f"{self._limit} cannot be enforced, as the cost of {call} cannot be counted, so it was "
            "not sent. Use plain HTTP calls whose replies report their usage, or drop the limit."
        )


def _described(http: HttpRequest) -> str:
    how = "a websocket to" if is_websocket(http.headers) else http.method
    return str(redact(f"{how} {http.target.partition('?')[0]:.200}"))
