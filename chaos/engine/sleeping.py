"""`time.sleep` during a run: skipped while an agent backs off, and cut short by the budget."""

import time
from collections.abc import Callable

from chaos.core.patching import Shared, wrapped
from chaos.core.stage import current_path
from chaos.engine.path import CallPath, last_called

# Up to here a sleep is taken to be a poll of something real, as in `subprocess`.
_LONGEST_POLL = 0.05


def _patch(real: Callable[[float], None]) -> Callable[[float], None]:
    def sleep(seconds: float, /) -> None:
        if not (isinstance(seconds, int | float) and _LONGEST_POLL < seconds < 1e9):
            return real(seconds)
        current = current_path.get()
        # A bare thread pool loses context variables, but its thread knows whose call it made.
        path = current if isinstance(current, CallPath) else last_called()
        if path is not None and path.backing_off:
            return path.skip(seconds)
        if path is None or path is not current:
            return real(seconds)
        if path.sealed.wait(seconds):
            path.check_open()
        return None

    return sleep


patched_sleep = Shared(lambda: wrapped(time, "sleep", _patch))
