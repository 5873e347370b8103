"""Loads and saves recordings of model calls, which let a run replay with no key or network."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError

from chaos.core import atomic_files
from chaos.core.documents import DocumentError, read_stored
from chaos.transports.http import HttpResponse

FORMAT: Literal[1] = 1
_RECORD_AGAIN = "Record it again, with record= or --chaos-record."


@dataclass(frozen=True)
class Exchange:
    request: str
    """A hash of the request's body."""
    status: Annotated[int, Field(ge=100, le=999)]
    content_type: str
    body: str

    @classmethod
    def of(cls, request: str, response: HttpResponse) -> Self:
        body = response.body.decode("utf-8", "replace")
        return cls(request, response.status, response.header("content-type"), body)

    @property
    def response(self) -> HttpResponse:
        body = self.body.encode("utf-8", "replace")
        return HttpResponse(self.status, {"Content-Type": self.content_type}, body)


class Cassette:
    """Replays exchanges. Each is used once, and equal requests get theirs in recorded order."""

    def __init__(self, exchanges: Iterable[Exchange]) -> None:
        self._remaining: dict[str, list[Exchange]] = {}
        for exchange in exchanges:
            self._remaining.setdefault(exchange.request, []).append(exchange)

    def take(self, request: str) -> HttpResponse | None:
        remaining = self._remaining.get(request)
        return remaining.pop(0).response if remaining else None


class Recording(BaseModel):
    format: Literal[1]
    seed: int
    trials: dict[str, list[Exchange]]
    """The exchanges, keyed by "trial 0", "twin 0" and so on."""


def check_writable(path: Path) -> None:
    with writing(path):
        atomic_files.check_writable(path)


def save(path: Path, seed: int, trials: Mapping[str, list[Exchange]]) -> None:
    recording = Recording(format=FORMAT, seed=seed, trials=dict(sorted(trials.items())))
    with writing(path):
        atomic_files.write_atomically(path, recording.model_dump_json(indent=1) + "\n")


def load(path: Path) -> Recording:
    try:
        return read_stored(path, _from_data)
    except DocumentError as error:
        raise DocumentError(f"The recording {error} {_RECORD_AGAIN}") from None


def _from_data(stored: Any) -> Recording:
    number = stored.get("format") if isinstance(stored, dict) else None
    if isinstance(number, int) and number > FORMAT:
        raise ValueError(f"This is in format {number}. Upgrade pytest-chaos.")
    try:
        return Recording.model_validate(stored)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the top"
        raise ValueError(f"This is no recording: at {place}, {first['msg']}.") from None


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an `OSError` into an error that names the recording."""
    try:
        yield
    except OSError as error:
        raise ValueError(f"The recording cannot be written to {path}: {error.strerror}.") from None
