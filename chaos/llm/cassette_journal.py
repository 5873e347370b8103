"""The journal beside a recording: each model reply is appended to it as it arrives."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, ValidationError

from chaos.llm.cassette import Exchange


@dataclass
class JournalRun:
    """The exchanges of one trial in one run. Runs that were cut short leave a take each."""

    id: str
    seed: int
    trial: str
    exchanges: list[Exchange] = field(default_factory=list)
    finished: bool = False


class _Line(BaseModel):
    take: str
    seed: int
    trial: str
    exchange: Exchange | None
    """None marks the end of the trial."""


def path_for(recording: Path) -> Path:
    return recording.with_name(f"{recording.name}.journal")


def append(path: Path, take: JournalRun, exchange: Exchange | None) -> None:
    """Append an exchange, or with None the end of the trial."""
    line = _Line(take=take.id, seed=take.seed, trial=take.trial, exchange=exchange)
    with path.open("a", encoding="utf-8") as file:
        file.write("\n" + line.model_dump_json())  # The last line may have been cut off.


def read(path: Path) -> list[JournalRun]:
    """Return the takes, oldest first. A line that a kill or a full disk cut off is skipped."""
    takes: dict[str, JournalRun] = {}
    for text in path.read_bytes().split(b"\n") if path.is_file() else ():
        with suppress(ValidationError):
            line = _Line.model_validate_json(text)
            take = takes.setdefault(line.take, JournalRun(line.take, line.seed, line.trial))
            if line.exchange:
                take.exchanges.append(line.exchange)
            else:
                take.finished = True
    return list(takes.values())
