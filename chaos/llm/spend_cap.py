"""Counts a provider's calls against the spending cap of the whole pytest run."""

from contextlib import suppress
from typing import Protocol

from chaos.core.documents import parse_json
from chaos.core.model_messages import Usage
from chaos.llm import prices
from chaos.llm.request import ModelRequest, read_answer, read_other_usage, wire_for
from chaos.llm.sources import Provider
from chaos.transports.http import HttpRequest, HttpResponse


class Meter(Protocol):
    def admit(self, model: str | None, *, priced: bool) -> None:
        """Raise if the spending cap forbids the call."""

    def charge(self, tokens: int, dollars: float | None) -> None: ...


class MeteredProvider(Provider):
    """Meters every paid request: turns, embeddings, debriefs and abandoned calls."""

    def __init__(self, url: str, meter: Meter) -> None:
        super().__init__(url)
        self._meter = meter

    def send(self, http: HttpRequest, *, anthropic: bool = False) -> HttpResponse:
        __tracebackhide__ = True
        model = _model_in(http)
        self._admit(model)
        response = super().send(http, anthropic=anthropic)
        usage = None
        if wire := wire_for(http.method, http.target):
            request = ModelRequest.parse(wire, http)
            model, usage = request.conversation.model, read_answer(request, response).usage
        elif used := read_other_usage(response):
            model, usage = model or used[0], used[1]
        if usage:
            dollars = prices.dollars(model or "", usage)
            self._meter.charge(usage.total, dollars)
            if dollars is None and model != _model_in(http):
                self._admit(model)  # Only the response named it.
        return response

    def _admit(self, model: str | None) -> None:
        __tracebackhide__ = True
        priced = model is None or prices.dollars(model, Usage(1, 1)) is not None
        self._meter.admit(model, priced=priced)


def _model_in(http: HttpRequest) -> str | None:
    with suppress(ValueError, LookupError, TypeError):
        return str(parse_json(http.body)["model"])
    return "" if wire_for(http.method, http.target) else None
