"""The way of a model call: past the budget and the faults, to a recording or to the model."""

import json
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, replace
from functools import partial

from chaos.core import background
from chaos.core.budget import Budget
from chaos.core.clock import Clock
from chaos.core.conversation import Conversation, Reply, Usage
from chaos.core.errors import Stopped, ToolError
from chaos.core.fault import ModelFault
from chaos.core.secrets import own_secrets, redact, secrets_in
from chaos.core.stage import NOTHING, current_path, failure, in_harness
from chaos.core.trajectory import Ending, Failure, FaultRecord, Moment, Turn, is_retryable
from chaos.doors.http import HttpRequest, HttpResponse, json_response
from chaos.doors.model import prices
from chaos.doors.model.debrief import ask_for_an_account
from chaos.doors.model.exchange import (
    Answer,
    ModelRequest,
    read_answer,
    read_other_usage,
    wire_for,
    write_failure,
    write_reply,
)
from chaos.doors.model.recording import Exchange, Tape
from chaos.doors.model.sources import Provider, Script, Scripted
from chaos.doors.model.stored import Stored
from chaos.doors.model.wire import Wire
from chaos.engine.arming import Armed
from chaos.engine.issuing import same_tool
from chaos.engine.model_injection import Forgetting, Passage, Unreadable
from chaos.engine.nudging import Nudging
from chaos.engine.path import CallPath

_BROKEN = {
    "html": Failure(502, "an HTML page"),
    "no_choices": Failure(502, "an empty reply"),
    "disconnect": Failure(502, "the connection was dropped"),
    "severed": Failure(502, "the stream was severed"),
    "ended_early": Failure(502, "the stream ended early"),
}
_TURNS_PER_STEP, _LEAST_TURNS = 4, 100


@dataclass(frozen=True, kw_only=True)
class Behind:
    """What answers one trial's model calls."""

    model: Provider | Script | None
    twin: Sequence[Exchange] = ()
    recorded: Sequence[Exchange] | None = None
    name: str


class ModelPath:
    def __init__(
        self,
        path: CallPath,
        behind: Behind,
        faults: Sequence[tuple[int, ModelFault]],
        seed: int,
        clock: Clock,
        budget: Budget,
    ) -> None:
        self.exchanges: list[Exchange] = []
        self.secrets: set[str] = set()
        self.nudging: Nudging | None = None
        self._path = path
        self._name = behind.name
        self._clock = clock
        self._budget = budget
        self._armed = [Armed(index, fault, seed) for index, fault in faults]
        # A provider's bad moment is not one that a trial must share with its twin.
        self._prefix: Tape | None = Tape(
            each for each in behind.twin if not is_retryable(each.status)
        )
        self._recorded = None if behind.recorded is None else Tape(behind.recorded)
        model = behind.model
        self._source = (
            model
            if model is None or isinstance(model, Provider)
            else Scripted(model, seed, self._now)
        )
        self._forgetting = Forgetting()
        self._stored = Stored()
        self._lock = threading.Lock()
        self._admitted = self._tokens = 0
        self._dollars = 0.0
        self._last_request = ""
        self._last_answered: tuple[ModelRequest, Reply] | None = None
        self._heard: set[str] = set()
        self._offered: dict[str, object] = {}

    def records(self) -> dict[int, FaultRecord]:
        return {armed.index: armed.record() for armed in self._armed}

    def check_measured(self, ending: Ending) -> None:
        if self._budget._needs_the_model and not self._admitted and ending.returned:
            raise ValueError(
                "A budget of tokens or dollars cannot be enforced, as no model call came through "
                "the door. Aim the agent's client at the provider in model=, or at env.model_url."
            )

    def debrief(self) -> str | None:
        """After the trial, and outside its budget and its record. None if nobody can be asked."""
        if self._last_answered is None or self._source is None or self._recorded is not None:
            return None
        return str(redact(ask_for_an_account(self._source, *self._last_answered), self.secrets))

    async def ahandle(self, http: HttpRequest) -> HttpResponse:
        import asyncio

        return await asyncio.wrap_future(background.in_thread(partial(self.handle, http)))

    def handle(self, http: HttpRequest) -> HttpResponse:
        self._path.check_open()
        self.secrets |= secrets_in(http.headers)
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
            raise LookupError(
                f"{http.method} {http.target} is not recorded, so it cannot be replayed."
            )
        if not isinstance(self._source, Provider):
            return json_response(404, {"error": {"message": f"{http.target} is not scripted."}})
        response = self._fetch(partial(self._source.send, http))
        if used := read_other_usage(response):
            with self._lock:
                self._check_priced(used[0])
                self._charge(used[1], prices.dollars(*used))
        return response

    def _call(self, wire: Wire, http: HttpRequest) -> HttpResponse:
        # A model that one of the world's tools asks is not the agent's.
        nudging = None if in_harness.get() and current_path.get() else self.nudging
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
                self._admit(request)
                request.check_results()
                layers = [(armed, seed) for armed in self._armed if (seed := armed.select())]
            told = passage.through(layers)
        except ToolError as error:
            told = failure(error)
            response = write_failure(wire, told)
        except Unreadable:
            response = passage.answers[-1].http
            told = passage.answers[-1].failure or Failure(502, "a reply that could not be read")
        else:
            response = self._write(request, told, passage)
        with self._lock:
            if nudging and passage.answers and passage.answers[-1].reply:
                nudging.answered(passage.request)
            self._record(request, passage, told, any(paid), began, steps_before)
        return response

    def _check_priced(self, model: str) -> None:
        if self._budget.dollars is not None and prices.dollars(model, Usage(1, 1)) is None:
            raise ValueError(
                f"Budget(dollars=) cannot be enforced, as genai-prices has no price for the model "
                f"{model!r}. Limit tokens instead."
            )

    def _admit(self, request: ModelRequest) -> None:
        self._check_priced(request.conversation.model)
        # A loop that calls no tool would otherwise go on being paid for until time ran out.
        most = max(_LEAST_TURNS, _TURNS_PER_STEP * self._budget.steps)
        self._admitted += 1
        if self._admitted > most:
            self._path.exhaust(f"{most} model calls")
        self._path.check_open()

    def _ask(self, paid: list[bool], request: ModelRequest) -> Answer:
        with self._lock:
            response = self._prefix.take(request.key) if self._prefix else None
            if response is None:
                self._prefix = None  # From here on this trial is a run of its own.
            recorded = self._recorded.take(request.key) if self._recorded else None
        response = recorded or response
        paid.append(response is None)
        response = response or self._ask_the_model(request)
        answer = read_answer(request, response)
        self.exchanges.append(Exchange.of(request.key, response))
        if isinstance(self._source, Scripted) and answer.usage:
            return replace(answer, usage=replace(answer.usage, estimated=True))
        return answer

    def _ask_the_model(self, request: ModelRequest) -> HttpResponse:
        if self._source is None or self._recorded is not None:
            last = request.conversation.messages[-1].text if request.conversation.messages else ""
            raise LookupError(
                f"Model call {len(self._path.turns) + 1} of {self._name} is not in the recording. "
                f"Its last message is {redact(last, self.secrets)!r:.200}. The agent, its prompt, "
                "the scenario or the faults have changed, or there are more trials: record again."
            )
        return self._fetch(partial(self._source, request))

    def _fetch(self, ask: Callable[[], HttpResponse]) -> HttpResponse:
        """On a thread whose requests are not caught again, and which the budget need not await."""
        asked = background.in_thread(ask)
        while not wait([asked], timeout=0.05).done:
            self._path.check_open()
        response = asked.result()
        # A provider's 401 may quote the key.
        body = redact(response.body.decode("latin-1"), set(self.secrets)).encode("latin-1")
        return replace(response, body=body)

    def _write(self, request: ModelRequest, told: Reply, passage: Passage) -> HttpResponse:
        true = passage.answers[-1] if passage.answers else None
        if true and told == true.reply:
            answer = true
        else:
            usage = (true and true.usage) or request.estimate(told)
            made = f"{request.key[:16]}{self._admitted:04}"
            answer = read_answer(
                request, write_reply(request, told, usage, made, self._now(), true)
            )
        self._stored.keep(passage.request, answer)
        return answer.http

    def _record(
        self,
        request: ModelRequest,
        passage: Passage,
        told: Reply | Failure,
        paid: bool,
        began: Moment,
        steps_before: int,
    ) -> None:
        path, model = self._path, request.conversation.model
        usages = [answer.usage for answer in passage.answers if answer.usage]
        if not passage.answers and isinstance(told, Reply) and told.defect not in _BROKEN:
            usages.append(request.estimate(told))  # A fault's own reply costs what it claims to.
        usage = _sum(usages) if usages else None
        true = passage.answers[-1] if passage.answers else None
        error = told if isinstance(told, Failure) else _BROKEN.get(told.defect or "")
        last = path.turns[-1] if path.turns else None
        asks_again = last is not None and (
            request.key == self._last_request
            or (_spoilt(last) and not path.progressed_since(last.steps_before))
        )
        # A fault that keeps giving one reply is one failure, though each call of it succeeds.
        stuck = last is not None and bool(passage.faults) and _spoilt(last) and told == last.told
        self._last_request = request.key
        if true and true.reply:
            self._last_answered = passage.request, true.reply
        turn = Turn(
            number=len(path.turns) + 1,
            tool="the model",
            args={"model": model, "api": request.wire.name, "stream": request.stream},
            told=told,
            true=(true.reply or true.failure) if true else NOTHING,
            error=error,
            began=began,
            ended=self._clock.moment,
            operation=last.operation if last and (asks_again or stuck) else str(len(path.turns)),
            keyed=True,
            faults=tuple(sorted(passage.faults)),
            symptoms=tuple(sorted(passage.symptoms)),
            steps_before=steps_before,
            usage=usage,
            dollars=prices.dollars(model, usage) if usage else 0.0,
            paid=paid,
            asks_again=asks_again,
            exchanges=len(self.exchanges),
            heard=self._news(request.conversation),
            unknown_tools=_not_offered(told, request.conversation),
        )
        path.add_turn(turn)
        if usage:
            self._charge(usage, turn.dollars)

    def _news(self, conversation: Conversation) -> tuple[str, ...]:
        texts = [message.text for message in conversation.messages if message.role != "assistant"]
        if conversation.tools != self._offered:
            self._offered = conversation.tools
            texts.append(json.dumps(conversation.tools, ensure_ascii=False))
        news = [text for text in dict.fromkeys(texts) if text not in self._heard]
        self._heard.update(news)
        secrets = self.secrets | own_secrets()
        return tuple(redact(text, secrets) for text in news)

    def _charge(self, usage: Usage, dollars: float | None) -> None:
        budget = self._budget
        self._tokens += usage.total
        self._dollars += dollars or 0
        if budget.tokens is not None and self._tokens > budget.tokens:
            self._path.exhaust(f"{budget.tokens} tokens")
        if budget.dollars is not None and self._dollars > budget.dollars:
            self._path.exhaust(f"${budget.dollars:g}")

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


def _not_offered(told: Reply | Failure, conversation: Conversation) -> tuple[str, ...]:
    # With no tools in the request, they are described in the prompt or kept by the provider.
    if isinstance(told, Failure) or not conversation.tools:
        return ()
    return tuple(call.name for call in told.calls if call.name not in conversation.tools)


def _spoilt(turn: Turn) -> bool:
    """Whether the agent did not get the words that the model gave."""
    told, true = turn.told, turn.true
    whole = (
        isinstance(told, Reply) and isinstance(true, Reply) and replace(told, defect=None) == true
    )
    return turn.error is not None or not whole


def _sum(usages: Sequence[Usage]) -> Usage:
    counts = zip(*((u.input, u.output, u.cache_read, u.cache_write) for u in usages), strict=True)
    sent, written, read, cached = map(sum, counts)
    return Usage(sent, written, read, cached, any(usage.estimated for usage in usages))
