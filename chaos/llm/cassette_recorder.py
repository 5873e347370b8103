"""Records a run's model calls, without losing a paid reply or a good earlier recording."""

import os
import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from chaos.core.clock import real_monotonic
from chaos.core.documents import DocumentError
from chaos.core.signals import interrupt_held
from chaos.llm import cassette, cassette_journal, cassette_replay
from chaos.llm.cassette import Exchange, Recording
from chaos.llm.cassette_journal import JournalRun

_ALWAYS_REWRITTEN = 100
_REWRITE_BACKOFF = 20  # The pause after a rewrite of the file, as a multiple of its duration.


class ModelRecorder:
    """Journals each reply at once, and replaces the recording when the run has ended well.

    If there is no earlier recording to protect, the file is also kept as a snapshot of the journal.
    The caller holds the recording's lock.
    """

    def __init__(self, path: Path, seed: int) -> None:
        self._path, self._seed = path, seed
        self._journal = cassette_journal.path_for(path)
        with cassette.writing(path):
            self._runs = cassette_journal.read(self._journal)
            self._journal_start = self._journal.stat().st_size if self._runs else 0
        self._earlier: Recording | None = None
        with suppress(DocumentError):
            self._earlier = cassette.load(path)
        self._protected = bool(
            self._earlier and cassette_replay.is_worth_keeping(self._earlier, self._runs)
        )
        self._lock = threading.Lock()
        self._current: dict[str, JournalRun] = {}
        self._finished: dict[str, list[Exchange]] = {}
        self._clean_crashes: set[bool] = set()
        self._replies = 0
        self._due = 0.0
        self._error: OSError | None = None
        self._closed = False

    def begin(self, trial: str) -> Callable[[Exchange], None]:
        """Return the function to call with each of the trial's exchanges."""
        self._current[trial] = run = JournalRun(secrets.token_hex(8), self._seed, trial)
        return partial(self._add, run)

    def end(self, trial: str, exchanges: list[Exchange], *, clean: bool, crashed: bool) -> None:
        """Note that a trial has finished. `clean` says that it had no fault."""
        if clean:
            self._clean_crashes.add(crashed)
        self._finished[trial] = exchanges
        if self._current[trial].exchanges:
            self._add(self._current[trial], None)

    @interrupt_held()
    def close(self, *, cut_short: bool, alone: bool) -> str:
        """Save the run. Return a note for the user if it did not replace the earlier recording.

        `alone` says that one trial was picked out, so the recording's other trials must stay.
        """
        with self._lock:
            self._closed = True
        trials, earlier = self._finished, self._earlier
        before = earlier.trials if earlier else {}
        same_seed = earlier is not None and earlier.seed == self._seed
        replaced = {name: before[name] for name in before if name in trials or not alone}
        if cut_short or not trials:
            reason = "was cut short"
        elif not cassette_replay.may_replace(trials, replaced or before):
            reason = "got errors or no reply from the provider"
        elif self._protected and self._clean_crashes == {True}:
            reason = "crashed in every trial that had no fault"
        elif alone and not (same_seed if self._protected else self._journal_start == 0):
            reason = "ran one trial with another seed"
        else:
            cassette.save(self._path, self._seed, (before if alone and same_seed else {}) | trials)
            self._truncate_journal(self._journal_start if alone else 0)
            return ""
        if not self._replies:
            self._truncate_journal(self._journal_start)
        elif not self._protected:
            self._save_snapshot()
        elif self._error:
            with cassette.writing(self._journal):
                raise self._error
        if not self._protected:
            return ""
        where = f" Its replies are in {self._journal}." if self._replies else ""
        return (
            f"The recording {self._path} was not replaced, as this run {reason}.{where} "
            "To record afresh whatever happens, delete it first."
        )

    def _add(self, run: JournalRun, exchange: Exchange | None) -> None:
        """A full disk is reported by `close`, as the trials under way are worth more."""
        with self._lock:
            if self._closed:
                return
            if exchange is None:
                run.finished = True
            else:
                if not run.exchanges:
                    self._runs.append(run)
                run.exchanges.append(exchange)
                self._replies += cassette_replay.is_reply(exchange)
            try:
                cassette_journal.append(self._journal, run, exchange)
            except OSError as error:
                self._error = error
            began = real_monotonic()
            due = self._replies <= _ALWAYS_REWRITTEN or began >= self._due
            if exchange and self._replies and due and not self._protected:
                with suppress(ValueError):
                    self._save_snapshot()
                self._due = began + _REWRITE_BACKOFF * (real_monotonic() - began)

    def _save_snapshot(self) -> None:
        snapshot = cassette_replay.snapshot(self._runs)
        cassette.save(self._path, snapshot.seed, snapshot.trials)

    def _truncate_journal(self, size: int) -> None:
        with cassette.writing(self._journal):
            if size:
                os.truncate(self._journal, size)
            else:
                self._journal.unlink(missing_ok=True)
