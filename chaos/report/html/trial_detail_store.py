"""Reads trials' files one at a time, and keeps their details compressed for the page."""

import base64
import json
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from chaos.report import trial_json
from chaos.report.html.labels import display_text, verdict
from chaos.report.html.trial_details import details
from chaos.scoring.trial import Trial
from chaos.scoring.trial_summary import TrialSummary

# Trials of one run are much alike, so they compress well together. A click unpacks one batch.
BATCH = 50


class TrialDetailStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._places: dict[int, int] = {}
        self._reasons: list[str] = []
        self._batches: list[str] = []
        self._pending: list[dict[str, Any]] = []
        self.unread = 0

    def __len__(self) -> int:
        return len(self._reasons)

    def add(
        self,
        row: TrialSummary,
        title: str,
        commands: Sequence[tuple[str, str]],
        *,
        counted: bool = True,
    ) -> tuple[str, ...]:
        """Add a trial, and return the names of its findings other than `critical_step`."""
        tone, label = verdict(row, counted=counted)
        entry: dict[str, Any] = {"title": display_text(title), "tone": tone, "label": label}
        try:
            entry |= details(self._read(row))
        except ValueError as error:
            # The page may be published, so it names no path of this machine.
            why = str(error).replace(f"{self._folder}{os.sep}", "")
            entry["notes"] = [
                display_text(f"No timeline, as {row.file or 'its file'} cannot be used. {why}")
            ]
            self.unread += 1
        entry["commands"] = [[name, display_text(text, None)] for name, text in commands if text]
        self._places[id(row)] = len(self)
        self._reasons.append(next(iter(entry["notes"]), ""))
        self._pending.append(entry)
        if len(self._pending) == BATCH:
            self._pack()
        names = (finding["name"] for finding in entry.get("findings", ()))
        return tuple(name for name in dict.fromkeys(names) if name != "critical_step")

    def reason(self, row: TrialSummary) -> str:
        """Return the first line of a trial's explanation."""
        return self._reasons[self.place(row)]

    def place(self, row: TrialSummary) -> int:
        """Return the number that the page uses to open a trial."""
        return self._places[id(row)]

    def packed(self) -> list[str]:
        if self._pending:
            self._pack()
        return self._batches

    def _read(self, row: TrialSummary) -> Trial:
        if row.file is None:
            raise ValueError("It did not come with the report.")
        path = (self._folder / row.file).resolve()
        if path.parent != self._folder / "trials":
            raise ValueError("It is not in the report's trials/ folder.")
        trial = trial_json.load_trial(path)
        if (trial.seed, trial.outcome, trial.ok) != (row.seed, row.outcome, row.ok):
            raise ValueError("It does not hold the trial that report.json describes.")
        return trial

    def _pack(self) -> None:
        text = json.dumps(self._pending, separators=(",", ":"), allow_nan=False)
        self._batches.append(base64.b64encode(zlib.compress(text.encode())).decode())
        self._pending = []
