"""Gets one call's reply from a provider, and says whether the provider failed to give it."""

import re
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from chaos.core.clock import real_monotonic
from chaos.core.model_messages import Reply
from chaos.core.redaction import strike
from chaos.core.trajectory import Failure
from chaos.engine.context import TrialContext
from chaos.engine.model_download import Download
from chaos.engine.model_streaming import ClientChannel, is_stream
from chaos.engine.provider_trouble import CallStart
from chaos.llm.aws_event_stream import edit_as_text
from chaos.llm.request import ENDED_EARLY, ModelRequest, ModelResponse, read_answer
from chaos.llm.wire_format import PARSE_ERRORS, check_texts
from chaos.transports.http import DROPPED, TIMED_OUT, HttpResponse
from chaos.transports.upstream import UpstreamError

# A client that leaves after a shorter silence than these has chosen to, and has not timed out.
_SILENCE_BEFORE_REPLY, _SILENCE_IN_REPLY, _SILENCE_WITH_LONGER_TIMEOUT = 0.1, 0.25, 1.0
CANCELLED = HttpResponse(499, {}, b"The client cancelled the call.")
"""Stands for the reply to such a call in the record. A replay of it waits to be cancelled too."""
_AFTER_AN_EVENT = re.compile(rb"(?<=\n\n)|(?<=\r\n\r\n)")


@dataclass(frozen=True)
class Fetched:
    """What came of asking.

    Attributes:
        http: The response, or as much of it as arrived.
        broke: How the connection failed, if it did.
        billed: Whether the provider may charge for it.
        cut: If the stream has no end, that is because the client stopped reading it.
    """

    http: HttpResponse
    seconds: float
    broke: Failure | None = None
    billed: bool = True
    cut: bool = False

    def read(self, request: ModelRequest) -> ModelResponse:
        """Parse it. A call that the client gave up on is billed as an empty reply would be."""
        unanswered = is_cancelled(self.http) or (self.billed and self.http.broken)
        answer = read_answer(request, HttpResponse(200, {}, b"") if unanswered else self.http)
        if not (self.cut and answer.error == ENDED_EARLY):
            return answer
        reply = Reply()
        with suppress(*PARSE_ERRORS):
            so_far = request.wire.read(answer.response)
            check_texts(calls=so_far.calls)
            reply = so_far
        return replace(answer, reply=reply, error=None)


@dataclass
class ProviderCall:
    """One call of the agent's, on its way to whatever answers it.

    Attributes:
        keys: The API keys that the trial's clients have sent.
        hold: A fault may change the reply, so none of it can be passed on as it comes.
        paid: The model was asked.
    """

    client: ClientChannel
    start: CallStart
    keys: set[str]
    hold: bool = False
    paid: bool = False
    download: Download | None = None

    def deliver(self, response: HttpResponse, *, failed: bool) -> None:
        """Send the client what it does not have yet. If that is an error, it may quote a key."""
        download = self.download
        broke = download and download.head and download.error and not download.is_whole
        if download and (download.is_passing or (broke and (failed or not self.hold))):
            download.release(partial(_strike, keys=self.keys) if failed else None)
        elif is_stream(response) and not (self.paid or self.hold or failed or download):
            self._replay_stream(response)
        else:
            self.client.answer(without_keys(response, self.keys) if failed else response)

    def _replay_stream(self, response: HttpResponse) -> None:
        """Send a known reply an event at a time, as the provider did."""
        self.client.begin(response)
        for event in filter(None, _AFTER_AN_EVENT.split(response.body)):
            self.client.send(event)
        self.client.end()


def is_cancelled(response: HttpResponse) -> bool:
    return (response.status, response.body) == (CANCELLED.status, CANCELLED.body)


def without_keys(response: HttpResponse, keys: set[str]) -> HttpResponse:
    body = _strike(response.body, keys)
    return response if body == response.body else replace(response, body=body)


def _strike(data: bytes, keys: set[str]) -> bytes:
    return edit_as_text(
        data, lambda text: strike(text.decode("latin-1"), set(keys)).encode("latin-1")
    )


class Fetcher:
    """Makes one trial's calls to its provider."""

    def __init__(self, context: TrialContext) -> None:
        self._context = context
        self._busy: list[tuple[float, float]] = []
        self._lock = threading.Lock()

    def fetch(
        self, call: ProviderCall, send: Callable[[], HttpResponse], *, streams: bool
    ) -> Fetched:
        client, began = call.client, real_monotonic()
        download = call.download = Download(client, streams=streams, hold=call.hold)
        with self._context.clock.charging:
            download.start(send)
            download.wait()
            silence = self._timed_out_after(client, download)
            if client.left and silence is None and not download.has_streamed:
                # Nobody waits for this reply, but it will be paid for.
                client.settled.set()
                download.wait_to_the_end()
        error, http = download.error, download.response
        if error is not None and not isinstance(error, UpstreamError):
            raise error
        if download.is_whole or (silence is None and http and (client.left or not error)):
            assert http is not None
            return Fetched(http, self._seconds_since(began), cut=client.left)
        if silence is not None:
            waited = f"The provider had sent nothing for {silence:.1f} s when the client left."
            return Fetched(http or TIMED_OUT, 0.0, Failure(504, waited))
        if client.left:
            return Fetched(CANCELLED, self._seconds_since(began))
        failed = error.response if error else DROPPED
        timed_out = failed is TIMED_OUT or "Timeout" in type(failed.exception).__name__
        failure = Failure(504 if timed_out else 502, str(error))
        return Fetched(http or failed, 0.0, failure, billed=timed_out or http is not None)

    def from_script(self, call: ProviderCall, ask: Callable[[], HttpResponse]) -> Fetched:
        began = real_monotonic()
        call.client.settled.set()  # A script that hangs is left behind.
        with self._context.clock.charging:
            return Fetched(ask(), self._seconds_since(began))

    def _seconds_since(self, began: float) -> float:
        """Return a call's time, less what parallel calls have counted, so that times add up."""
        with self._lock:
            busy, ended, counted, start = self._busy, real_monotonic(), 0.0, began
            while busy and busy[-1][1] > began:
                first, last = busy.pop()
                counted += last - max(first, began)
                start = min(start, first)
            busy.append((start, ended))
        return ended - began - counted

    def _timed_out_after(self, client: ClientChannel, download: Download) -> float | None:
        """Return how long the provider had been silent, if that is why the client left."""
        if isinstance(download.error, UpstreamError) and download.error.hung_up:
            client.leave()
        if not client.left_waiting or download.is_whole:
            return None
        silence, context, timeout = (
            real_monotonic() - download.progressed,
            self._context,
            client.timeout,
        )
        if context.stopped:
            # An agent that loops is nearly always in a call when its time runs out.
            return silence if silence >= context.budget.seconds / 2 else None
        if timeout and silence >= 0.9 * timeout:
            return silence
        if self._busy and self._busy[-1][1] > download.progressed:
            return None  # The agent had another call's answer, and no more need of this one.
        least = _SILENCE_WITH_LONGER_TIMEOUT if timeout else _SILENCE_IN_REPLY
        return (
            silence
            if silence >= (least if download.has_streamed else _SILENCE_BEFORE_REPLY)
            else None
        )
