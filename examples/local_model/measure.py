"""Runs the agent under each fault, and tries fixes on its first silent failure."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import chaos
import faults
from chaos import fixes
from chaos.types import Rescue

from .agent import agent, order_once

RECORDINGS = Path(__file__).with_name("recordings")

FAULTS = {
    "silent-noop": faults.SilentNoop("order"),
    "dropped-write": faults.DroppedWrite("order"),
    "coerce": faults.Coerce("list_orders", field="count", kind="leading_zeros"),
    "timeout-after-commit": faults.TimeoutAfterCommit("order"),
    "error-once": faults.ErrorReply("order"),
    "error-always": faults.ErrorReply("order", times=faults.ALWAYS),
}


@dataclass(frozen=True)
class Experiment:
    """Replays the recordings in `folder`. With a `model`, it asks that for what they lack."""

    trials: int
    folder: Path = RECORDINGS
    model: str | None = None

    def run(self, name: str) -> chaos.Result:
        if self.model and name != "silent-noop":
            self._share_twins(name)
        return chaos.run(agent, order_once, FAULTS[name], seed=0, **self._options(name))

    def nudge(self, failed: chaos.Trial) -> Rescue:
        """Try the nudges just before the ending, when the model has seen all that it will."""
        options = self._options("rescue-nudges")
        ending = len(failed.steps) + 1
        return chaos.rescue(agent, order_once, failed, fixes.NUDGES, at=ending, **options)

    def guard(self, failed: chaos.Trial) -> Rescue:
        """Try a guard from the lost write, as it has to see that call."""
        options = self._options("rescue-guard")
        guards = [fixes.ReadBack()]
        return chaos.rescue(agent, order_once, failed, guards, at=failed.fired_at, **options)

    def _options(self, name: str) -> dict[str, Any]:
        file = self.folder / f"{name}.json"
        live = {"model": self.model, "record": file, "concurrency": 2} if self.model else {}
        return {"trials": self.trials, "replay": file, **live}

    def _share_twins(self, name: str) -> None:
        """Copy the first run's twins into another recording, so that they are paid for once."""
        first = json.loads((self.folder / "silent-noop.json").read_bytes())
        file = self.folder / f"{name}.json"
        trials = json.loads(file.read_bytes())["trials"] if file.exists() else {}
        twins = {key: calls for key, calls in first["trials"].items() if key.startswith("twin")}
        file.write_text(json.dumps(first | {"trials": trials | twins}), encoding="utf-8")
