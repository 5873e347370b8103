"""The way of a model call: past the budget and the faults, to a recording or to the model."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, replace
from functools import partial

from chaos.core import threads
from chaos.core.calls import current_trial, failure, in_harness
from chaos.core.clock import Clock
from chaos.core.conversation import Reply
from chaos.core.errors import Stopped, ToolError
from chaos.core.fault import ModelFault
from chaos.core.redaction import excerpt, redact, strike
from chaos.core.scenario import Budget
from chaos.core.secrets import api_keys_in, remember_request
from chaos.core.trajectory import Ending, Failure, FaultRecord, is_retryable
from chaos.engine.arming import ActiveFault
from chaos.engine.model_budget import ModelBudget
from chaos.engine.model_injection import LostContext, Passage, UnreadableReply
from chaos.engine.model_turns import TurnRecorder
from chaos.engine.nudges import NudgeDelivery
from chaos.engine.path import CallPath
from chaos.engine.pending_tool_calls import same_tool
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
    name: str
    record: Callable[[Exchange], None] | None = None
    """Called with each exchange as it arrives, if the run is being recorded."""


class ModelPath:
    def __init__(
        self,
        path: CallPath,
        behind: ModelSource,
        faults: Sequence[tuple[int, ModelFault]],
        seed: int,
        clock: Clock,
        budget: Budget,
    ) -> None:
        self.exchanges: list[Exchange] = []
        self.api_keys: set[str] = set()
        self.nudging: NudgeDelivery | None = None
        self._path = path
        self._name = behind.name
        self._record = behind.record
        self._clock = clock
        self._budget = ModelBudget(budget, path)
        self._turns = TurnRecorder(path, clock, self.exchanges)
        self._masking = SecretMasker()
        self._armed = [ActiveFault(index, fault, seed) for index, fault in faults]
        # A provider's bad moment is not one that a trial must share with its twin.
        self._prefix: Cassette | None = Cassette(
            each for each in behind.twin if not is_retryable(each.status)
        )
        self._recorded = None if behind.recorded is None else Cassette(behind.recorded)
        model = behind.model
        self._source = (
            model
            if model is None or isinstance(model, Provider)
            else ScriptedModel(model, seed, self._now)
        )
        self._forgetting = LostContext()
        self._stored = StoredResponses()
        self._lock = threading.Lock()
        self._last_answered: tuple[ModelRequest, Reply] | None = None

    def records(self) -> dict[int, FaultRecord]:
        return {armed.index: armed.record() for armed in self._armed}

    def check_measured(self, ending: Ending) -> None:
        self._budget.check_measured(ending)

    def debrief(self) -> str | None:
        """After the trial, and outside its budget and its record. None if nobody can be asked."""
        if self._last_answered is None or self._source is None or self._recorded is not None:
            return None
        return redact(str(ask_for_an_account(self._source, *self._last_answered)))

    async def ahandle(self, http: HttpRequest) -> HttpResponse:
        import asyncio

        return await asyncio.wrap_future(threads.in_thread(partial(self.handle, http)))

    def handle(self, http: HttpRequest) -> HttpResponse:
        self._path.check_open()
        self.api_keys.update(api_keys_in(http.headers))
        remember_request(http.url or http.target, http.headers)
        try:
            wire = wire_for(http.method, http.target)
            response = self._call(wire, http) if wire else self._other_endpoint(http)
        except Stopped:
            raise
        except BaseException as error:
            self._path.fail(error)
        self._path.check_open()
        return response

    def _other_endpoint(self, http: HttpRequest) -> HttpResponse:
        """Such as embeddings. It is no turn, but what it uses counts against the budget."""
        if self._recorded is not None:
            call = redact(f"{http.method} {http.target}")
            raise LookupError(f"{call} is not recorded, so it cannot be replayed.")
        if not isinstance(self._source, Provider):
            return json_response(404, {"error": {"message": f"{http.target} is not scripted."}})
        response = self._fetch(partial(self._source.send, http))
        if used := read_other_usage(response):
            with self._lock:
                self._budget.check_priced(used[0])
                self._budget.charge(used[1], prices.dollars(*used))
        return response

    def _call(self, wire: WireFormat, http: HttpRequest) -> HttpResponse:
        # A model that one of the world's tools asks is not the agent's.
        nudging = None if in_harness.get() and current_trial.get() else self.nudging
        try:
            request = ModelRequest.parse(wire, http)
            if isinstance(self._source, Provider) and self._source.model:
                request = request.with_field("model", self._source.model)
            if unoffered := self._path.too_early():
                request = _without_tools(request, unoffered)
            if nudging:
                with self._lock:
                    request = nudging.add_to(request)
            request = self._stored.restore(request)
        except ToolError as error:
            return write_failure(wire, failure(error))
        began, steps_before = self._clock.moment, len(self._path.steps)
        paid: list[bool] = []
        passage = Passage(
            self._forgetting.apply(request), partial(self._ask, paid), self._forgetting.lose
        )
        told: Reply | Failure
        try:
            with self._lock:
                self._budget.admit(request.conversation.model)
                request.check_results()
                layers = [(armed, seed) for armed in self._armed if (seed := armed.select())]
            told = passage.through(layers)
        except ToolError as error:
            told = failure(error)
            response = write_failure(wire, told)
        except UnreadableReply:
            response = passage.answers[-1].http
            told = passage.answers[-1].failure or Failure(502, "a reply that could not be read")
        else:
            response = self._write(request, told, passage)
        with self._lock:
            if passage.answers and (reply := passage.answers[-1].reply):
                self._last_answered = passage.request, reply
                if nudging:
                    nudging.answered(passage.request)
            turn = self._turns.make(request, passage, told, any(paid), began, steps_before)
            self._path.add_turn(turn)
            if turn.usage:
                self._budget.charge(turn.usage, turn.dollars)
        return response

    def _ask(self, paid: list[bool], request: ModelRequest) -> ModelResponse:
        with self._lock:
            response = self._prefix.take(request.key) if self._prefix else None
            if response is None:
                self._prefix = None  # From here on this trial is a run of its own.
            recorded = self._recorded.take(request.key) if self._recorded else None
        response = recorded or response
        paid.append(response is None)
        response = unmask(response, request) if response else self._ask_the_model(request)
        answer = read_answer(request, response)
        for step in tuple(self._path.steps):
            self._masking.read_result(step.number, step.told)
        exchange = Exchange.of(request.key, self._masking.mask(response, request))
        self.exchanges.append(exchange)
        if self._record:
            self._record(exchange)
        if isinstance(self._source, ScriptedModel) and answer.usage:
            return replace(answer, usage=replace(answer.usage, estimated=True))
        return answer

    def _ask_the_model(self, request: ModelRequest) -> HttpResponse:
        if self._source is None or self._recorded is not None:
            last = request.conversation.messages[-1].text if request.conversation.messages else ""
            raise LookupError(
                f"Model call {len(self._path.turns) + 1} of {self._name} is not in the recording. "
                f"Its last message is {excerpt(last, 200)}. The agent, its prompt, "
                "the scenario or the faults have changed, or there are more trials: record again."
            )
        return self._fetch(partial(self._source, request))

    def _fetch(self, ask: Callable[[], HttpResponse]) -> HttpResponse:
        """On a thread whose requests are not caught again, and which the budget need not await."""
        asked = threads.in_thread(ask)
        while not wait([asked], timeout=0.05).done:
            self._path.check_open()
        response = asked.result()
        # A provider's 401 may quote the key.
        body = strike(response.body.decode("latin-1"), set(self.api_keys)).encode("latin-1")
        return replace(response, body=body)

    def _write(self, request: ModelRequest, told: Reply, passage: Passage) -> HttpResponse:
        true = passage.answers[-1] if passage.answers else None
        if true and told == true.reply:
            answer = true
        else:
            usage = (true and true.usage) or request.estimate(told)
            made = f"{request.key[:16]}{self._budget.admitted:04}"
            answer = read_answer(
                request, write_reply(request, told, usage, made, self._now(), true)
            )
        self._stored.keep(passage.request, answer)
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
