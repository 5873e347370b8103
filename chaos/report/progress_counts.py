"""Counts a process's trials as they run, for the progress display."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from chaos.core.clock import real_monotonic

_PUBLISH_SECONDS = 0.2


@dataclass(frozen=True, kw_only=True)
class ProgressCounts:
    outcomes: Mapping[str, int] = field(default_factory=dict)
    """Of the trials that have ended. A trial and its twin count as one."""
    planned: int = 0
    """The trials that have ended or are certain to be run."""
    waiting: int = 0
    """The plans that a search has queued, of which it may skip some."""
    running: int = 0
    """The runs under way."""
    open_ended: int = 0
    """Those of them whose number of trials is not known, such as gates."""

    @property
    def done(self) -> int:
        return sum(self.outcomes.values())

    def __add__(self, other: "ProgressCounts") -> "ProgressCounts":
        return ProgressCounts(
            outcomes=Counter(self.outcomes) + Counter(other.outcomes),
            planned=self.planned + other.planned,
            waiting=self.waiting + other.waiting,
            running=self.running + other.running,
            open_ended=self.open_ended + other.open_ended,
        )


class RunProgress:
    """One run's counts. Until `expect` is called, its total is the trials that it has queued."""

    def __init__(self) -> None:
        self.waiting = 0
        self._lock = threading.Lock()
        self._outcomes: Counter[str] = Counter()
        self._planned = 0
        self._is_open_ended = True

    def expect(self, trials: int) -> None:
        """Announce that exactly this many more trials are to come."""
        self._planned += trials
        self._is_open_ended = False

    def queued(self, trials: int) -> None:
        self._planned += trials if self._is_open_ended else 0

    def ended(self, outcome: str) -> None:
        with self._lock:
            self._outcomes[outcome] += 1

    def counts(self) -> ProgressCounts:
        with self._lock:
            outcomes = {str(name): trials for name, trials in self._outcomes.items()}
        return ProgressCounts(
            outcomes=outcomes,
            planned=self._planned,
            waiting=self.waiting,
            running=1,
            open_ended=int(self._is_open_ended),
        )


class TrialCounter:
    """Adds up a process's runs, and publishes the counts a few times a second while one is on.

    It has no thread of its own. The thread that watches a run's time budgets calls `tick`.
    """

    def __init__(self, publish: Callable[[ProgressCounts], None] | None = None) -> None:
        self._publish = publish
        self._lock = threading.RLock()
        self._running: set[RunProgress] = set()
        self._outcomes: Counter[str] = Counter()
        self._planned = 0
        self._published_at = -math.inf
        self._is_stale = False

    @contextmanager
    def counting(self, run: RunProgress) -> Iterator[None]:
        with self._lock:
            self._running.add(run)
        finished = False
        try:
            self.tick()
            yield
            finished = True
        finally:
            counts = run.counts()
            with self._lock:
                self._running.remove(run)
                self._outcomes.update(counts.outcomes)
                # Other processes count the trials that they run for this one.
                self._planned += counts.planned if finished else counts.done
                self._is_stale = True

    def tick(self) -> None:
        if self._publish and real_monotonic() - self._published_at >= _PUBLISH_SECONDS:
            self._is_stale = True
            self.flush()

    def flush(self) -> None:
        """Publish now if a run has ended since the last time."""
        with self._lock:
            if self._publish and self._is_stale:
                self._published_at, self._is_stale = real_monotonic(), False
                ended = ProgressCounts(outcomes=dict(self._outcomes), planned=self._planned)
                self._publish(sum((run.counts() for run in self._running), ended))
