"""The recording layer of the model proxy: replays known replies, and keeps new ones."""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from textwrap import indent
from urllib.parse import urlsplit

from chaos.core.equality import canonical
from chaos.core.redaction import excerpt, redact
from chaos.engine.context import TrialContext
from chaos.llm.aws_event_stream import edit_as_text
from chaos.llm.call_kinds import CallKind, kind_of
from chaos.llm.cassette import Break, Cassette, Exchange, as_text
from chaos.llm.cassette_recorder import TrialRecorder
from chaos.llm.cassette_redaction import SecretMasker
from chaos.llm.recorded_calls import changes_nothing, is_always_recorded, is_compaction
from chaos.llm.request import ModelRequest, ModelResponse, read_answer
from chaos.llm.request_diff import differences, distance
from chaos.llm.request_key import NormalRequest, TrialFacts, whole_body_key
from chaos.llm.request_outline import Outliner
from chaos.transports.http import HttpRequest, HttpResponse, json_response

_BREAKS: dict[str | None, Break] = {"dropped": "dropped", "severed": "severed"}
_HOW_TO_MEND = (
    "To record only what is missing, give record= and replay= the same path, or --chaos-record "
    "and --chaos-replay the same folder."
)


@dataclass(frozen=True, kw_only=True)
class KnownReplies:
    """What may answer one trial's model calls in place of the model, and where new replies go."""

    twin: Sequence[Exchange] = ()
    recorded: Sequence[Exchange] = ()
    outlines: Callable[[], list[list[str]]] = list
    """Returns the outlines of the recorded requests."""
    offline: bool = False
    """Whether a request that was not recorded is an error."""
    has_every_call: bool = False
    """Whether there is a recording, in a format that also holds the calls that are no turn."""
    recorder: TrialRecorder | None = None
    provider: str | None = ""
    """The provider's base URL, which may be empty. None for a scripted model."""


@dataclass(frozen=True)
class KnownReply:
    """A reply from a recording or a twin, with what is known of the call that first got it."""

    http: HttpResponse
    seconds: float
    """How long the provider took."""
    host: str
    """The provider's host, for the price. It is empty if that is not known."""
    scripted: bool
    """Whether a scripted model gave it, so that it has no price."""
    dollars: float | None


@dataclass(frozen=True)
class _Found:
    exchange: Exchange
    source: str


class RecordingLayer:
    def __init__(self, context: TrialContext, known: KnownReplies, task: str) -> None:
        self.exchanges: list[Exchange] = []
        """What a later trial may reuse."""
        self.offline = known.offline
        self._context = context
        self._known = known
        self._task = task
        self._lock = threading.Lock()
        self._masker = SecretMasker()
        self._outliner = Outliner()
        self._found: dict[int, tuple[ModelRequest, _Found]] = {}
        self._results: dict[int, str] = {}
        self._troubles: list[tuple[ModelRequest, Exchange]] = []
        self._calls = 0
        self._twin: Cassette | None = Cassette(known.twin) if known.twin else None
        self._recorded = Cassette(known.recorded)
        self._has_format_1 = any(each.is_format_1 for each in (*known.twin, *known.recorded))

    def name_of(self, request: ModelRequest) -> str:
        """Return what the ids in a fault's own reply derive from, as later requests hold them."""
        return whole_body_key(request.text) if self._has_format_1 else request.key

    def look_up(self, request: ModelRequest) -> KnownReply | None:
        """Return the known reply to a request, or None if the model is to be asked."""
        if not (self._twin or self._known.recorded or self.offline):
            return None

        def is_reply(exchange: Exchange) -> bool:
            if exchange.is_reply and exchange.is_format_1:  # It does not mark an error in a stream.
                return not read_answer(request, exchange.response).failure
            return exchange.is_reply

        normal = request.normal
        with self._lock:
            self._read(normal, _prompts(request))
            old_keys = [whole_body_key(request.text)] if self._has_format_1 else []
            found = self._find(normal, request.http, old_keys, is_reply, turn=True)
            if found is None:
                if self.offline:
                    last = "".join(each.text for each in request.conversation.messages[-1:])
                    call = f"Model call {len(self._context.turns) + 1}"
                    raise self._miss(call, normal, f"Its last message is {excerpt(last, 200)}.")
                return None
            self._found[id(request)] = request, found
            exchange = found.exchange
            http = self._unmasked(exchange, normal, lambda: request.text)
        return KnownReply(
            http, exchange.seconds, exchange.host, exchange.scripted, exchange.dollars
        )

    def keep(self, request: ModelRequest, answer: ModelResponse, seconds: float = 0.0) -> None:
        """Keep an answer, new or looked up. `seconds` is how long the provider took over it."""
        with self._lock:
            _, found = self._found.pop(id(request), (None, None))
            self._read(request.normal, _prompts(request))
            for call in answer.reply.calls if answer.reply else ():
                self._masker.read_data(call.arguments)
            if found and not found.exchange.is_format_1:
                exchange = found.exchange
            else:
                exchange = replace(
                    self._exchange(request.normal, request.http, answer.http),
                    seconds=round(seconds, 3),
                    dollars=answer.dollars,
                )
                if answer.failure:
                    exchange = replace(exchange, failed=True)
            self.exchanges.append(exchange)
            self._record_detours(request)
            self._record(exchange, request.normal, found)

    def keep_trouble(self, request: ModelRequest, http: HttpResponse) -> None:
        """Note that the provider failed a call. It is recorded only if the agent went another way.

        An agent that fell back on another model must meet the error again in a replay.
        """
        with self._lock:
            self._found.pop(id(request), None)
            if self._known.recorder:
                self._read(request.normal, _prompts(request))
                exchange = self._exchange(request.normal, request.http, http)
                self._troubles.append((request, replace(exchange, failed=True)))

    def _record_detours(self, answered: ModelRequest) -> None:
        troubles, self._troubles = self._troubles, []
        for request, exchange in troubles:
            if request.key != answered.key:
                self._record(exchange, request.normal, None)

    def withdraw(self, response_id: str) -> None:
        """Keep a later trial from reusing a background response that the provider then failed."""
        with self._lock:
            self.exchanges[:] = (
                replace(each, failed=True) if f'"{response_id}"' in each.body else each
                for each in self.exchanges[:]
            )

    def discard(self) -> list[Exchange]:
        """Forget what this play of a trial has recorded. Return what the next play may reuse."""
        if self._known.recorder:
            self._known.recorder.discarded = True
        # If it had not yet left its twin's path, the rest of that path is still to be followed.
        ahead = self._known.twin if self._twin else ()
        return [*self.exchanges, *(each for each in ahead if each not in self.exchanges)]

    def other_call(self, http: HttpRequest, send: Callable[[], HttpResponse]) -> HttpResponse:
        """Answer a call that is no turn, such as embeddings. `send` asks the provider."""
        # Later requests hold what a compaction returns, so a trial needs its twin's.
        is_reused = is_compaction(http.target)
        if not (is_reused or self.offline or self._known.recorder):
            return send()
        normal, found = NormalRequest.of_other_call(http), None
        with self._lock:
            self._read(normal, [normal.stable_text])
            if self.offline or changes_nothing(http.method, http.target):
                found = self._find(normal, http, [], lambda each: each.is_reply, turn=False)
            if found is None and self.offline:
                return self._other_miss(http, normal)
            response = found and self._unmasked(found.exchange, normal, str)
        response = response or send()
        with self._lock:
            exchange = found.exchange if found else self._exchange(normal, http, response)
            exchange = replace(exchange, turn=False)
            self.exchanges += [exchange] * is_reused
            self._record(exchange, normal, found)
        return response

    def _find(
        self,
        request: NormalRequest,
        http: HttpRequest,
        old_keys: Sequence[str],
        is_reply: Callable[[Exchange], bool],
        *,
        turn: bool,
    ) -> _Found | None:
        keys = request.keys(self._facts())
        strict = [keys.exact, keys.by_clock, *old_keys]
        # After a fault, a date that the agent calls the present may be the fault's doing.
        is_faulted = keys.by_label != keys.exact and any(s.faults for s in self._context.steps)
        loose = [*strict, keys.by_label]
        twins, was_asked = None, False
        while self._twin and (twins := self._twin.take(strict if is_faulted else loose)):
            was_asked = True
            if is_reply(twins):
                break
        if turn and not was_asked:
            self._twin = None  # From here on this trial is a run of its own.
        error = None
        while recorded := self._recorded.take(loose):
            if is_reply(recorded):
                if self.offline or self._is_from_this_model(recorded, http):
                    return _Found(recorded, "recording")
            elif self.offline:
                # A provider's error is passed over if a retry got an answer.
                error = recorded
                is_providers = recorded.failed and not (recorded.scripted or recorded.is_format_1)
                if not (is_providers and self._recorded.has_reply(loose)):
                    break
        if error:
            return _Found(error, "recording")
        return _Found(twins, "twin") if twins else None

    def _is_from_this_model(self, exchange: Exchange, http: HttpRequest) -> bool:
        if (host := self._host(http)) is None:
            return True
        return not exchange.scripted and exchange.host in ("", host)

    def _host(self, http: HttpRequest) -> str | None:
        """Return the host that would answer a request, or None for a scripted model."""
        provider = self._known.provider
        return None if provider is None else urlsplit(http.url or provider).hostname or ""

    def _exchange(self, request: NormalRequest, http: HttpRequest, got: HttpResponse) -> Exchange:
        keys = request.keys(self._facts())
        mask = partial(self._masker.mask, request=request, sent=http.body)
        body, encoding = as_text(edit_as_text(got.body, mask, frame=False))
        host = self._host(http)
        return Exchange(
            keys.by_clock,
            got.status,
            got.header("content-type"),
            body,
            encoding,
            aliases=" ".join(sorted({keys.exact, keys.by_label} - {keys.by_clock})),
            host=host or "",
            scripted=host is None,
            failed=bool(got.broken) or got.status >= 400,
            broken=_BREAKS.get(got.broken),
        )

    def _unmasked(
        self, exchange: Exchange, request: NormalRequest, whole: Callable[[], str]
    ) -> HttpResponse:
        response = exchange.response
        unmask = partial(self._masker.unmask, request=request, whole=whole)
        return replace(response, body=edit_as_text(response.body, unmask))

    def _record(self, exchange: Exchange, request: NormalRequest, found: _Found | None) -> None:
        self._calls += 1
        if recorder := self._known.recorder:
            source = found.source if found else "model"
            recorder.add(exchange, self._outline(request), self._masker.credentials, source)

    def _read(self, request: NormalRequest, texts: Iterable[str]) -> None:
        for step in tuple(self._context.steps):
            self._masker.read_step(step.number, step.args, step.told)
        self._masker.read_request(request, texts)

    def _facts(self) -> TrialFacts:
        def results() -> str:
            for step in tuple(self._context.steps):
                # The agent's own tool may have read the real clock.
                is_ours = not step.tool or not step.tool.in_agent or step.faults
                if is_ours and step.number not in self._results and step.told is not None:
                    self._results[step.number] = canonical(step.told)
            return "\n".join(self._results.values())

        return TrialFacts(self._task, results, self._context.clock.wall)

    def _outline(self, request: NormalRequest) -> list[str]:
        return self._outliner.lines(*request.shown(self._facts()), self._masker.credentials)

    def _other_miss(self, http: HttpRequest, request: NormalRequest) -> HttpResponse:
        """`OtherCallMeter` passes a free call on after a `LookupError`, as format 1 needs."""
        call = redact(f"The call {http.method} {http.target.partition('?')[0]}")
        if not self._known.has_every_call:
            raise self._miss(call, request, "")
        kind = kind_of(http.method, self._host(http) or "", http.target, http.headers)
        if kind is not CallKind.FREE or is_always_recorded(http.target):
            self._context.fail(self._miss(call, request, ""))
        # What is left is a client's telemetry and the like, which differs on every run.
        return json_response(404, {"error": {"message": f"{call} is not in the recording."}})

    def _miss(self, call: str, request: NormalRequest, fallback: str) -> LookupError:
        asked, outlines = self._outline(request), self._known.outlines()
        name = self._context.name
        if not self._known.recorded:
            why = f"It has no model calls of {name}. {fallback}"
        elif not any(outlines):
            why = f"It is in format 1, which has no requests to compare. {fallback}"
        else:
            # Of two that are as near, the one that was made at this point of the trial.
            nearest = min(
                range(len(outlines)),
                key=lambda at: (distance(outlines[at], asked), abs(at - self._calls)),
            )
            if lines := differences(outlines[nearest], asked):
                why = f"Against the nearest, recorded call {nearest + 1} (- then, + now):"
                why += "\n" + indent("\n".join(lines), "  ")
            else:
                why = (
                    f"It reads the same as recorded call {nearest + 1}. Either that was made fewer "
                    "times, or they differ in a secret, or in a date that is not the present."
                )
        return LookupError(
            f"{call} of {name} is not in the recording. {why.strip()}\n{_HOW_TO_MEND}"
        )


def _prompts(request: ModelRequest) -> Iterable[str]:
    return (each.text for each in request.conversation.messages if each.role != "assistant")
