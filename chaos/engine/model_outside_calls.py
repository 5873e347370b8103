"""Counts the model calls that are no trial's, as in a goal, a hook or a fixture.

They go to their provider as they are. No fault, recording or budget applies to them.
"""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

from chaos.core import threads
from chaos.core.errors import ToolError
from chaos.core.model_messages import Reply
from chaos.engine.model_account import as_record, quote_for
from chaos.engine.model_interception import model_intercept_rules, pass_on
from chaos.engine.model_relay import relaying_children
from chaos.engine.model_stream_usage import UsageAsker
from chaos.llm import call_cost, prices
from chaos.llm.call_kinds import CallKind, cannot_be_carried, described, kind_of
from chaos.llm.request import ModelRequest, read_answer, wire_for
from chaos.llm.sources import Provider
from chaos.llm.spend_cap import Meter
from chaos.report.spend_records import SpendRecord
from chaos.transports import intercept
from chaos.transports.http import HttpRequest, HttpResponse
from chaos.transports.sending import Chunks, UpstreamError


@contextmanager
def counting_outside_trials(
    meter: Callable[[], Meter], provider: Provider, *, capped: bool
) -> Iterator[None]:
    """During the block, count such calls on the `meter`, and relay those of child processes."""
    service = _OutsideCalls(meter, provider)
    rules = model_intercept_rules(service, provider, lambda _: False, limited=True, recorded=False)
    rules = rules if capped else [_without_refusals(rule) for rule in rules]
    with (
        intercept.patched_clients,
        intercept.answering_outside_trials(rules),
        relaying_children,
        closing(service),
    ):
        yield


def _without_refusals(rule: intercept.InterceptRule) -> intercept.InterceptRule:
    return replace(rule, wants=lambda *call: not cannot_be_carried(call[3]) and rule.wants(*call))


class _OutsideCalls:
    def __init__(self, meter: Callable[[], Meter], provider: Provider) -> None:
        self._meter, self._provider = meter, provider
        self._usage = UsageAsker(provider)
        self._streams: set[Chunks] = set()

    def close(self) -> None:
        """Count the streams that their clients never closed."""
        for stream in [*self._streams]:
            with suppress(Exception):  # Its client's event loop may have closed.
                stream.close()

    def handle(self, http: HttpRequest) -> HttpResponse:
        __tracebackhide__ = True
        return threads.in_thread(partial(self._send, http)).result()

    async def ahandle(self, http: HttpRequest) -> HttpResponse:
        import asyncio

        return await asyncio.wrap_future(threads.in_thread(partial(self._send, http)))

    def _send(self, http: HttpRequest) -> HttpResponse:
        __tracebackhide__ = True
        kind = kind_of(
            http.method, urlsplit(http.url or "").hostname or "", http.target, http.headers
        )
        if kind is CallKind.FREE:
            return pass_on(http)
        bill = _Bill(self._meter(), http, is_countable=kind is not CallKind.UNCOUNTABLE)
        turn = bill.turn
        try:
            response = self._usage.send(turn, self._provider) if turn else self._provider.send(http)
        except BaseException as error:
            failed = error if isinstance(error, UpstreamError) else None
            # The provider goes on with a call that its client has stopped waiting for.
            left = failed and (failed.hung_up or "Timeout" in repr(type(failed.response.exception)))
            bill.settle(HttpResponse(200 if left and turn else 502, {}, b""))
            if failed:
                return failed.response
            raise
        upstream, received = response.stream, []
        assert upstream is not None

        def chunks() -> Iterator[bytes]:
            for chunk in upstream:
                received.append(chunk)
                yield chunk

        def finish() -> None:
            self._streams.discard(stream)
            with closing(upstream):
                bill.settle(replace(response, body=b"".join(received), stream=None))

        stream = Chunks(self._usage.for_client(turn, chunks()) if turn else chunks(), finish)
        self._streams.add(stream)
        return replace(response, stream=stream)


class _Bill:
    """One call's reservation under the cap, until its reply says what it cost."""

    def __init__(self, meter: Meter, http: HttpRequest, *, is_countable: bool) -> None:
        __tracebackhide__ = True
        self._meter, self._http = meter, http
        self._provider = prices.provider_at(http.url or "")
        self.turn: ModelRequest | None = None
        if is_countable and (wire := wire_for(http.method, http.target)):
            with suppress(ToolError):  # The provider may take what we cannot read.
                self.turn = ModelRequest.parse(wire, http)
        turn = self.turn
        self._model = turn.conversation.model if turn else call_cost.model_asked_for(http)
        self._model = self._model or described(http)
        self._is_countable = is_countable and not (turn and turn.body.get("background"))
        self._reservation: int | None = None
        if not (cap := meter.cap):
            return
        if not self._is_countable:
            cap.refuse(
                f"The spending cap cannot be enforced, as the cost of {described(http)} outside a "
                "trial cannot be counted, so it was not sent. Use plain HTTP calls whose replies "
                "report their usage, with no background mode, or run this test with no cap."
            )
        sent = turn.estimate(Reply()).input if turn else call_cost.tokens_sent(http)
        most = call_cost.output_limit(turn) if turn else 0
        quote = quote_for(self._model, sent, most, self._provider)
        while self._reservation is None:
            self._reservation = cap.reserve(quote, ())

    def settle(self, response: HttpResponse) -> None:
        cap, reservation = self._meter.cap, self._reservation
        try:
            if response.status < 300:
                spent = self._spent(response)
                self._meter.report(spent)
                if cap:  # With no reply, a deployment's name has no price, and that is no error.
                    cap.charge(
                        self._model,
                        spent if response.body else replace(spent, unpriced=0),
                        reservation,
                    )
        finally:
            if cap and reservation is not None:
                cap.release(reservation)

    def _spent(self, response: HttpResponse) -> SpendRecord:
        cost = None
        if self._is_countable and (turn := self.turn):
            cost = call_cost.cost_of_turn(turn, read_answer(turn, response), self._provider)
        elif self._is_countable:
            cost = call_cost.cost_of_other(self._http, response, self._provider)
        return as_record(cost) if cost else SpendRecord(calls=1, unmeasured=1)
