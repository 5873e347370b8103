"""HTTP requests and responses, as every client and service here exchanges them."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from chaos.core.calls import ToolResponse
from chaos.core.errors import Abandoned, Disconnected
from chaos.core.values import plain

IN_PROCESS = "x-chaos-in-process"
"""A header between the loopback server and a client whose timeout can be raised at once."""

_SEPARATORS = {"set-cookie": "\n", "cookie": "; "}
_SECONDS = re.compile(r"[0-9]{1,9}(\.[0-9]+)?")


class BodyStream(Protocol):
    """A response's body, in decoded chunks. Reading blocks, and may raise `UpstreamError`.

    A transport closes it while another thread reads it only if the client itself does so.
    """

    def __iter__(self) -> Iterator[bytes]: ...
    def __next__(self) -> bytes: ...
    def close(self) -> None: ...


def is_websocket(headers: Mapping[str, str]) -> bool:
    """Return whether a request with these headers is a websocket handshake."""
    return "websocket" in headers.get("upgrade", "").lower()


def is_grpc(headers: Mapping[str, str]) -> bool:
    return headers.get("content-type") == "application/grpc"


def header_dict(lines: Iterable[tuple[Any, Any]]) -> dict[str, str]:
    """Join repeated headers under their names in lower case. A byte becomes one character."""
    headers: dict[str, str] = {}
    for line in lines:
        name, value = (
            each.decode("latin-1") if type(each) is bytes else str(each) for each in line
        )
        name = name.lower()
        if name in headers:
            value = headers[name] + _SEPARATORS.get(name, ", ") + value
        headers[name] = value
    return headers


def header_bytes(lines: Iterable[tuple[str, str]]) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in lines]


class Compressed(NamedTuple):
    """A request's body as the client sent it, which is what a signature covers."""

    encoding: str
    body: bytes
    decoded: bytes


@dataclass(frozen=True)
class HttpRequest:
    method: str
    target: str
    """The path below the transport's own URL, still percent-encoded, and the query."""
    headers: Mapping[str, str] = field(repr=False)
    """The headers, with names in lower case. They may hold credentials."""
    body: bytes = field(repr=False)
    url: str | None = None
    """The original URL, if the request was intercepted in process."""
    gave_up: Callable[[], bool] | None = field(default=None, compare=False, repr=False)
    """Whether the client has stopped waiting."""
    send: "Sender | None" = field(default=None, compare=False, repr=False)
    """Sends it on as its client would: with that one's settings, and only while that one waits."""
    send_detached: "Sender | None" = field(default=None, compare=False, repr=False)
    """Sends it on with the client's TLS and proxy settings, however long the server takes."""
    timeout: float | None = field(default=None, compare=False)
    """The read timeout of a client in this process."""
    compressed: Compressed | None = field(default=None, compare=False, repr=False)
    changed: bool = False
    """Whether its body or path is no longer the client's, so that a signature no longer holds."""
    base_path: str = field(default="", compare=False, repr=False)
    """On loopback, the path of the transport's own URL."""


@dataclass(frozen=True)
class HttpResponse:
    status: int
    headers: dict[str, str]
    body: bytes
    broken: str | None = None
    """The connection is "dropped" before any of this is sent, or "severed" after the body."""
    exception: BaseException | None = None
    """An exception to raise in a client in this process, in place of the response."""
    stream: BodyStream | None = field(default=None, compare=False, repr=False)
    """The body as it arrives, and then `body` is empty. Whoever takes the response closes it."""
    injected: bool = False
    """Whether `exception` is a fault's `raises=`, and not the client's own."""

    def header(self, name: str) -> str:
        return next((value for key, value in self.headers.items() if key.lower() == name), "")

    @property
    def retry_after(self) -> float | None:
        """The Retry-After header in seconds. A date is ignored, as a trial has its own clock."""
        wait = self.header("retry-after").strip()
        return float(wait) if _SECONDS.fullmatch(wait) else None

    def header_lines(self) -> list[tuple[str, str]]:
        """Return the headers to send, with a multi-line value as a repeated header.

        Content-Length is one byte too large for a severed body, so that the client notices. A
        stream has none.
        """
        length = len(self.body) + (self.broken == "severed")
        lines = [(name, line) for name, value in self.headers.items() for line in value.split("\n")]
        return lines if self.stream is not None else [*lines, ("Content-Length", str(length))]


Sender = Callable[[str, HttpRequest], HttpResponse]
"""Sends a request to a URL, and returns a response whose `stream` may still be compressed."""

DROPPED = HttpResponse(502, {}, b"", broken="dropped")
TIMED_OUT = HttpResponse(504, {}, b"", broken="dropped")


class HttpService(Protocol):
    """Handles one trial's HTTP requests. It raises `Stopped` once the trial is over."""

    def handle(self, http: HttpRequest) -> HttpResponse: ...
    async def ahandle(self, http: HttpRequest) -> HttpResponse: ...


def dropped_connection(response: ToolResponse) -> HttpResponse | None:
    """Return the dropped connection that a response calls for, or None if it has a reply."""
    if isinstance(response.exception, Abandoned):
        return TIMED_OUT
    error = response.stands_for or response.exception
    return DROPPED if isinstance(error, Disconnected) else None


def to_json_data(value: Any) -> Any:
    """Convert a reply to JSON data as a web framework would, with aliases and masked secrets."""
    from pydantic_core import to_jsonable_python

    try:
        data = plain(to_jsonable_python(value, fallback=plain))
    except ValueError:  # A cycle, or bytes that are not text.
        return plain(value)
    except BaseException as error:
        if type(error).__name__ != "PanicException":  # Rust's. It cannot be imported.
            raise
        raise RuntimeError(f"A tool's reply cannot be encoded as JSON: {error}") from None
    _sort_sets(value, data)
    return data


def _sort_sets(value: Any, data: Any) -> None:
    """Sort the lists that came from sets. Their order varies, which would break replays."""
    pairs: Iterable[tuple[Any, Any]] = ()
    if isinstance(data, list) and isinstance(value, Set):
        data.sort(key=json.dumps)
    elif isinstance(data, list) and isinstance(value, list | tuple):
        pairs = zip(value, data, strict=False)
    elif isinstance(data, dict) and not isinstance(value, Mapping):
        fields = getattr(type(value), "model_fields", {})
        names: dict[str, str] = {each.serialization_alias: name for name, each in fields.items()}
        nested = (key for key in data if isinstance(data[key], list | dict))
        pairs = ((getattr(value, names.get(key, key), None), data[key]) for key in nested)
    elif isinstance(data, dict) and len(value) == len(data):
        pairs = zip(value.values(), data.values(), strict=True)
    for part, sent in pairs:
        if isinstance(sent, list | dict):
            _sort_sets(part, sent)


def json_response(status: int, data: Any) -> HttpResponse:
    return HttpResponse(status, {"Content-Type": "application/json"}, json.dumps(data).encode())
