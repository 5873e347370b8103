"""Compresses the trajectories of a very long run in memory.

The bytes never leave this process, and hold only built-in data and our own records. Any other
object, such as a tool's reply of the user's own class, is kept beside them as it is.
"""

import dataclasses
import io
import pickle
import zlib
from functools import lru_cache
from operator import attrgetter, is_
from typing import Any

from chaos.core.trajectory import (
    Ending,
    Failure,
    FaultRecord,
    Judgement,
    Moment,
    Step,
    Trajectory,
    Turn,
)

_RECORDS = (Trajectory, Step, Turn, Ending, Judgement, Moment, Failure, FaultRecord)


class CompressedTrajectory:
    __slots__ = ("_bytes", "_kept", "_sample")

    def __init__(self, trajectory: Trajectory, like: "CompressedTrajectory | None") -> None:
        packer = _TrajectoryPickler(buffer := io.BytesIO())
        packer.dump(trajectory)
        self._sample: bytes = like._sample if like else buffer.getvalue()[: 2**zlib.MAX_WBITS]
        compressor = zlib.compressobj(1, zdict=self._sample)
        self._bytes = compressor.compress(buffer.getbuffer()) + compressor.flush()
        self._kept: tuple[Any, ...] = tuple(packer.kept)
        if like and len(like._kept) == len(self._kept) and all(map(is_, like._kept, self._kept)):
            self._kept = like._kept

    def __eq__(self, other: object) -> bool:
        return self.unpack() == other

    __hash__ = object.__hash__

    @lru_cache(maxsize=16)  # noqa: B019  Keeping the last few alive is intended.
    def unpack(self) -> Trajectory:
        data = zlib.decompressobj(zdict=self._sample).decompress(self._bytes)
        unpacker = _TrajectoryUnpickler(io.BytesIO(data))
        unpacker.kept = self._kept
        trajectory: Trajectory = unpacker.load()
        return trajectory


def _kept(place: int) -> Any:
    """A placeholder in the pickle, which is loaded as `_TrajectoryUnpickler.kept[place]`."""


def _record(kind: int, *values: Any) -> Any:
    return _RECORDS[kind](**dict(zip(_FIELDS[kind], values, strict=True)))


_FIELDS = [[field.name for field in dataclasses.fields(kind)] for kind in _RECORDS]
_READERS = {kind: (place, attrgetter(*_FIELDS[place])) for place, kind in enumerate(_RECORDS)}


class _TrajectoryPickler(pickle.Pickler):
    def __init__(self, buffer: io.BytesIO) -> None:
        super().__init__(buffer, pickle.HIGHEST_PROTOCOL)
        self.kept: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        """Pickle our records by their fields, and keep any other object by reference."""
        if reader := _READERS.get(type(value)):
            return _record, (reader[0], *reader[1](value))
        if value is _record or value is _kept:
            return NotImplemented
        self.kept.append(value)
        return _kept, (len(self.kept) - 1,)


class _TrajectoryUnpickler(pickle.Unpickler):
    kept: tuple[Any, ...]

    def find_class(self, module: str, name: str) -> Any:
        return _record if name == _record.__name__ else self.kept.__getitem__
