"""Loads and saves recordings of model calls, which let a run replay with no key or network."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from chaos.core import atomic_files
from chaos.core.documents import DocumentError, read_stored
from chaos.llm.request_key import PREFIX
from chaos.llm.request_outline import Piece
from chaos.transports.http import HttpResponse

FORMAT: Literal[2] = 2
_RECORD_AGAIN = "Record it again, with record= or --chaos-record."

Break = Literal["dropped", "severed"]
Encoding = Literal["utf-8", "latin-1"]


@dataclass(frozen=True)
class Exchange:
    request: str
    """The request's key."""
    status: Annotated[int, Field(ge=100, le=999)]
    content_type: str
    body: str
    encoding: Encoding = "utf-8"
    """A binary body is in Latin-1, a character for each byte. Base64 would hide a secret in it."""
    aliases: str = ""
    """The request's other keys, if its prompt has dates, with spaces between."""
    seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.0
    """How long the provider took."""
    host: str = ""
    """The provider's host. It is empty for a scripted model, and in format 1."""
    scripted: bool = False
    dollars: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    """Its price when it was recorded, if that was known."""
    failed: bool = False
    """Whether it is an error, which a status of 200 does not rule out."""
    broken: Break | None = None
    turn: bool = True
    """False for a call such as one that counts tokens."""

    @property
    def is_reply(self) -> bool:
        """Whether the model answered. A gateway may send its error page with status 200."""
        return self.status < 300 and not self.failed and "html" not in self.content_type

    @property
    def is_format_1(self) -> bool:
        return not self.request.startswith(PREFIX)

    @property
    def response(self) -> HttpResponse:
        body = self.body.encode(self.encoding, "replace")
        return HttpResponse(self.status, {"Content-Type": self.content_type}, body, self.broken)


@dataclass(frozen=True)
class RecordedExchange(Exchange):
    sent: list[Piece] = field(default_factory=list, compare=False)
    """The request's outline, in terms of the trial's earlier ones. Format 1 has none."""

    def without_request(self) -> Exchange:
        return Exchange(**{each.name: getattr(self, each.name) for each in fields(Exchange)})


def as_text(body: bytes) -> tuple[str, Encoding]:
    try:
        return body.decode(), "utf-8"
    except UnicodeDecodeError:
        return body.decode("latin-1"), "latin-1"


class Cassette:
    """Replays exchanges. Each is used once, and equal requests get theirs in recorded order."""

    def __init__(self, exchanges: Iterable[Exchange]) -> None:
        self._remaining = dict(enumerate(exchanges))
        self._by_key: dict[str, list[int]] = {}
        for number, exchange in self._remaining.items():
            for key in (exchange.request, *exchange.aliases.split()):
                self._by_key.setdefault(key, []).append(number)

    def take(self, keys: Iterable[str]) -> Exchange | None:
        """Return the next exchange that has the first of these keys for which any is left."""
        for key in keys:
            numbers = self._by_key.get(key)
            while numbers:
                if exchange := self._remaining.pop(numbers.pop(0), None):
                    return exchange
        return None

    def has_reply(self, keys: Iterable[str]) -> bool:
        left = (self._remaining.get(number) for key in keys for number in self._by_key.get(key, ()))
        return any(each and each.is_reply for each in left)


class Recording(BaseModel):
    format: Literal[1, 2]
    seed: int
    trials: dict[str, list[RecordedExchange]]
    """The exchanges, keyed by "trial 0", "twin 0" and so on."""


def check_writable(path: Path) -> None:
    with writing(path):
        atomic_files.check_writable(path)


def save(path: Path, seed: int, trials: Mapping[str, list[RecordedExchange]]) -> None:
    recording = Recording(format=FORMAT, seed=seed, trials=dict(sorted(trials.items())))
    with writing(path):
        text = recording.model_dump_json(indent=1, exclude_defaults=True)
        atomic_files.write_atomically(path, text + "\n")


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
