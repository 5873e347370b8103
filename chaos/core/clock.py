"""The trial's clock."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache
from time import monotonic  # By name, as the attribute is patched during a run.

from chaos.core.trajectory import Moment

TICK = 0.01
EPOCH = datetime(2026, 1, 1, tzinfo=UTC)
_YEAR = 365 * 24 * 3600
# A skipped wait of any length must leave a date that `datetime` can hold.
_LONGEST = 1000.0 * _YEAR


@lru_cache(maxsize=1024)
def _ticked(elapsed: float) -> float:
    """Rounding is slow, and most trials go through the same readings."""
    return min(round(elapsed + TICK, 6), _LONGEST)


class Clock:
    """Starts at a seeded instant and moves only when told to. Wall time runs beside it."""

    def __init__(self, seed: int) -> None:
        self._offset = seed % _YEAR
        self._started = monotonic()
        self.elapsed = 0.0
        self.skipped = 0.0
        """The part of `elapsed` that stands for waits."""
        self.excused = 0.0
        """Wall time that another trial kept from this one, which its budget does not count."""

    def start(self) -> None:
        """Count wall time from now, so that set-up is not charged to the agent."""
        self._started = monotonic()

    def advance(self, seconds: float) -> None:
        self.elapsed = min(round(self.elapsed + seconds, 6), _LONGEST)
        self.skipped = min(self.skipped + seconds, _LONGEST)

    def tick(self) -> Moment:
        """Move on by one step's time."""
        self.elapsed = _ticked(self.elapsed)
        return Moment(self.elapsed, monotonic() - self._started)

    def has_run_for(self, seconds: float) -> bool:
        return monotonic() - self._started - self.excused > seconds

    def instant(self, elapsed: float) -> datetime:
        return EPOCH + timedelta(seconds=self._offset + elapsed)

    @property
    def wall(self) -> float:
        return monotonic() - self._started

    @property
    def moment(self) -> Moment:
        return Moment(self.elapsed, monotonic() - self._started)

    @property
    def waited(self) -> float:
        """Skipped and real time together: what the agent would have lived through."""
        return self.elapsed + self.wall
