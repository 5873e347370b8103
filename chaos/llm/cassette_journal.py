"""The journal beside a recording: each model reply is appended to it as it arrives."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, ValidationError

from chaos.llm.cassette import RecordedExchange


@dataclass
class JournalRun:
    """The exchanges of one trial in one run. Each interrupted run leaves its own."""

    id: str
    seed: int
    trial: str
    exchanges: list[RecordedExchange] = field(default_factory=list)
    finished: bool = False


class _Line(BaseModel):
    take: str
    """The id of the `JournalRun`."""
    seed: int
    trial: str
    exchange: RecordedExchange | None
    """None marks the end of the trial."""


def path_for(recording: Path) -> Path:
    return recording.with_name(f"{recording.name}.journal")


def append(path: Path, run: JournalRun, exchange: RecordedExchange | None) -> None:
    """Append an exchange, or with None the end of the trial."""
    line = _Line(take=run.id, seed=run.seed, trial=run.trial, exchange=exchange)
    with path.open("a", encoding="utf-8") as file:
        # The last line may have been cut off.
        file.write("\n" + line.model_dump_json(exclude_defaults=True))


def read(path: Path) -> list[JournalRun]:
    """Return the journal's runs, oldest first, skipping any line that was cut off."""
    runs: dict[str, JournalRun] = {}
    for text in path.read_bytes().split(b"\n") if path.is_file() else ():
        with suppress(ValidationError):
            line = _Line.model_validate_json(text)
            run = runs.setdefault(line.take, JournalRun(line.take, line.seed, line.trial))
            if line.exchange:
                run.exchanges.append(line.exchange)
            else:
                run.finished = True
    return list(runs.values())
