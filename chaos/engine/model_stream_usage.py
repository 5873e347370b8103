"""Asks a provider for the usage of a stream that would have none, and keeps it from the client."""

from collections.abc import Iterator

from chaos.llm import stream_usage
from chaos.llm.request import ModelRequest
from chaos.llm.sources import Provider, Script, host_of
from chaos.transports.http import HttpResponse


class UsageAsker:
    def __init__(self, model: Provider | Script) -> None:
        self._model = model
        self._refuse_stream_options: set[str] = set()

    def send(self, request: ModelRequest, provider: Provider) -> HttpResponse:
        """Send a turn to the provider, and ask for the usage of a stream that would have none."""
        if not self._asks_for_usage(request):
            return provider.send(request.http)
        response = provider.send(stream_usage.asking_for_usage(request).http)
        if response.status not in (400, 422):
            return response
        if response.stream is not None:
            response.stream.close()
        response = provider.send(request.http)
        if response.status < 400:
            self._refuse_stream_options.add(host_of(self._model, request.http))
        return response

    def for_client(self, request: ModelRequest, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Take out of a stream what only we asked for."""
        return stream_usage.without_usage(chunks) if self._asks_for_usage(request) else chunks

    def _asks_for_usage(self, request: ModelRequest) -> bool:
        if not request.stream:
            return False
        host = host_of(self._model, request.http)
        return host not in self._refuse_stream_options and stream_usage.lacks_usage(request, host)
