"""The `time` module during a run: back-offs are skipped, and the agent's clocks keep up."""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from chaos.core.calls import current_trial, in_harness
from chaos.core.patches import SharedPatch, wrapped
from chaos.engine.parallel_calls import current_job
from chaos.engine.path import CallPath, last_called

# Up to here a sleep is taken to be a poll of something real, as in `subprocess`.
_LONGEST_POLL = 0.05
_CLOCKS = ("monotonic", "time", "perf_counter")
_SUITE = "chaos.data."


def _calling_trial() -> CallPath | None:
    """A thread loses context variables, but knows who gave it its job, or whose call it made."""
    path = current_trial.get()
    if path is None and (job := current_job()):
        path = job.path
    return path if isinstance(path, CallPath) else last_called()


def _skipping(real: Callable[[float], None]) -> Callable[[float], None]:
    def sleep(seconds: float, /) -> None:
        if not (isinstance(seconds, int | float) and _LONGEST_POLL < seconds < 1e9):
            return real(seconds)
        path = _calling_trial()
        if path is not None and path.backing_off:
            return path.skip(seconds)
        if path is None or path is not current_trial.get():
            return real(seconds)
        if path.sealed.wait(seconds):
            path.check_open()
        return None

    return sleep


def _keeping_up(convert: Callable[[float], float], real: Callable[[], float]) -> object:
    def clock() -> float:
        path = None if in_harness.get() else _calling_trial()
        if path is None or not path.skipped or path.is_over:
            return real()
        # The event loop's timers and our own budget are shared with other trials.
        caller = str(sys._getframe(1).f_globals.get("__name__"))
        if caller.startswith(("asyncio.", "chaos.")) and not caller.startswith(_SUITE):
            return real()
        return real() + convert(path.skipped)

    return partial(clock)  # Like the built-in, it must not become a method as a class's attribute.


def _patches() -> ExitStack:
    patches = ExitStack()
    patches.enter_context(wrapped(time, "sleep", _skipping))
    for name in _CLOCKS:
        patches.enter_context(wrapped(time, name, partial(_keeping_up, float)))
        in_nanoseconds = partial(_keeping_up, lambda seconds: round(seconds * 1e9))
        patches.enter_context(wrapped(time, f"{name}_ns", in_nanoseconds))
    return patches


patched_time = SharedPatch(_patches)
