"""The MCP SDK's client transports, with the limit on a reply's size that the SDK lacks."""

import codecs
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from encodings import utf_8
from typing import Any

import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client

from chaos.core import input_limits
from chaos.core.process_reaper import ProcessReaper
from chaos.transports.http_bodies import BodyReader

Refuse = Callable[[ValueError], None]
"""A callback for why a reply was refused. The SDK would report only a closed connection."""

_CODEC = "chaos_bounded_lines"
_refuse: ContextVar[Refuse] = ContextVar("refuse")


@asynccontextmanager
async def over_http(url: str, refuse: Refuse) -> AsyncIterator[Any]:
    async def bound(response: httpx2.Response) -> None:
        response.stream = _Bounded(response, refuse)

    async with (
        httpx2.AsyncClient(
            headers={"Accept-Encoding": "identity"},
            timeout=httpx2.Timeout(30, read=300),  # The SDK's own.
            event_hooks={"response": [bound]},
        ) as client,
        streamable_http_client(url, http_client=client, max_sse_event_size=None) as streams,
    ):
        yield streams


@asynccontextmanager
async def over_stdio(
    words: Sequence[str], env: Mapping[str, str], errors: Any, refuse: Refuse
) -> AsyncIterator[Any]:
    _refuse.set(refuse)
    with ProcessReaper() as reaper:
        parameters = mcp.StdioServerParameters(
            command=words[0],
            args=list(words[1:]),
            env={**env, **reaper.environment},
            encoding=_CODEC,
        )
        async with mcp.stdio_client(parameters, errors) as streams:
            yield streams


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response, refuse: Refuse) -> None:
        self._stream: Any = response.stream
        self._headers = dict(response.headers)
        self._refuse = refuse
        response.headers.pop("content-encoding", None)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            reader = BodyReader(self._headers, input_limits.REPLY_BYTES, "Its reply")
            async for chunk in self._stream:
                yield reader.take(chunk)
        except ValueError as error:
            self._refuse(error)
            raise

    async def aclose(self) -> None:
        await self._stream.aclose()


class _BoundedLines(utf_8.IncrementalDecoder):
    """Limits a line's length. Only the decoder sees a line before the SDK has buffered it all."""

    _length = 0

    def decode(self, input: Any, final: bool = False) -> str:
        first, *others = input.split(b"\n")
        self._length += len(first)
        if self._length > input_limits.REPLY_BYTES:
            limit = input_limits.in_words(input_limits.REPLY_BYTES)
            error = input_limits.LimitExceeded(f"Its reply is larger than {limit}.")
            _refuse.get()(error)
            raise error
        self._length = len(others[-1]) if others else self._length
        return super().decode(input, final)


def _find_codec(name: str) -> codecs.CodecInfo | None:
    if name != _CODEC:
        return None
    return codecs.CodecInfo(utf_8.encode, utf_8.decode, incrementaldecoder=_BoundedLines, name=name)


codecs.register(_find_codec)
