"""Taking in the body of a request or a reply, and stopping as soon as it is past its limit."""

import zlib
from collections.abc import Iterable, Mapping
from typing import Self

from chaos.core import input_limits
from chaos.transports.http import HttpResponse, json_response

_PACKED = ("gzip", "x-gzip", "deflate")
_EITHER_HEADER = 32 + zlib.MAX_WBITS


class BodyReader:
    """One body, unpacked as it comes. httpx would unpack each chunk whole, however it swelled.

    Raises `PastLimit`, or `ValueError` for a body that is not what its headers say.
    """

    def __init__(self, headers: Mapping[str, str], most: int, what: str) -> None:
        self._most, self._what = most, what
        self._sent = self._unpacked = 0
        length = headers.get("content-length", "")
        self._promised = int(length) if length.isdecimal() else None
        packed = headers.get("content-encoding", "").strip().lower() in _PACKED
        self._unpacker = zlib.decompressobj(_EITHER_HEADER) if packed else None
        self.stale_headers = ("content-encoding", "content-length") if packed else ()
        self._check(self._promised or 0)

    @classmethod
    def of_request(cls, headers: Mapping[str, str]) -> Self:
        return cls(headers, input_limits.REQUEST_BYTES, "The request's body")

    def take(self, chunk: bytes) -> bytes:
        self._sent += len(chunk)
        self._check(self._sent)
        if self._unpacker is None:
            return chunk
        parts = []
        while chunk:
            if self._unpacker.eof:  # gzip allows one stream after another.
                self._unpacker = zlib.decompressobj(_EITHER_HEADER)
            try:
                parts.append(self._unpacker.decompress(chunk, self._most - self._unpacked + 1))
            except zlib.error:
                raise ValueError(f"{self._what} is not compressed as its headers say.") from None
            self._unpacked += len(parts[-1])
            self._check(self._unpacked)
            chunk = self._unpacker.unused_data
        return b"".join(parts)

    def end(self) -> None:
        if self._promised not in (None, self._sent):
            raise ValueError(
                f"{self._what} has {self._sent:,} bytes, and its Content-Length says "
                f"{self._promised:,}."
            )
        if self._sent and self._unpacker and not self._unpacker.eof:
            raise ValueError(f"{self._what} ends in the middle of its compressed data.")

    def whole(self, chunks: Iterable[bytes]) -> bytes:
        body = b"".join(map(self.take, chunks))
        self.end()
        return body

    def headers_after(self, headers: Mapping[str, str]) -> dict[str, str]:
        return {name: value for name, value in headers.items() if name not in self.stale_headers}

    def _check(self, size: int) -> None:
        if size > self._most:
            raise input_limits.LimitExceeded(
                f"{self._what} is larger than {input_limits.in_words(self._most)}."
            )


def refusal(error: ValueError) -> HttpResponse:
    """For a request whose body could not be taken in."""
    return json_response(
        413 if isinstance(error, input_limits.LimitExceeded) else 400, {"error": str(error)}
    )
