"""A trial as a file: its trajectory and its twin's, from which it is scored again."""

import dataclasses
import enum
import os
import types
import typing
from functools import cache
from typing import Any

from chaos.core.conversation import Reply
from chaos.core.data import plain
from chaos.core.documents import read_documents
from chaos.core.trajectory import Failure, Setup, Trajectory
from chaos.scoring.trial import Trial, score

FORMAT = 1
# Where any value may stand, it is stored under one of these names, or else as "value".
_RECORDS: dict[str, type] = {"failure": Failure, "reply": Reply}


def to_data(trial: Trial) -> dict[str, Any]:
    """Strict JSON. The verdict is for readers; it is not read back."""
    return {
        "format": FORMAT,
        "kind": "trial",
        "verdict": {
            "outcome": str(trial.outcome),
            "escalation": str(trial.escalation),
            "ok": trial.ok,
        },
        "trajectory": _write(trial._trajectory, Trajectory),
        "twin": _write(trial._twin, Trajectory),
    }


def from_data(data: Any) -> Trial:
    if not (isinstance(data, dict) and data.get("kind") == "trial"):
        raise ValueError("This is no stored trial. Those are in a report's folder, under trials/.")
    if data.get("format") != FORMAT:
        raise ValueError(
            f"This trial is in format {data.get('format')!r}, and this release reads up to "
            f"{FORMAT}. Upgrade pytest-chaos."
        )
    trajectory = _read(data.get("trajectory"), Trajectory, "trajectory")
    twin = _read(data.get("twin"), Trajectory | None, "twin")
    try:
        return score(trajectory, twin)
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"The trial's steps do not fit together ({error!r}).") from None


def load_trial(path: str | os.PathLike[str]) -> Trial:
    """A trial from a report's `trials/` folder, scored afresh. Nothing in the file is run."""
    document, *more = read_documents(path)
    try:
        return from_data(None if more else document.value)
    except ValueError as error:
        raise document.error(str(error)) from None


@cache
def _fields(kind: type) -> dict[str, Any]:
    hints = typing.get_type_hints(kind)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind) if field.init}


def _write(value: Any, kind: Any) -> Any:
    if kind is Any:
        for name, record in _RECORDS.items():
            if type(value) is record:
                return {name: _write(value, record)}
        return {"value": plain(value)}
    if isinstance(value, Setup):
        return {"faults": [*map(_fault_text, value.faults)], "exchanges": [*value.exchanges]}
    if dataclasses.is_dataclass(value):
        record_type: Any = type(value)
        fields = _fields(record_type).items()
        return {name: _write(getattr(value, name), hint) for name, hint in fields}
    if isinstance(value, tuple):
        return [_write(item, None) for item in value]
    return value.value if isinstance(value, enum.Enum) else plain(value)


def _fault_text(fault: Any) -> str | None:
    try:
        return fault if fault is None or isinstance(fault, str) else fault.to_json()
    except (TypeError, ValueError):
        return None


def _read(data: Any, kind: Any, place: str) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if data is None else _read(data, arguments[0], place)
    if kind is Any:
        ((name, value),) = _expect(data, dict, place, size=1).items()
        return _read(value, _RECORDS[name], place) if name in _RECORDS else value
    if kind is Setup:
        faults = _read(_expect(data, dict, place).get("faults"), tuple[str | None, ...], place)
        return Setup(faults, _read(data.get("exchanges"), tuple[dict[str, Any], ...], place))
    if origin is tuple:
        items = enumerate(_expect(data, list, place))
        return tuple(_read(item, arguments[0], f"{place}[{at}]") for at, item in items)
    if dataclasses.is_dataclass(kind):
        return _read_record(_expect(data, dict, place), kind, place)
    if isinstance(kind, enum.EnumMeta):
        if data not in [each.value for each in kind.__members__.values()]:  # type: ignore[var-annotated]
            raise ValueError(f"{place} cannot be {data!r:.60}.")
        return kind(data)
    if kind is float and data == "inf":
        return float(data)
    return _expect(data, int | float if kind is float else origin or kind, place)


def _read_record(data: dict[str, Any], kind: Any, place: str) -> Any:
    """A field that a later release added has a default, so an older file still opens."""
    known = {name: hint for name, hint in _fields(kind).items() if name in data}
    values = {name: _read(data[name], hint, f"{place}.{name}") for name, hint in known.items()}
    try:
        return kind(**values)
    except TypeError as error:
        raise ValueError(f"{place} is {str(error).partition('() ')[2]}.") from None


def _expect(data: Any, kind: Any, place: str, size: int | None = None) -> Any:
    if not isinstance(data, kind) or size not in (None, size and len(data)):
        raise ValueError(f"{place} cannot be {data!r:.60}.")
    return data
