"""A run's model calls, kept so that it can be run again with no key or network."""

import json
import os
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from chaos.doors.http import HttpResponse

FORMAT = 1
_LARGEST = 2**30
_AGAIN = "Record it again, with record= or --chaos-record."


@dataclass(frozen=True)
class Exchange:
    request: str
    """A hash of the request's body."""
    status: int
    content_type: str
    body: str

    @classmethod
    def of(cls, request: str, response: HttpResponse) -> Self:
        headers = {name.lower(): value for name, value in response.headers.items()}
        body = response.body.decode("utf-8", "replace")
        return cls(request, response.status, headers.get("content-type", ""), body)

    @property
    def response(self) -> HttpResponse:
        return HttpResponse(self.status, {"Content-Type": self.content_type}, self.body.encode())


class Tape:
    """Exchanges to be used up. Each request gets its own answers, in the order that they came."""

    def __init__(self, exchanges: Iterable[Exchange]) -> None:
        self._left: dict[str, list[Exchange]] = {}
        for exchange in exchanges:
            self._left.setdefault(exchange.request, []).append(exchange)

    def take(self, request: str) -> HttpResponse | None:
        left = self._left.get(request)
        return left.pop(0).response if left else None


class Recording(BaseModel):
    format: int
    seed: int
    trials: dict[str, list[Exchange]]
    """By "trial 0", "twin 0" and so on."""


def check_writable(path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            raise IsADirectoryError(0, "it is a folder")
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise ValueError(f"The recording cannot be written to {path}: {error.strerror}.") from None


def save(path: Path, seed: int, trials: Mapping[str, list[Exchange]]) -> None:
    recording = Recording(format=FORMAT, seed=seed, trials=dict(trials))
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_text(recording.model_dump_json(indent=1) + "\n", encoding="utf-8")
    draft.replace(path)


def load(path: Path) -> Recording:
    try:
        if path.stat().st_size > _LARGEST:
            raise OSError(0, "it is larger than 1 GB")
        stored = json.loads(path.read_bytes())  # From bytes, it finds the encoding and any BOM.
    except OSError as error:
        raise ValueError(
            f"The recording {path} cannot be read: {error.strerror}. {_AGAIN}"
        ) from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"The recording {path} is not JSON: {error}. {_AGAIN}") from None
    number = stored.get("format") if isinstance(stored, dict) else None
    if isinstance(number, int) and number > FORMAT:
        raise ValueError(f"The recording {path} is in format {number}. Upgrade pytest-chaos.")
    try:
        return Recording.model_validate(stored)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the top"
        raise ValueError(
            f"{path} is not a recording: at {place}, {first['msg']}. {_AGAIN}"
        ) from None
