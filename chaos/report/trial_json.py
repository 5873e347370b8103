"""Reads and writes a trial's file: its trajectory and its twin's, from which it is scored again."""

import json
import os
from dataclasses import dataclass, replace
from typing import Any

from chaos.core import input_limits
from chaos.core.documents import check_depth, read_stored
from chaos.core.redaction import redact, redact_trajectories
from chaos.core.trajectory import Setup, Trajectory
from chaos.report.deduplication import deduplicate, expand
from chaos.report.serialization import check_format, from_json, to_json
from chaos.scoring.trial import RULES, Trial, score

FORMAT = 4


@dataclass(frozen=True)
class _StoredSetup:
    """A `Setup` as it is stored: each fault as its JSON text, and no model."""

    faults: tuple[str | None, ...]
    exchanges: tuple[dict[str, Any], ...]
    redacted: bool = False


def to_data(trial: Trial) -> dict[str, Any]:
    """Return a trial as redacted JSON data. The verdict is for people, and is not read back."""
    trajectory, twin = redact_trajectories(trial._trajectory, trial._twin)
    records = {"trajectory": _dump(trajectory), "twin": twin and _dump(twin)}
    try:
        check_depth([records])  # One level is kept free for a reference to a shared value.
    except input_limits.LimitExceeded:  # `plain` cuts a repeated object only where it first is.
        records = _truncate(records, input_limits.DEPTH - 1)
    records, shared = deduplicate(records)
    heading = {"format": FORMAT, "kind": "trial", "rules": RULES, "verdict": verdict_of(trial)}
    return {**heading, **records, "shared": shared}


def to_text(trial: Trial) -> str:
    return json.dumps(to_data(trial), allow_nan=False) + "\n"


def verdict_of(trial: Trial) -> dict[str, Any]:
    return {"outcome": str(trial.outcome), "escalation": str(trial.escalation), "ok": trial.ok}


def from_data(data: Any) -> Trial:
    if not (isinstance(data, dict) and data.get("kind") == "trial"):
        raise ValueError(
            "This is not a stored trial. Those are in a report's folder, under trials/."
        )
    check_format(data.get("format"), FORMAT, "trial")
    records = {name: data.get(name) for name in ("trajectory", "twin")}
    if "shared" in data:
        records = expand(records, data["shared"])
    trajectory = _load(records["trajectory"], "trajectory")
    twin = None if records["twin"] is None else _load(records["twin"], "twin")
    if trajectory.rules.most < 0:
        raise ValueError("trajectory.rules.most must be at least 0. Was the file edited?")
    try:
        return score(trajectory, twin)
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"The trial's steps do not fit together ({error!r}).") from None


def load_trial(path: str | os.PathLike[str]) -> Trial:
    """Open a trial from a report's `trials/` folder and score it. Nothing in the file is run."""
    return read_stored(path, from_data)


def _dump(trajectory: Trajectory) -> dict[str, Any]:
    setup = trajectory.setup
    stored = _StoredSetup(tuple(map(_fault_text, setup.faults)), setup.exchanges, setup.redacted)
    return {**to_json(replace(trajectory, setup=Setup())), "setup": to_json(stored)}


def _load(data: Any, place: str) -> Trajectory:
    if not (isinstance(data, dict) and "setup" in data):
        return from_json(data, Trajectory, place)
    trajectory = from_json({**data, "setup": {}}, Trajectory, place)
    stored = from_json(data["setup"], _StoredSetup, f"{place}.setup")
    setup = Setup(stored.faults, stored.exchanges, redacted=stored.redacted)
    return replace(trajectory, setup=setup)


def _fault_text(fault: Any) -> str | None:
    """Return a fault's JSON, or None if it holds a secret: redacted, it would be another fault."""
    try:
        text = fault if fault is None or isinstance(fault, str) else fault.to_json()
    except (TypeError, ValueError):
        return None
    return text if text == redact(text) else None


def _truncate(data: Any, levels: int) -> Any:
    if not isinstance(data, dict | list):
        return data
    if not levels:
        return "<nested too deeply>"
    if isinstance(data, dict):
        return {key: _truncate(item, levels - 1) for key, item in data.items()}
    return [_truncate(item, levels - 1) for item in data]
