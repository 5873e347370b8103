"""A file in `state=`."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from chaos.core.documents import parse_json

AroundReset = Callable[[], AbstractContextManager[object]]
"""Gives a context in which no server of ours has the file open or cached."""

_SQLITE_HEADER = b"SQLite format 3\0"


class StateFile:
    """It is reset between trials and never restored within one, as its owner may cache it."""

    def __init__(self, path: Path, around_reset: AroundReset) -> None:
        self._path = path.absolute()
        self._around_reset = around_reset
        self._initial: bytes | None = None
        self._is_open = False

    @contextmanager
    def opened(self) -> Iterator[None]:
        self._initial, self._is_open = self._read(), True
        try:
            yield
        finally:
            self._is_open = False

    def snapshot(self) -> Any:
        """Return the file's JSON data, else its text, else its bytes. None if it is absent."""
        if (content := self._read()) is None:
            return None
        if content.startswith(_SQLITE_HEADER):  # Its bytes are unsafe to write under a connection.
            raise ValueError(
                f"{self._path} is a SQLite database. In state=, give its URL: "
                f'"sqlite:///{self._path}".'
            )
        try:
            text = content.decode()
        except UnicodeDecodeError:
            return content
        with suppress(ValueError):
            if self._path.suffix == ".json":
                return parse_json(text)
            if self._path.suffix == ".jsonl":
                return [parse_json(line) for line in text.split("\n") if line.strip()]
        return text

    def reset(self) -> None:
        if not self._is_open or self._read() == self._initial:
            return
        with self._around_reset():
            if self._initial is None:
                self._path.unlink(missing_ok=True)
            else:
                self._path.write_bytes(self._initial)

    def _read(self) -> bytes | None:
        if self._path.is_dir():
            raise ValueError(
                f"{self._path} is a folder, and state= takes files. Name each one in a mapping, "
                "or give reset= and snapshot=."
            )
        try:
            return self._path.read_bytes()
        except FileNotFoundError:
            return None
