"""Records a run's model calls, without losing a paid reply or a good earlier recording."""

import os
import secrets
import threading
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from chaos.core.clock import real_monotonic
from chaos.core.documents import DocumentError
from chaos.core.signals import interrupt_held
from chaos.llm import cassette, cassette_journal, cassette_replay
from chaos.llm.cassette import Exchange, RecordedExchange, Recording
from chaos.llm.cassette_journal import JournalRun
from chaos.llm.cassette_replay import Replay
from chaos.llm.request_outline import Compressor, without

_ALWAYS_REWRITTEN = 100
_REWRITE_BACKOFF = 20  # The pause after a rewrite of the file, as a multiple of its duration.


class TrialRecorder:
    """Records one attempt at a trial. Its caller holds a lock."""

    def __init__(self, run: JournalRun, journal: Callable[["TrialRecorder"], None]) -> None:
        self.run = run
        self.sources: Counter[str] = Counter()
        """How many exchanges came from the "recording", a "twin" and the "model"."""
        self.journaled = 0
        self.discarded = False
        self._journal = journal
        self._compressor = Compressor()
        self._hidden: frozenset[str] = frozenset()

    def add(
        self, exchange: Exchange, outline: Sequence[str], hidden: Collection[str], source: str
    ) -> None:
        """`hidden` holds the credentials that the trial has met so far."""
        if self.discarded:
            return
        if new := set(hidden) - self._hidden:  # An earlier request may have held one with no name.
            self._hidden |= new
            self.run.exchanges[:] = (_scrubbed(each, new) for each in self.run.exchanges)
        fields = {**vars(exchange), "sent": self._compressor.add(outline)}
        self.run.exchanges.append(RecordedExchange(**fields))
        self.sources[source] += source != "model" or not exchange.failed
        # What the recording already holds is at no risk.
        if source != "recording" or self.journaled:
            self._journal(self)


class ModelRecorder:
    """Journals each reply at once, and replaces the recording when the run has ended well.

    If there is no earlier recording to protect, the file is also kept as a snapshot of the journal.
    The caller holds the recording's lock.
    """

    def __init__(self, path: Path, seed: int, extended: Replay | None = None) -> None:
        """`extended` is what the file held, if the run records only what is missing."""
        self._path, self._seed = path, seed
        self._extended = extended.trials(seed) if extended else {}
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
        self._attempts: list[TrialRecorder] = []
        self._current: dict[str, TrialRecorder] = {}
        self._finished: dict[str, list[RecordedExchange]] = {}
        self._clean_crashes: set[bool] = set()
        self._replies = 0
        self._due = 0.0
        self._error: OSError | None = None
        self._closed = False
        self.dropped = 0
        """How many replies were taken out of an extended recording, as none asked for them."""

    def begin(self, trial: str) -> TrialRecorder:
        attempt = TrialRecorder(JournalRun(secrets.token_hex(8), self._seed, trial), self._add)
        self._attempts.append(attempt)
        self._current[trial] = attempt
        return attempt

    def end(self, trial: str, *, clean: bool, crashed: bool) -> None:
        """Note that a trial has finished. `clean` says that it had no fault."""
        attempt = self._current[trial]
        if clean:
            self._clean_crashes.add(crashed)
        self._finished[trial] = [*attempt.run.exchanges]
        with self._lock:
            if attempt.journaled and not self._closed:
                attempt.run.finished = True
                self._append(attempt.run, None)

    @property
    def sources(self) -> Counter[str]:
        """How many calls were answered from where. A trial's rerun repeats what it paid for."""
        total = sum((attempt.sources for attempt in self._current.values()), Counter[str]())
        earlier = sum(attempt.sources["model"] for attempt in self._attempts) - total["model"]
        total.update(model=earlier, twin=-min(earlier, total["twin"]))
        return total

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
        kept = (before if alone and same_seed else {}) | self._extended
        replaced = {
            name: before[name] for name in before if name in trials or not (alone or name in kept)
        }
        if cut_short or not trials:
            reason = "was cut short"
        elif not cassette_replay.may_replace(trials, replaced or before):
            reason = "got errors or no reply from the provider"
        elif self._protected and self._clean_crashes == {True}:
            reason = "crashed in every trial that had no fault"
        elif alone and not (same_seed if self._protected else self._journal_start == 0):
            reason = "ran one trial with another seed"
        else:
            self.dropped = sum(
                _count_dropped(self._extended.get(name, ()), trials[name]) for name in trials
            )
            cassette.save(self._path, self._seed, kept | trials)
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

    def _add(self, attempt: TrialRecorder) -> None:
        with self._lock:
            if self._closed:
                return
            run = attempt.run
            if not attempt.journaled:
                self._runs.append(run)
            for exchange in run.exchanges[attempt.journaled :]:
                self._append(run, exchange)
            attempt.journaled = len(run.exchanges)
            self._replies += run.exchanges[-1].is_reply
            began = real_monotonic()
            due = self._replies <= _ALWAYS_REWRITTEN or began >= self._due
            if self._replies and due and not self._protected:
                with suppress(ValueError):
                    self._save_snapshot()
                self._due = began + _REWRITE_BACKOFF * (real_monotonic() - began)

    def _append(self, run: JournalRun, exchange: RecordedExchange | None) -> None:
        """A full disk is reported by `close`, as the trials under way are worth more."""
        try:
            cassette_journal.append(self._journal, run, exchange)
        except OSError as error:
            self._error = error

    def _save_snapshot(self) -> None:
        snapshot = cassette_replay.snapshot(self._runs)
        cassette.save(self._path, snapshot.seed, snapshot.trials)

    def _truncate_journal(self, size: int) -> None:
        with cassette.writing(self._journal):
            if size:
                os.truncate(self._journal, size)
            else:
                self._journal.unlink(missing_ok=True)


def _scrubbed(exchange: RecordedExchange, hidden: Collection[str]) -> RecordedExchange:
    sent = [without(each, hidden) if isinstance(each, str) else each for each in exchange.sent]
    return replace(exchange, sent=sent)


def _count_dropped(before: Sequence[Exchange], after: Sequence[Exchange]) -> int:
    old, new = (Counter(each.body for each in side if each.is_reply) for side in (before, after))
    return (old - new).total()
