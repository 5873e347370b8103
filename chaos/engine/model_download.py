"""Reads a provider's reply as it arrives, and decides how much of it the client may have yet."""

import re
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial

from chaos.core import threads
from chaos.core.clock import real_monotonic
from chaos.engine.context import POLL_SECONDS
from chaos.engine.model_streaming import ClientChannel, is_stream
from chaos.llm.aws_event_stream import write_frame
from chaos.transports.http import HttpResponse
from chaos.transports.upstream import UpstreamError

# Inside a JSON string a quote or a line break is escaped, so the model's own words cannot match.
_END_MARK = re.compile(
    rb'\ndata: ?\[DONE(?P<done>\])|"(?:'
    rb'(?P<last>message_stop|response\.(?:completed|failed|incomplete))"'
    rb"|eyJ0eXBlIjoibWVzc2FnZV9kZWx0"  # Anthropic's message_delta, in Bedrock's base64.
    rb'|(?:finish_reason|finishReason|stop_reason|stopReason)": ?"|error"(?:: ?["{]|[,}]))'
)
"""An event on which a client may act as if the reply were over. A named group marks the last."""
_LONGEST_MARK = 32


class Download:
    """A stream is passed on as it comes, up to the event that tells the client it is complete.

    That event waits for `release`, so that the call is on record before the client can act on it.
    With `hold`, all of the reply waits, as a fault may yet change it.

    Attributes:
        head: The status and headers, once they are in.
        error: What broke the reply off.
        progressed: When the provider was last heard from, or else was asked.
    """

    def __init__(self, client: ClientChannel, *, streams: bool, hold: bool) -> None:
        self.head: HttpResponse | None = None
        self.error: BaseException | None = None
        self.progressed = real_monotonic()
        self.is_passing = False
        self._client, self._streams, self._hold = client, streams, hold
        self._chunks: list[bytes] = []
        self._tail = b""
        self._sent = 0
        self._held_since: float | None = None
        self._complete = self._ended = self._released = False
        self._lock = threading.Lock()

    @property
    def response(self) -> HttpResponse | None:
        """What has arrived so far."""
        return self.head and replace(self.head, body=b"".join(self._chunks[:]))

    @property
    def is_whole(self) -> bool:
        return self._complete or (self._ended and self.error is None)

    @property
    def has_streamed(self) -> bool:
        return self.head is not None and self._streams

    def start(self, send: Callable[[], HttpResponse]) -> None:
        """Read on a thread that is not intercepted, and that can be left behind."""
        self._reading = threads.in_thread(partial(self._read, send))

    def wait(self) -> None:
        """Return when the reply is over, or the client has left."""
        client = self._client
        while True:
            client.wake.wait(POLL_SECONDS)
            client.wake.clear()
            if self._ended or client.notice_hang_up() or self._keep_client():
                return

    def wait_to_the_end(self) -> None:
        self._reading.result()

    def release(self, change: Callable[[bytes], bytes] | None = None) -> None:
        """Send what has been held back, and whatever follows it."""
        with self._lock:
            self._released = True
            assert self.head is not None
            self._client.begin(self.head)
            self._flush(change)
            if self._ended:
                self._end()

    def _read(self, send: Callable[[], HttpResponse]) -> None:
        client = self._client
        try:
            response = send()
            self.progressed = real_monotonic()
            self.head = head = replace(response, body=b"", stream=None)
            self._streams = head.status < 300 and (self._streams or is_stream(head))
            if self._streams and not self._hold:
                self.is_passing = True
                client.begin(head)
            if response.stream is None:
                self._add(response.body)
            else:
                with closing(response.stream):
                    for chunk in response.stream:
                        self._add(chunk)
                        # Hanging up stops a stream's cost. Any other reply is paid for anyway.
                        if client.left and self._streams and not self._complete:
                            break
        except BaseException as error:
            self.error = error
        with self._lock:
            self._ended = True
            if self._released:
                self._end()
        client.wake.set()

    def _add(self, chunk: bytes) -> None:
        with self._lock:
            self.progressed = now = real_monotonic()
            if self._streams:
                seen = self._tail + chunk
                self._tail = seen[-_LONGEST_MARK:]
                for mark in _END_MARK.finditer(seen):
                    if mark.end() > len(seen) - len(chunk):
                        self._complete = self._complete or mark.lastgroup is not None
                        self._held_since = self._held_since or now
            self._chunks.append(chunk)
            if self._released or (self.is_passing and self._held_since is None):
                self._flush()

    def _keep_client(self) -> bool:
        """Keep the client from timing out on our account. Return True if the reply is over."""
        client, now = self._client, real_monotonic()
        with self._lock:
            if self.head is None or self.head.status >= 300:
                return False
            # A provider may leave the connection open after its last event.
            if self._complete and self._chunks[-1].endswith(b"\n"):
                return now - self.progressed >= min(client.patience, 0.25)
            if self.is_passing:
                if self._held_since and now - self._held_since >= client.patience:
                    self._held_since = None
                    self._flush()
            elif client.over_socket and client.last_sent < min(
                self.progressed, now - client.patience
            ):
                self._show_progress(self.head)
        return False

    def _show_progress(self, head: HttpResponse) -> None:
        if not self._hold:
            self.is_passing = True
            self._client.begin(head)
            self._flush()
        elif self._client.response.done():
            self._client.send(_keep_alive(head))
        else:
            self._client.begin(head)

    def _flush(self, change: Callable[[bytes], bytes] | None = None) -> None:
        for chunk in self._chunks[self._sent :]:
            self._client.send(change(chunk) if change else chunk)
        self._sent = len(self._chunks)

    def _end(self) -> None:
        broken = isinstance(self.error, UpstreamError) and not self._complete
        self._client.end(self.error if broken else None)


def _keep_alive(head: HttpResponse) -> bytes:
    """Return bytes that a client reads and ignores. Google's SDK would fail on an SSE comment."""
    if "amazon.eventstream" not in head.header("content-type"):
        return b"\n\n"
    return write_frame({":event-type": "keepAlive", ":message-type": "event"}, b"{}")
