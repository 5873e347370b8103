"""A trial as a file: its trajectory and its twin's, from which it is scored again."""

import json
import os
from typing import Any

from chaos.core import input_limits
from chaos.core.documents import check_depth, read_stored
from chaos.core.redaction import redact_trajectories
from chaos.core.trajectory import Trajectory
from chaos.report.serialization import check_format, from_json, to_json
from chaos.scoring.trial import RULES, Trial, score

FORMAT = 2


def to_data(trial: Trial) -> dict[str, Any]:
    """Strict JSON. The verdict is for readers; it is not read back."""
    trajectory, twin = redact_trajectories(trial._trajectory, trial._twin)
    return {
        "format": FORMAT,
        "kind": "trial",
        "rules": RULES,
        "verdict": verdict_of(trial),
        "trajectory": to_json(trajectory, Trajectory),
        "twin": to_json(twin, Trajectory),
    }


def to_text(trial: Trial) -> str:
    data = to_data(trial)
    try:
        check_depth(data)
    except input_limits.LimitExceeded:  # `plain` cuts a shared part only where it first meets it.
        data = _cut(data, input_limits.DEPTH)
    return json.dumps(data, allow_nan=False) + "\n"


def _cut(data: Any, room: int) -> Any:
    if not isinstance(data, dict | list):
        return data
    if not room:
        return "<nested too deeply>"
    if isinstance(data, list):
        return [_cut(item, room - 1) for item in data]
    return {key: _cut(item, room - 1) for key, item in data.items()}


def verdict_of(trial: Trial) -> dict[str, Any]:
    return {"outcome": str(trial.outcome), "escalation": str(trial.escalation), "ok": trial.ok}


def from_data(data: Any) -> Trial:
    if not (isinstance(data, dict) and data.get("kind") == "trial"):
        raise ValueError("This is no stored trial. Those are in a report's folder, under trials/.")
    check_format(data.get("format"), FORMAT, "trial")
    trajectory = from_json(data.get("trajectory"), Trajectory, "trajectory")
    twin = from_json(data.get("twin"), Trajectory | None, "twin")
    if trajectory.rules.most < 0:
        raise ValueError("trajectory.rules.most must be at least 0. Was the file edited?")
    try:
        return score(trajectory, twin)
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"The trial's steps do not fit together ({error!r}).") from None


def load_trial(path: str | os.PathLike[str]) -> Trial:
    """A trial from a report's `trials/` folder, scored afresh. Nothing in the file is run."""
    return read_stored(path, from_data)
