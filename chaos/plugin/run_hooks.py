"""Supplies runs with pytest's options, and passes their results to the report."""

import os
import shlex
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from chaos.core.seeding import derive
from chaos.engine.import_by_name import load_model
from chaos.engine.run_hooks import RunHooks, recording_name
from chaos.engine.sharding import TrialShard
from chaos.plugin import session_services
from chaos.plugin.assert_explanations import TestRunCollector
from chaos.plugin.node_ids import id_of, shared_fixture
from chaos.report.spend_records import SpendRecord
from chaos.report.trial_recorder import ReportRecorder
from chaos.scoring.result import Result
from chaos.scoring.trial import Trial
from pytest_chaos import WHOLE_RUN, Session, check

_NOT_IN_RERUN_COMMAND = ("trials", "trial", "split", *WHOLE_RUN)


class PytestRunHooks(RunHooks):
    """The hooks for one test. The command line overrides markers, and they the configuration."""

    summarises_spending = True

    def __init__(
        self,
        session: Session,
        collector: TestRunCollector,
        on_charge: Callable[[SpendRecord], None],
    ) -> None:
        self.config = session.config
        self._session = session
        self._collector = collector
        self._label = session.fixture or (id_of(session.item) if session.item else "")
        # Each shard pays for a shared fixture again, so a charge goes under the running test.
        payer = id_of(session.item) if session.item else ""
        self._on_charge = lambda charge: on_charge(replace(charge, test=payer))
        marked = {} if session.fixture or not session.item else _marked(session.item)
        self.options = {"seed": session.seed, **session.ini, **marked, **session.given}
        self.trials = self.options.get("trials")
        self.trial = self.options.get("trial")
        self.sandbox = self.options.get("sandbox")
        self.concurrency = self.options.get("concurrency")
        records_now = "record" in session.given and "replay" not in session.given
        self.replays = "replay" in self.options and not records_now
        self.is_worker = session.is_worker
        self.meter = session_services.meter_for(session)
        self._splitter = session_services.splitter_for(session)

    @property
    def folders(self) -> tuple[Path, Path]:
        """Where to import the user's modules from. Plain `pytest` does not look there."""
        return self.config.invocation_params.dir, self.config.rootpath

    @property
    def model(self) -> Any:
        named = self.options.get("model")
        try:
            return load_model(named, self.folders) if isinstance(named, str) else named
        except ValueError as error:
            raise pytest.UsageError(f"--chaos-model: {error}") from error

    def seed(self) -> int:
        return derive(self.options["seed"], self._label)

    def shard(self, indexes: Sequence[int], signature: str) -> TrialShard:
        if self._splitter is None:
            return TrialShard(indexes)
        return self._splitter.shard(indexes, signature, self.options.get("split", 1))

    def require_whole_run(self, what: str) -> None:
        if self._splitter:
            self._splitter.require_whole_run(what)

    def recordings(self) -> tuple[Path | None, Path | None]:
        """Return the files to record to and replay from, named after the test and run."""
        name = recording_name(self._label, self._collector.next_recording(self._label))
        record, replay = (
            None
            if option not in self.options
            else (
                self.config.invocation_params.dir
                if option in self._session.given
                else self.config.rootpath
            )
            / self.options[option]
            / name
            for option in ("record", "replay")
        )
        # What the configuration says gives way to the one that is asked for now.
        asked = [option for option in ("record", "replay") if option in self._session.given]
        return None if asked == ["replay"] else record, None if asked == ["record"] else replay

    def unclaimed_recording(self, is_used: Callable[[], bool]) -> Path | None:
        if (path := self.recordings()[1] if self.replays else None) and path.exists():
            self._collector.keep_recording_if(self._label, is_used)
        return path

    @cached_property
    def recorder(self) -> ReportRecorder:  # type: ignore[override]
        if self._splitter and self._splitter.helping:
            # The test's owner reports all its trials.
            return ReportRecorder(on_charge=self._on_charge)
        session, name, item = self._session, self._label, self._session.item
        if session.fixture and item:
            name, item = shared_fixture(session.fixture, session.request, item)
        return ReportRecorder(
            self._collector.sink,
            name,
            self.options["seed"],
            self._command(item),
            files=bool(session.path("report")),
            alone=self.trial is not None,
            numbers=self._collector.numbers[name],
            on_charge=self._on_charge,
        )

    def again(self, result: Result, trial: Trial) -> str:
        # Name the current test, which may not be the one that set up a shared fixture.
        return f"{self._command(self._session.item)}{trial.index}"

    def _command(self, item: pytest.Item | None) -> str:
        given = {n: v for n, v in self._session.given.items() if n not in _NOT_IN_RERUN_COMMAND}
        if "replay" not in given:  # With both, it records only what the recording lacks.
            given.pop("record", None)
        options = {**given, "seed": self.options["seed"], "trial": ""}
        test = []
        if item:
            path = os.path.relpath(item.path, self.config.invocation_params.dir)
            test = ["".join((path, *id_of(item).partition("::")[1:]))]
        return shlex.join(["pytest", *test, *(f"--chaos-{n}={v}" for n, v in options.items())])

    def record(self, result: Result, agent: str, doubt: str) -> None:
        self._collector.add(result, self.again)

    def progress(self, text: str) -> None:
        capture = self.config.pluginmanager.getplugin("capturemanager")
        with capture.global_and_fixture_disabled() if capture else nullcontext():
            print(text, file=sys.stderr, flush=True)


def _marked(item: pytest.Item) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for marker in reversed(list(item.iter_markers("chaos"))):
        if marker.args:
            raise pytest.UsageError(
                "The chaos marker takes keywords: @pytest.mark.chaos(trials=20)."
            )
        for name in (name for name in WHOLE_RUN if name in marker.kwargs):
            raise pytest.UsageError(
                f"{name} is for the whole pytest run, so no marker sets it. Pass --chaos-{name}."
            )
        options |= {name: check(name, value) for name, value in marker.kwargs.items()}
    return options
