"""Shows progress: as a live line at the foot of a terminal, and as plain lines anywhere else."""

import os
import sys
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from chaos.core import validation
from chaos.core.clock import real_monotonic
from chaos.report.progress_counts import ProgressCounts
from chaos.report.spend_records import SpendRecord, SpendTotals
from chaos.report.spend_text import in_dollars
from chaos.scoring.result import count

MODES = ("auto", "plain", "off")
_LIVE_AFTER, _LIVE_GAP = 1.0, 0.1
_PLAIN_GAPS = 3.0, 60.0
_BAR_COLUMNS = 10

_SAVE, _RESTORE = "\x1b7", "\x1b8"
_FREE_A_ROW = "\x1bD\x1b[A"  # Down, which scrolls at the last row, and up again.
_RELEASE = f"{_SAVE}\x1b[r{_RESTORE}\x1b[J"


def progress_mode(given: str | None) -> str:
    mode = given or os.environ.get("CHAOS_PROGRESS") or MODES[0]
    validation.one_of("CHAOS_PROGRESS", mode, MODES)
    return mode


@dataclass(frozen=True)
class TestsAhead:
    """The tests or scenarios whose runs have not begun, so that their trials are not known."""

    __test__ = False

    count: int = 0
    ratio: float = 0.0
    """Those that are likely to run trials, for each such test that has begun."""


def progress_line(
    counts: ProgressCounts, ahead: TestsAhead, spent: SpendRecord, elapsed: float, last_end: float
) -> str:
    """Describe the progress. `last_end` is what `elapsed` was when the latest trial ended."""
    from tqdm import tqdm

    done, planned = counts.done, max(counts.planned, counts.done)
    more = "+" * bool(ahead.count or counts.open_ended)
    parts = [f"{done:,} of {planned:,}{more} trial{'s' * (planned != 1 or bool(more))}"]
    parts += [f"{tqdm.format_interval(elapsed)} elapsed"]
    likely = (planned + counts.waiting) * (1 + ahead.ratio)
    if done and (left := likely * last_end / done - elapsed) >= 1:
        is_floor = counts.open_ended and not (counts.waiting or ahead.ratio)
        parts += [f"{'at least' if is_floor else 'about'} {tqdm.format_interval(left)} left"]
    parts += [f"{_amount(spent)} spent"] * bool(spent.calls)
    parts += [f"{count(counts.waiting, 'plan')} waiting"] * bool(counts.waiting)
    outcomes = ", ".join(f"{n:,} {name}" for name, n in Counter(counts.outcomes).most_common())
    return f"chaos: {', '.join(parts)}" + f" | {outcomes}" * bool(outcomes)


def _amount(spent: SpendRecord) -> str:
    if not (spent.unpriced or spent.unmeasured):
        return in_dollars(spent.dollars)
    if spent.dollars >= 0.0001:
        return f"over {in_dollars(spent.dollars)}"
    return f"{spent.tokens:,} tokens" if spent.tokens else count(spent.calls, "call")


class ProgressDisplay:
    """Writes to a file descriptor, and leaves `sys.stderr` alone, since agents use that.

    The live line has the terminal's last row, and all other output scrolls above it. So it mixes
    neither with pytest's unfinished line nor with what an agent or its child processes print.
    """

    def __init__(self, descriptor: int, mode: str, spent: SpendTotals) -> None:
        self.lock = threading.RLock()
        self.before_line: Callable[[], str] = str
        """Returns what must be written for a plain line to start in the first column."""
        self._descriptor, self._spent = descriptor, spent
        self._is_live = mode == "auto" and _is_interactive(descriptor)
        self._started = real_monotonic()
        self._due = _LIVE_AFTER if self._is_live else _PLAIN_GAPS[0]
        self._done, self._last_end = 0, 0.0
        self._held: os.terminal_size | None = None
        self._is_closed = mode == "off"  # A remote worker may not know.

    def update(self, counts: ProgressCounts, ahead: Callable[[], TestsAhead]) -> None:
        with self.lock:
            elapsed = real_monotonic() - self._started
            if counts.done != self._done:
                self._done, self._last_end = counts.done, elapsed
            if self._is_closed or elapsed < self._due or not counts.running:
                return
            spent = sum(self._spent.all(), SpendRecord())
            tests = ahead()
            line = progress_line(counts, tests, spent, elapsed, self._last_end)
            if self._is_live:
                self._due = elapsed + _LIVE_GAP
                with suppress(OSError):  # The terminal has gone.
                    self._draw(line, counts, tests)
            else:
                self._due = elapsed + min(max(elapsed / 2, _PLAIN_GAPS[0]), _PLAIN_GAPS[1])
                self.write(f"{self.before_line()}{line}\n")

    def clear(self) -> None:
        """Give the terminal its last row back, until the next update."""
        with self.lock:
            if self._held:
                self.write(_RELEASE)
                self._held = None

    def close(self) -> None:
        with self.lock:
            self.clear()
            self._is_closed = True

    def _draw(self, line: str, counts: ProgressCounts, ahead: TestsAhead) -> None:
        # Not an instance of tqdm, which would move the agent's own bars and start a thread.
        from tqdm import tqdm

        size = os.get_terminal_size(self._descriptor)
        if size != self._held:
            self.clear()
        if size.lines < 3:
            return
        is_exact = counts.planned and not (ahead.count or counts.open_ended)
        has_room = len(line) + _BAR_COLUMNS + 4 <= size.columns
        text = tqdm.format_meter(
            min(counts.done, counts.planned),
            counts.planned or 1,
            0,
            ncols=size.columns - 1,
            prefix=line,
            ascii=" #",
            bar_format=f"[{{bar:{_BAR_COLUMNS}}}] {{desc}}" if is_exact and has_room else "{desc}",
        )
        start, self._held = "" if self._held else _FREE_A_ROW, size
        scroll_above = f"\x1b[1;{size.lines - 1}r"
        self.write(f"{start}{_SAVE}{scroll_above}\x1b[{size.lines};1H{text}\x1b[K{_RESTORE}")

    def write(self, text: str) -> None:
        with suppress(OSError):  # A reader that has left must not fail the run.
            os.write(self._descriptor, text.encode(errors="replace"))


def _is_interactive(descriptor: int) -> bool:
    """Some CI services give a job a terminal, and keep all that is written to it as the log."""
    if sys.platform == "win32":
        return False
    if os.environ.get("CI") or os.environ.get("TERM", "dumb") == "dumb":
        return False
    if not os.isatty(descriptor) or os.get_terminal_size(descriptor).lines < 3:
        return False
    try:
        return os.tcgetpgrp(descriptor) == os.getpgrp()  # Not for a job in the background.
    except OSError:
        return True
