"""Carries one trial's model calls through the layers:

transport -> nudges -> budget and record -> faults -> recording -> provider or script
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, replace
from functools import partial

from chaos.core import threads
from chaos.core.calls import current_trial, failure, in_harness
from chaos.core.errors import Stopped, ToolError
from chaos.core.fault import ModelFault
from chaos.core.model_messages import Reply, Usage
from chaos.core.redaction import excerpt, redact, strike
from chaos.core.secrets import api_keys_in, remember_request
from chaos.core.trajectory import Ending, Failure, FaultRecord, is_retryable
from chaos.engine.active_fault import ActiveFault
from chaos.engine.generator_driver import run_to_end
from chaos.engine.model_injection import ForgottenTurns, PendingTurn, ProviderError
from chaos.engine.model_turns import TurnRecorder
from chaos.engine.nudges import NudgeDelivery
from chaos.engine.pending_tool_calls import same_tool
from chaos.engine.pipeline import ToolPipeline
from chaos.llm import prices
from chaos.llm.cassette import Cassette, Exchange
from chaos.llm.cassette_redaction import SecretMasker, unmask
from chaos.llm.debrief import ask_for_an_account
from chaos.llm.request import (
    ModelRequest,
    ModelResponse,
    read_answer,
    read_other_usage,
    wire_for,
    write_failure,
    write_reply,
)
from chaos.llm.sources import Provider, Script, ScriptedModel
from chaos.llm.stored_responses import StoredResponses
from chaos.llm.wire_format import WireFormat
from chaos.transports.http import HttpRequest, HttpResponse, json_response


@dataclass(frozen=True, kw_only=True)
class ModelSource:
    """What answers one trial's model calls."""

    model: Provider | Script | None
    twin: Sequence[Exchange] = ()
    recorded: Sequence[Exchange] | None = None
    record: Callable[[Exchange], None] | None = None
    """Called with each exchange as it arrives, if the run is being recorded."""


class ModelProxy:
    def __init__(
        self,
        pipeline: ToolPipeline,
        source: ModelSource,
        faults: Sequence[tuple[int, ModelFault]],
        seed: int,
    ) -> None:
        self.exchanges: list[Exchange] = []
        self.api_keys: set[str] = set()
        self.nudges: NudgeDelivery | None = None
        self._context = pipeline.context
        self._guards = pipeline.guards
        self._record = source.record
        self._clock = pipeline.context.clock
        self._turns = TurnRecorder(pipeline.context, self.exchanges)
        self._masking = SecretMasker()
        self._faults = [ActiveFault(index, fault, seed) for index, fault in faults]
        # Don't replay the twin's provider errors into its trial.
        self._twin_cassette: Cassette | None = Cassette(
            each for each in source.twin if not is_retryable(each.status)
        )
        self._recorded = None if source.recorded is None else Cassette(source.recorded)
        model = source.model
        self._model = (
            model
            if model is None or isinstance(model, Provider)
            else ScriptedModel(model, seed, self._now)
        )
        self._forgotten = ForgottenTurns()
        self._stored = StoredResponses()
        self._lock = threading.Lock()
        self._last_answered: tuple[ModelRequest, Reply] | None = None

    def records(self) -> dict[int, FaultRecord]:
        return {active.index: active.record() for active in self._faults}

    def check_measured(self, ending: Ending) -> None:
        """Raise if a budget of tokens or dollars saw no model call to measure."""
        context = self._context
        if context.budget._needs_the_model and not context.model_calls and ending.returned:
            raise ValueError(
                "A budget of tokens or dollars cannot be enforced, as no model call came through "
                "the model proxy. Aim the agent's client at the provider in model=, or at "
                "env.model_url."
            )

    def debrief(self) -> str | None:
        """Ask the model where it struggled, outside the trial's budget and record, if it can."""
        if self._last_answered is None or self._model is None or self._recorded is not None:
            return None
        return redact(str(ask_for_an_account(self._model, *self._last_answered)))

    async def ahandle(self, http: HttpRequest) -> HttpResponse:
        import asyncio

        return await asyncio.wrap_future(threads.in_thread(partial(self.handle, http)))

    def handle(self, http: HttpRequest) -> HttpResponse:
        if self._context.is_over:
            self._context.late_call_reporter().of_call("the model")
        self._context.check_open()
        self.api_keys.update(api_keys_in(http.headers))
        remember_request(http.url or http.target, http.headers)
        try:
            with self._clock.paused:
                wire = wire_for(http.method, http.target)
                response = self._call(wire, http) if wire else self._other_endpoint(http)
        except Stopped:
            raise
        except BaseException as error:
            self._context.fail(error)
        self._context.check_open()
        return response

    def _other_endpoint(self, http: HttpRequest) -> HttpResponse:
        """Forward a call such as embeddings. It is no turn, but its usage counts in the budget."""
        if self._recorded is not None:
            call = redact(f"{http.method} {http.target}")
            raise LookupError(f"{call} is not recorded, so it cannot be replayed.")
        if not isinstance(self._model, Provider):
            return json_response(404, {"error": {"message": f"{http.target} is not scripted."}})
        response = self._fetch(partial(self._model.send, http))
        if used := read_other_usage(response):
            with self._lock:
                self._check_priced(used[0])
                self._context.charge(used[1], prices.dollars(*used))
        return response

    def _check_priced(self, model: str) -> None:
        if self._context.budget.dollars is not None and prices.dollars(model, Usage(1, 1)) is None:
            raise ValueError(
                f"Budget(dollars=) cannot be enforced, as genai-prices has no price for the model "
                f"{model!r}. Limit tokens instead."
            )

    def _call(self, wire: WireFormat, http: HttpRequest) -> HttpResponse:
        # A model that one of the world's tools asks is not the agent's.
        nudges = None if in_harness.get() and current_trial.get() else self.nudges
        try:
            request = ModelRequest.parse(wire, http)
            if isinstance(self._model, Provider) and self._model.model:
                request = request.with_field("model", self._model.model)
            if self._guards and (hidden := self._guards.hidden_tools):
                request = _without_tools(request, hidden)
            if nudges:
                with self._lock:
                    request = nudges.add_to(request)
            request = self._stored.restore(request)
        except ToolError as error:
            return write_failure(wire, failure(error))
        began, steps_before = self._clock.moment, len(self._context.steps)
        paid: list[bool] = []
        pending = PendingTurn(
            self._forgotten.remove_from(request), partial(self._ask, paid), self._forgotten.forget
        )
        told: Reply | Failure
        try:
            with self._lock:
                self._check_priced(request.conversation.model)
                self._context.count_model_call()
                request.check_results()
                selected = [(each, seed) for each in self._faults if (seed := each.select())]
            told = run_to_end(pending.through(selected))
        except ProviderError as error:
            told, response = error.failure, error.response.http
        except ToolError as error:
            told = failure(error)
            response = write_failure(wire, told)
        else:
            response = self._write(request, told, pending)
        with self._lock:
            if pending.answers and (reply := pending.answers[-1].reply):
                self._last_answered = pending.request, reply
                if nudges:
                    nudges.answered(pending.request)
            turn = self._turns.make(request, pending, told, any(paid), began, steps_before)
            self._context.add_turn(turn)
            if turn.usage:
                self._context.charge(turn.usage, turn.dollars)
        return response

    def _ask(self, paid: list[bool], request: ModelRequest) -> ModelResponse:
        with self._lock:
            response = self._twin_cassette.take(request.key) if self._twin_cassette else None
            if response is None:
                self._twin_cassette = None  # From here on this trial is a run of its own.
            recorded = self._recorded.take(request.key) if self._recorded else None
        response = recorded or response
        paid.append(response is None)
        response = unmask(response, request) if response else self._ask_model(request)
        answer = read_answer(request, response)
        for step in tuple(self._context.steps):
            self._masking.read_result(step.number, step.told)
        exchange = Exchange.of(request.key, self._masking.mask(response, request))
        self.exchanges.append(exchange)
        if self._record:
            self._record(exchange)
        if isinstance(self._model, ScriptedModel) and answer.usage:
            return replace(answer, usage=replace(answer.usage, estimated=True))
        return answer

    def _ask_model(self, request: ModelRequest) -> HttpResponse:
        if self._model is None or self._recorded is not None:
            last = request.conversation.messages[-1].text if request.conversation.messages else ""
            raise LookupError(
                f"Model call {len(self._context.turns) + 1} of {self._context.name} is not in the "
                f"recording. Its last message is {excerpt(last, 200)}. The agent, its prompt, "
                "the scenario or the faults have changed, or there are more trials: record again."
            )
        return self._fetch(partial(self._model, request))

    def _fetch(self, ask: Callable[[], HttpResponse]) -> HttpResponse:
        """Ask on another thread, which is not intercepted and can be left behind on a timeout."""
        with self._clock.charging:
            asked = threads.in_thread(ask)
            while not wait([asked], timeout=0.05).done:
                self._context.check_open()
        response = asked.result()
        # A provider's 401 may quote the key.
        body = strike(response.body.decode("latin-1"), set(self.api_keys)).encode("latin-1")
        return replace(response, body=body)

    def _write(self, request: ModelRequest, told: Reply, pending: PendingTurn) -> HttpResponse:
        true = pending.answers[-1] if pending.answers else None
        if true and told == true.reply:
            answer = true
        else:
            usage = (true and true.usage) or request.estimate(told)
            made = f"{request.key[:16]}{self._context.model_calls:04}"
            answer = read_answer(
                request, write_reply(request, told, usage, made, self._now(), true)
            )
        self._stored.keep(pending.request, answer)
        return answer.http

    def _now(self) -> int:
        return int(self._clock.instant(self._clock.elapsed).timestamp())


def _without_tools(request: ModelRequest, names: Sequence[str]) -> ModelRequest:
    offered = request.body.get("tools") or []
    kept = [
        tool
        for tool in offered
        if not any(same_tool(tool.get("function", tool).get("name", ""), name) for name in names)
    ]
    return request if kept == offered else request.with_field("tools", kept)
