"""Progress for runs outside pytest, shown on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from chaos.engine.debuggers import is_at_breakpoint
from chaos.report.progress_counts import ProgressCounts, TrialCounter
from chaos.report.progress_display import ProgressDisplay, TestsAhead, progress_mode
from chaos.report.spend_records import SpendTotals


@contextmanager
def showing_progress(
    mode: str | None, spent: SpendTotals, ahead: Callable[[], TestsAhead] = TestsAhead
) -> Iterator[TrialCounter]:
    """Give a counter for the hooks of the runs in the block."""
    if (mode := progress_mode(mode)) == "off" or sys.__stderr__ is None:
        yield TrialCounter()
        return

    def publish(counts: ProgressCounts) -> None:
        if is_at_breakpoint():
            display.clear()
        else:
            display.update(counts, ahead)

    with closing(ProgressDisplay(2, mode, spent)) as display:
        yield TrialCounter(publish)
