"""Patches `time` during a run: back-offs are skipped, and the agent's clocks include them."""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from chaos.core.calls import current_trial, in_harness, running_tool
from chaos.core.patches import SharedPatch, wrapped
from chaos.engine.deadline_loops import in_deadline_loop
from chaos.engine.parallel_calls import current_job
from chaos.engine.pipeline import ToolPipeline, last_called
from chaos.transports.thread_attribution import caller

# A sleep up to this long is taken to be a poll of something real, as in `subprocess`.
_LONGEST_POLL = 0.05
_CLOCKS = ("monotonic", "time", "perf_counter")
_BUNDLED_SUITE = "chaos.data."


def _calling_trial() -> ToolPipeline | None:
    """A thread loses context variables, but knows who gave it its job, or whom it last called."""
    trial = current_trial.get()
    if trial is None and (job := current_job()):
        trial = job.trial
    return trial if isinstance(trial, ToolPipeline) else last_called()


def _skip_backoffs(real: Callable[[float], None]) -> Callable[[float], None]:
    def sleep(seconds: float, /) -> None:
        if not (isinstance(seconds, int | float) and _LONGEST_POLL < seconds < 1e9):
            return real(seconds)
        if (tool := caller().tool) and tool.backing_off and isinstance(tool.trial, ToolPipeline):
            if in_deadline_loop(sys._getframe(1)):
                return real(seconds)
            tool.skipped += seconds
            return tool.trial.context.clock.advance(seconds)
        trial = _calling_trial()
        if (
            trial is not None
            and trial.context.backing_off
            and not in_deadline_loop(sys._getframe(1))
        ):
            return trial.context.skip(seconds)
        if trial is None or trial is not current_trial.get():
            return real(seconds)
        return trial.context.sleep(seconds)

    return sleep


def _add_skipped_time(convert: Callable[[float], float], real: Callable[[], float]) -> object:
    def clock() -> float:
        trial = None if in_harness.get() else _calling_trial()
        if trial is None or trial.is_over:
            skipped = tool.skipped if (tool := running_tool.get()) else 0
        else:
            skipped = trial.context.clock.skipped
        if not skipped:
            return real()
        # The event loop's timers, and the harness's, are shared with other trials.
        module = str(sys._getframe(1).f_globals.get("__name__"))
        if module.startswith(("asyncio.", "chaos.")) and not module.startswith(_BUNDLED_SUITE):
            return real()
        return real() + convert(skipped)

    return partial(clock)  # Like the built-in, it must not become a method as a class's attribute.


def _patches() -> ExitStack:
    patches = ExitStack()
    patches.enter_context(wrapped(time, "sleep", _skip_backoffs))
    for name in _CLOCKS:
        patches.enter_context(wrapped(time, name, partial(_add_skipped_time, float)))
        in_nanoseconds = partial(_add_skipped_time, lambda seconds: round(seconds * 1e9))
        patches.enter_context(wrapped(time, f"{name}_ns", in_nanoseconds))
    return patches


patched_time = SharedPatch(_patches)
