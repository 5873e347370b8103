"""Keeping the trajectories of a very long run in a tenth of the memory.

The bytes never leave this process, and hold only built-in data and our own records. Any other
object, such as a tool's reply of the user's own class, is kept beside them as it is.
"""

import dataclasses
import io
import pickle
import zlib
from collections.abc import Callable
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any

from chaos.core.freezing import quick
from chaos.core.trajectory import Ending, Judgement, Moment, Step, Trajectory, Turn

_RECORDS = (Trajectory, Step, Turn, Ending, Judgement, Moment)


class Packed:
    __slots__ = ("_bytes", "_kept")

    def __init__(self, trajectory: Trajectory) -> None:
        packer = _Packer(buffer := io.BytesIO())
        packer.dump(trajectory)
        self._bytes = zlib.compress(buffer.getbuffer(), 1)
        self._kept = tuple(packer.kept)

    def __eq__(self, other: object) -> bool:
        return self.unpack() == other

    __hash__ = object.__hash__

    @lru_cache(maxsize=16)  # noqa: B019  Holding the last few is the point.
    def unpack(self) -> Trajectory:
        unpacker = _Unpacker(io.BytesIO(zlib.decompress(self._bytes)))
        unpacker.kept = self._kept
        trajectory: Trajectory = unpacker.load()
        return trajectory


def _kept(place: int) -> Any:
    """Stands in the bytes for `_Unpacker.kept[place]`."""


def _record(kind: int, *values: Any) -> Any:
    return _makers()[kind](*values)


@cache
def _makers() -> list[Callable[..., Any]]:
    return [quick(kind) for kind in _RECORDS]


_READERS = {
    kind: (place, attrgetter(*(field.name for field in dataclasses.fields(kind))))
    for place, kind in enumerate(_RECORDS)
}


class _Packer(pickle.Pickler):
    def __init__(self, buffer: io.BytesIO) -> None:
        super().__init__(buffer, pickle.HIGHEST_PROTOCOL)
        self.kept: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        """It is asked about everything but built-in data."""
        if reader := _READERS.get(type(value)):
            return _record, (reader[0], *reader[1](value))
        if value is _record or value is _kept:
            return NotImplemented
        self.kept.append(value)
        return _kept, (len(self.kept) - 1,)


class _Unpacker(pickle.Unpickler):
    kept: tuple[Any, ...]

    def find_class(self, module: str, name: str) -> Any:
        return _record if name == _record.__name__ else self.kept.__getitem__
