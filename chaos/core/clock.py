"""A trial's clocks: the simulated one, real time, and the real time charged to the agent."""

import sys
import threading
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial

from chaos.core.trajectory import Moment

# A run patches `time.monotonic` and `time.sleep`, and freezegun replaces every module attribute
# that holds `time.monotonic`. Neither reaches these.
if sys.platform != "win32" and hasattr(time, "clock_gettime"):
    real_monotonic = partial(time.clock_gettime, time.CLOCK_MONOTONIC)
else:
    real_monotonic = partial(time.monotonic)
real_sleep = partial(time.sleep)

TICK = 0.01
EPOCH = datetime(2026, 1, 1, tzinfo=UTC)
_YEAR = 365 * 24 * 3600
# A skipped wait of any length must leave a date that `datetime` can hold.
_MAX_ELAPSED = 1000.0 * _YEAR
# A fault, a check or a hook that hangs must still end its trial.
_MAX_PAUSE = 30.0


@lru_cache(maxsize=1024)
def _ticked(elapsed: float) -> float:
    """Cached, because rounding is slow and most trials go through the same readings."""
    return min(round(elapsed + TICK, 6), _MAX_ELAPSED)


class Clock:
    """Simulated time starts at a seeded instant, and moves only by `tick` and `advance`.

    Attributes:
        elapsed: The simulated seconds so far.
        skipped: The part of `elapsed` that stands for waits.
    """

    def __init__(self, seed: int) -> None:
        self.elapsed = self.skipped = 0.0
        self._offset = seed % _YEAR
        self._started = self._paused_at = real_monotonic()
        self._uncharged = 0.0
        self._pauses = 0
        self._lock = threading.Lock()

    def start(self) -> None:
        """Count real time from now, so that set-up is not charged to the agent."""
        self._started, self._uncharged = real_monotonic(), 0.0

    def advance(self, seconds: float) -> None:
        with self._lock:
            self.elapsed = min(round(self.elapsed + seconds, 6), _MAX_ELAPSED)
            self.skipped = min(self.skipped + seconds, _MAX_ELAPSED)

    def tick(self) -> Moment:
        """Move on by one step's time."""
        with self._lock:
            self.elapsed = _ticked(self.elapsed)
        return Moment(self.elapsed, real_monotonic() - self._started)

    # These two run several times in each call, so they take no lock. CPython switches threads
    # only at a call or a loop, and there is none after the clock is read.

    def pause(self) -> None:
        """Stop charging real time to the agent, as the harness is at work. Pauses may overlap."""
        now = real_monotonic()
        self._pauses += 1
        if self._pauses == 1:
            self._paused_at = now

    def resume(self) -> None:
        paused = real_monotonic() - self._paused_at
        self._pauses -= 1
        if self._pauses == 0:
            self._uncharged += paused if paused < _MAX_PAUSE else _MAX_PAUSE

    @property
    def is_paused(self) -> bool:
        return self._pauses > 0

    @property
    def paused(self) -> "_Scope":
        """A context in which time is not charged."""
        return _Scope(self, pauses=True)

    @property
    def charging(self) -> "_Scope":
        """A context, inside a pause, in which time is charged after all."""
        return _Scope(self, pauses=False)

    def refund(self, seconds: float) -> None:
        """Take back time that the agent could not use, such as at a breakpoint."""
        self._uncharged += seconds

    def add_wall_time(self, seconds: float) -> None:
        """Count real time that passed elsewhere, as for a replayed reply. It is not charged."""
        with self._lock:
            self._uncharged += seconds
            self._started -= seconds

    def has_charged(self, seconds: float) -> bool:
        """Return whether the agent has been charged more than this."""
        now = real_monotonic()
        charged = now - self._started - self._uncharged
        if self._pauses > 0:
            paused = now - self._paused_at
            charged -= paused if paused < _MAX_PAUSE else _MAX_PAUSE
        return charged > seconds

    def instant(self, elapsed: float) -> datetime:
        return EPOCH + timedelta(seconds=self._offset + elapsed)

    @property
    def wall(self) -> float:
        return real_monotonic() - self._started

    @property
    def moment(self) -> Moment:
        return Moment(self.elapsed, real_monotonic() - self._started)

    @property
    def waited(self) -> float:
        """Simulated and real time together: what the agent would have lived through."""
        return self.elapsed + self.wall


@dataclass(slots=True)
class _Scope:
    clock: Clock
    pauses: bool

    def __enter__(self) -> None:
        self.clock.pause() if self.pauses else self.clock.resume()

    def __exit__(self, *_: object) -> None:
        self.clock.resume() if self.pauses else self.clock.pause()
