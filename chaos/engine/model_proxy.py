"""Carries one trial's model calls through the layers:

transport -> steps -> rewriting -> metering and record -> faults -> recording -> provider or script
"""

import contextvars
import copy
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from chaos.core.calls import failure
from chaos.core.errors import ToolError
from chaos.core.fault import ModelFault
from chaos.core.model_messages import Reply
from chaos.core.redaction import redact
from chaos.core.secrets import api_keys_in, remember_request
from chaos.core.trajectory import Ending, Failure, FaultRecord, Turn
from chaos.engine.active_fault import ActiveFault, CallSeed
from chaos.engine.conversation_steps import ConversationSteps
from chaos.engine.generator_driver import run_to_end
from chaos.engine.model_calls import Delivery, OpenCalls
from chaos.engine.model_fetching import Fetched, Fetcher, ProviderCall, is_cancelled, without_keys
from chaos.engine.model_injection import ForgottenTurns, PendingTurn, ProviderError
from chaos.engine.model_limits import ModelLimits
from chaos.engine.model_metering import MeteringLayer
from chaos.engine.model_other_calls import OtherCallMeter
from chaos.engine.model_recording import KnownReplies, RecordingLayer
from chaos.engine.model_rewriting import RewritingLayer
from chaos.engine.model_stream_usage import UsageAsker
from chaos.engine.model_streaming import ClientChannel
from chaos.engine.model_turns import TurnRecorder
from chaos.engine.pipeline import ToolPipeline
from chaos.engine.provider_trouble import (
    CallStart,
    TroubleError,
    TroubleLog,
    subject_of,
    trouble_in,
    trouble_in_background,
)
from chaos.llm.call_kinds import is_telemetry
from chaos.llm.cassette import Exchange
from chaos.llm.debrief import ask_for_debrief
from chaos.llm.request import ModelRequest, ModelResponse, read_answer, wire_for, write_failure
from chaos.llm.sources import Provider, Script, ScriptedModel
from chaos.llm.spend_cap import Meter
from chaos.transports.http import TIMED_OUT, HttpRequest, HttpResponse
from chaos.transports.upstream import read_whole

_REDIRECTS = (307, 308)


@dataclass(frozen=True, kw_only=True)
class ModelSource:
    """What answers one trial's model calls."""

    model: Provider | Script
    known: KnownReplies
    meter: Meter


class ModelProxy:
    def __init__(
        self,
        pipeline: ToolPipeline,
        source: ModelSource,
        faults: Sequence[tuple[int, ModelFault]],
        seed: int,
    ) -> None:
        context, model = pipeline.context, source.model
        self._context, self._clock = context, context.clock
        self._model = (
            model if isinstance(model, Provider) else ScriptedModel(model, seed, self._now)
        )
        name = model.model if isinstance(model, Provider) else ""
        self._recording = RecordingLayer(context, source.known, pipeline.backend.task)
        self.rewriting = RewritingLayer(pipeline, name, self._now, self._recording.name_of)
        self.steps = ConversationSteps(pipeline)
        self._limits = ModelLimits(context, model, source.meter, replays=source.known.offline)
        self._metering = MeteringLayer(context, model, self._limits)
        self._others = OtherCallMeter(context, model, self._limits)
        self._usage = UsageAsker(model)
        self.background = self._limits.background
        self.other_calls = self._others.calls
        self.exchanges = self._recording.exchanges
        self.api_keys: set[str] = set()
        self._turns = TurnRecorder(context, self.exchanges, self._metering)
        self._faults = [ActiveFault(index, fault, seed) for index, fault in faults]
        self._forgotten = ForgottenTurns()
        self.trouble = TroubleLog(context)
        self._calls = OpenCalls(context)
        self._fetcher = Fetcher(context)
        self._lock = threading.Lock()
        self._last_answered: tuple[ModelRequest, Reply] | None = None

    def records(self) -> dict[int, FaultRecord]:
        return {active.index: active.record() for active in self._faults}

    def check_measured(self, ending: Ending) -> None:
        self._limits.check_measured(ending)

    def debrief(self) -> str | None:
        """Ask the model where it struggled, outside the trial's budget and record, if it can."""
        model = self._model
        if self._last_answered is None or self._recording.offline:
            return None

        return redact(str(ask_for_debrief(partial(self._pay_for, model), *self._last_answered)))

    @property
    def offline(self) -> bool:
        return self._recording.offline

    @property
    def reusable(self) -> list[Exchange]:
        """The exchanges that a twin's trial may replay: those before the model's first error."""
        failed = (turn for turn in self._context.turns if isinstance(turn.true, Failure))
        return self.exchanges[: next((turn.exchanges - 1 for turn in failed), None)]

    def close(self) -> None:
        self._calls.close()
        self.steps.finish()

    def discard(self) -> list[Exchange]:
        return self._recording.discard()

    async def ahandle(self, http: HttpRequest) -> HttpResponse:
        import asyncio

        client = self._accept(http)
        try:
            return await asyncio.wrap_future(client.response)
        except asyncio.CancelledError:
            client.leave()
            raise

    def handle(self, http: HttpRequest) -> HttpResponse:
        return self._accept(http).response.result()

    def _accept(self, http: HttpRequest) -> ClientChannel:
        if self._context.is_over:
            self._context.late_call_reporter().of_call("the model")
        self._context.check_open()
        self.api_keys.update(api_keys_in(http.headers))
        remember_request(http.url or http.target, http.headers)
        client = ClientChannel(http)
        # The rewriting layer asks whose call this is, which only the caller's context can say.
        self._calls.start(client, partial(self._work, client, contextvars.copy_context()))
        return client

    def _work(self, client: ClientChannel, caller: contextvars.Context) -> Delivery:
        http = client.http
        if made_up := self.rewriting.stored.answer_for_provider(http):
            return partial(client.answer, made_up)
        if (wire := wire_for(http.method, http.target)) is None:
            return self._other_call(client)
        try:
            asked = ModelRequest.parse(wire, http)
        except ToolError as error:
            if isinstance(self._model, Provider):
                return self._other_call(client)  # The provider may take what we cannot read.
            return partial(client.answer, write_failure(wire, failure(error)))
        request = caller.run(self.rewriting.rewrite, self.steps.take_results(asked))
        # If every call of a reply is held back from the agent, the model is asked again.
        while isinstance(outcome := self._turn(client, asked, request), ModelRequest):
            request = outcome
        return outcome

    def _other_call(self, client: ClientChannel) -> Delivery:
        """Forward a call such as embeddings. It is no turn, but its usage counts."""
        http, model = client.http, self._model
        call = ProviderCall(client, self._start(subject_of(http)), self.api_keys)

        def send() -> HttpResponse:
            assert isinstance(model, Provider)  # Otherwise it is answered or refused before.
            fetched = self._fetcher.fetch(call, partial(model.send, http), streams=False)
            if not is_telemetry(http.target):  # No agent depends on its answer.
                self._note_trouble(call, fetched)
            return fetched.http

        response = self._others.handle(http, send, self._recording.other_call)
        return partial(call.deliver, response, failed=response.status >= 400)

    def _note_trouble(self, call: ProviderCall, fetched: Fetched) -> None:
        if trouble := fetched.broke or trouble_in(fetched.http):
            self.trouble.failed(call.start, trouble)
            return
        self.trouble.answered(call.start)
        waiting = self.background.retrieved_by(call.client.http.target)
        if waiting and (trouble := trouble_in_background(fetched.http)):
            self.trouble.failed(replace(call.start, subject=waiting.conversation.messages), trouble)
            self._recording.withdraw(waiting.id)

    def _turn(
        self, client: ClientChannel, asked: ModelRequest, request: ModelRequest
    ) -> Delivery | ModelRequest:
        call = ProviderCall(client, self._start(request.conversation.messages), self.api_keys)
        forgotten = self._forgotten
        pending = PendingTurn(
            forgotten.remove_from(request), partial(self._ask, call), forgotten.forget
        )
        client.filter = partial(self._for_client, request)
        selected: list[tuple[ActiveFault, CallSeed]] = []
        told: Reply | Failure
        answer = None
        try:
            self._limits.admit_turn()
            with self._lock:
                selected = [(each, seed) for each in self._faults if (seed := each.select())]
                call.hold = bool(selected) or self.steps.may_hold_back
                forgotten = copy.deepcopy(forgotten) if selected else forgotten
            told = run_to_end(pending.through(selected))
        except TroubleError as error:
            self._take_back(pending, forgotten)
            return partial(call.deliver, error.response, failed=True)
        except ProviderError as error:
            told, response = error.failure, error.response.http
        except ToolError as error:
            told = failure(error)
            response = write_failure(request.wire, told)
        else:
            answer = self.rewriting.write_response(request, told, pending)
            response = answer.http
        stalls = isinstance(told, Reply) and told.defect == "stall"
        skipped = stalls and self._calls.skip_stall(client)
        turn = self._record(call, request, pending, told)
        if stalls or is_cancelled(response):
            return (
                partial(client.answer, TIMED_OUT) if skipped else partial(self._calls.stall, client)
            )
        if turn and answer and answer.reply and not turn.error:
            held, tools = self.rewriting.held, request.conversation.tools
            results = self.steps.give_calls(asked, tools, turn, answer.reply.calls)
            if (shown := held.hold(request, answer, results)) is None:
                return held.follow_up(request, answer, results)
            response = shown.http
        return partial(call.deliver, response, failed=isinstance(told, Failure))

    def _for_client(self, request: ModelRequest, chunks: Iterator[bytes]) -> Iterator[bytes]:
        return chunks if self._metering.from_script else self._usage.for_client(request, chunks)

    def _record(
        self, call: ProviderCall, request: ModelRequest, pending: PendingTurn, told: Reply | Failure
    ) -> Turn | None:
        start = call.start
        with self._lock:
            if self._calls.closed:
                return None
            if pending.answers and (reply := pending.answers[-1].reply):
                self._last_answered = pending.request, reply
                self.rewriting.note_answered(pending.request)
            turn = self._turns.make(request, pending, told, call.paid, start.moment, start.steps)
            self._context.add_turn(turn)
        # If a fault fails the retry, the provider has used up retries that the agent may need.
        if pending.answers and not (turn.error and turn.faults):
            self.trouble.answered(start)
        self._metering.charge(turn)
        return turn

    def _take_back(self, pending: PendingTurn, forgotten: ForgottenTurns) -> None:
        """Make a call that the provider failed count for nothing, so its retry takes its place."""
        with self._lock:
            self._context.model_calls -= 1
            self._forgotten = forgotten
            for active in self._faults:
                active.put_back(fired=active.index in pending.faults)

    def _start(self, subject: object) -> CallStart:
        return CallStart(subject, self._clock.moment, len(self._context.steps))

    def _ask(self, call: ProviderCall, request: ModelRequest) -> ModelResponse:
        known, model = self._recording.look_up(request), self._model
        real = isinstance(model, Provider)
        if known:
            fetched = Fetched(known.http, known.seconds, cut=True)
            real = not (known.scripted or isinstance(model, ScriptedModel))
            self._clock.add_wall_time(known.seconds)
            answer = self._metering.measure(request, fetched.read(request), known)
        else:
            with self._metering.paying(request):
                call.paid = True
                if isinstance(model, Provider):
                    send = partial(self._usage.send, request, model)
                    fetched = self._fetcher.fetch(call, send, streams=request.stream)
                else:
                    fetched = self._fetcher.from_script(call, partial(model, request))
                answer = self._metering.measure(request, fetched.read(request))
        if is_cancelled(fetched.http):
            answer = replace(answer, http=fetched.http, reply=None, error=None)
        elif real and fetched.http.status in _REDIRECTS:  # The client's next request is the turn.
            raise TroubleError(Failure(fetched.http.status, "a redirect"), fetched.http)
        elif real and (trouble := fetched.broke or trouble_in(fetched.http, answer)):
            self.trouble.failed(call.start, trouble)
            self._recording.keep_trouble(request, without_keys(fetched.http, self.api_keys))
            raise TroubleError(trouble, fetched.http)
        if not self._calls.closed:
            kept = replace(answer, http=without_keys(answer.http, self.api_keys))
            self._recording.keep(request, kept, fetched.seconds)
        return answer

    def _pay_for(self, model: Provider | ScriptedModel, request: ModelRequest) -> ModelResponse:
        with self._metering.paying(request):
            http = model.send(request.http) if isinstance(model, Provider) else model(request)
            answer = read_answer(request, without_keys(read_whole(http), self.api_keys))
            return self._metering.measure(request, answer)

    def _now(self) -> int:
        return int(self._clock.instant(self._clock.elapsed).timestamp())
