"""Reads and decompresses HTTP bodies, stopping as soon as one exceeds its size limit."""

import zlib
from collections.abc import Iterable, Mapping
from typing import Self

from chaos.core import input_limits
from chaos.transports.http import Compressed, HttpResponse, json_response

DECODED_ENCODINGS = ("gzip", "x-gzip", "deflate")
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class BodyReader:
    """Decompresses one body incrementally, where httpx would expand each chunk without limit.

    It raises `LimitExceeded`, or `ValueError` for a body that does not match its headers.
    """

    def __init__(self, headers: Mapping[str, str], limit: int, label: str) -> None:
        self._limit, self._label = limit, label
        self._received = self._decompressed = 0
        length = headers.get("content-length", "")
        self._content_length = int(length) if length.isdecimal() else None
        compressed = headers.get("content-encoding", "").strip().lower() in DECODED_ENCODINGS
        self._decompressor = zlib.decompressobj(_GZIP_OR_ZLIB) if compressed else None
        self.stale_headers = ("content-encoding", "content-length") if compressed else ()
        self._encoding = headers.get("content-encoding", "")
        self._as_sent: list[bytes] | None = None
        self._check(self._content_length or 0)

    @classmethod
    def of_request(cls, headers: Mapping[str, str]) -> Self:
        reader = cls(headers, input_limits.REQUEST_BYTES, "The request's body")
        reader._as_sent = []
        return reader

    def take(self, chunk: bytes) -> bytes:
        self._received += len(chunk)
        self._check(self._received)
        if self._decompressor is None:
            return chunk
        if self._as_sent is not None:
            self._as_sent.append(chunk)
        parts = []
        while chunk:
            if self._decompressor.eof:  # gzip allows one stream after another.
                self._decompressor = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                parts.append(
                    self._decompressor.decompress(chunk, self._limit - self._decompressed + 1)
                )
            except zlib.error:
                raise ValueError(f"{self._label} is not compressed as its headers say.") from None
            self._decompressed += len(parts[-1])
            self._check(self._decompressed)
            chunk = self._decompressor.unused_data
        return b"".join(parts)

    def end(self) -> None:
        if self._content_length not in (None, self._received):
            raise ValueError(
                f"{self._label} has {self._received:,} bytes, and its Content-Length says "
                f"{self._content_length:,}."
            )
        if self._received and self._decompressor and not self._decompressor.eof:
            raise ValueError(f"{self._label} ends in the middle of its compressed data.")

    def whole(self, chunks: Iterable[bytes]) -> bytes:
        body = b"".join(map(self.take, chunks))
        self.end()
        return body

    def compressed(self, decoded: bytes) -> Compressed | None:
        """Return a request's body as it was sent, if that was compressed."""
        sent = b"".join(self._as_sent or ())
        return Compressed(self._encoding, sent, decoded) if sent else None

    def headers_after(self, headers: Mapping[str, str]) -> dict[str, str]:
        return {name: value for name, value in headers.items() if name not in self.stale_headers}

    def _check(self, size: int) -> None:
        if size > self._limit:
            raise input_limits.LimitExceeded(
                f"{self._label} is larger than {input_limits.in_words(self._limit)}."
            )


def refusal(error: ValueError) -> HttpResponse:
    """Return the 400 or 413 response for a request whose body could not be read."""
    return json_response(
        413 if isinstance(error, input_limits.LimitExceeded) else 400, {"error": str(error)}
    )
