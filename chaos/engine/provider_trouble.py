"""Tells a provider's own failures from the agent's, and whether the agent got past them."""

import json
import re
import threading
from contextlib import suppress
from dataclasses import dataclass, replace

from chaos.core.errors import ToolError
from chaos.core.trajectory import Failure, Moment, ProviderTrouble, is_retryable
from chaos.engine.context import TrialContext
from chaos.engine.model_streaming import is_stream
from chaos.llm.call_cost import merged_events
from chaos.llm.call_kinds import counts_tokens
from chaos.llm.openai_responses import ResponsesFormat
from chaos.llm.request import ModelResponse
from chaos.llm.wire_format import PARSE_ERRORS
from chaos.transports.http import HttpRequest, HttpResponse

# The key, the account or a gateway. Bedrock reports a model's own error as 424.
_NOT_THE_REQUEST = (401, 402, 403, 407, 424, 498)
# Gemini and Anthropic report these with a 400.
_ACCOUNT_ERROR = re.compile(r"API key (not valid|expired)|credit balance is too low")
_MOST_ERRORS = 100


class TroubleError(ToolError):
    """A real provider failed or redirected the call. The client gets `response` as it came."""

    def __init__(self, failure: Failure, response: HttpResponse) -> None:
        status = failure.status if 400 <= failure.status < 600 else 502
        super().__init__(failure.message, status, failure.retry_after)
        self.response = response


def trouble_in(http: HttpResponse, answer: ModelResponse | None = None) -> Failure | None:
    """Return the failure in a provider's response, unless the request is to blame for it."""
    failure = (answer or ModelResponse(http)).failure
    if failure is None:
        is_unread = answer and not (answer.reply or answer.events) and http.status < 300
        return _in_place_of_a_reply(http) if is_unread else None
    status = failure.status
    about_account = status == 400 and _ACCOUNT_ERROR.search(failure.message)
    if not (is_retryable(status) or status in _NOT_THE_REQUEST or about_account):
        return None
    milliseconds = http.header("retry-after-ms")
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", milliseconds):
        return replace(failure, retry_after=float(milliseconds) / 1000)
    return failure


def _in_place_of_a_reply(http: HttpResponse) -> Failure | None:
    """JSON that we cannot read may be fine by the client. Anything else is a gateway's doing."""
    if "html" in http.header("content-type"):
        return Failure(502, "an HTML page")
    if is_stream(http) or http.header("content-encoding"):
        return None
    try:
        json.loads(text := http.body.decode("utf-8-sig", "replace"))
    except ValueError:
        return Failure(502, f"a reply that is not JSON: {text!r:.200}")
    return None


def subject_of(http: HttpRequest) -> object:
    """Return the `CallStart.subject` of a call that is no turn."""
    needed = http.method == "POST" and not counts_tokens(http.target)
    return (http.target.partition("?")[0], http.body) if needed else None


def trouble_in_background(http: HttpResponse) -> Failure | None:
    """Return the provider's failure that a retrieved background response reports, if any."""
    with suppress(*PARSE_ERRORS):
        error = ResponsesFormat().failure(merged_events(http.body))
        return trouble_in(http, ModelResponse(http, error=error))
    return None


@dataclass(frozen=True)
class CallStart:
    """The start of a call.

    Attributes:
        subject: Equal for a call and its retries, even on another model. None if the agent can
            do without the answer, as when it lists models, so that any later answer will do.
        steps: How many steps had been made.
    """

    subject: object
    moment: Moment
    steps: int


@dataclass(frozen=True)
class _FailedCall:
    start: CallStart
    failure: Failure
    ended: float


class TroubleLog:
    """One trial's failed provider calls. They are no turns, so scoring never sees them."""

    def __init__(self, context: TrialContext) -> None:
        self._context = context
        self._record = ProviderTrouble()
        self._open: list[_FailedCall] = []
        self._lock = threading.Lock()

    @property
    def record(self) -> ProviderTrouble:
        return self._record

    @property
    def unresolved(self) -> Failure | None:
        """The latest failure that the agent's own retries did not get past."""
        return self._open[-1].failure if self._open else None

    def failed(self, start: CallStart, failure: Failure) -> None:
        context = self._context
        with self._lock:
            self._open.append(_FailedCall(start, failure, context.clock.wall))
            self._record = record = replace(self._record, errors=(*self._record.errors, failure))
            context.provider_is_failing = True
        if len(self._open) >= _MOST_ERRORS or len(record.errors) >= 10 * _MOST_ERRORS:
            context.exhaust(f"{len(record.errors)} errors of the provider")

    def answered(self, start: CallStart) -> None:
        """Note that the provider has answered a call, which may be the retry of failed ones."""
        with self._lock:
            past = [each for each in self._open if self._is_retry(start, each)]
            if not past:
                return
            self._open = [each for each in self._open if each not in past]
            self._context.provider_is_failing = bool(self._open)
            delays = self._record.delays
            since = [each.start.moment for each in past if each.start.subject is not None]
            if not since:
                return
            began = min(since, key=lambda moment: moment.wall)
            if delays and delays[-1][1].wall > began.wall:  # Parallel calls share one delay.
                began = delays[-1][1]
            if began.wall < start.moment.wall:
                self._context.clock.refund(start.moment.wall - began.wall)
                self._record = replace(self._record, delays=(*delays, (began, start.moment)))

    def _is_retry(self, start: CallStart, failed: _FailedCall) -> bool:
        if failed.ended > start.moment.wall or failed.start.subject not in (None, start.subject):
            return False
        # An agent that handed over or began its work again has steps that the trouble caused.
        steps = self._context.steps
        done = {(step.name, step.operation) for step in steps[: failed.start.steps]}
        return failed.start.subject is None or not any(
            step.hands_over or (step.name, step.operation) in done
            for step in steps[failed.start.steps : start.steps]
        )
