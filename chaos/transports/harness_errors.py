"""Keeps an unexpected exception in a transport from being scored as the agent's failure."""

import sys
import traceback
from typing import NoReturn

from chaos.core.calls import CallTarget
from chaos.core.errors import Stopped, note_blame


def fail_trial(trial: CallTarget, error: BaseException) -> None:
    """End the trial, so that the run raises `error` and scores nothing."""
    note_blame(error, "the test or its harness")
    trial.fail(error)


def abort_trial(trial: CallTarget, error: Exception) -> NoReturn:
    """Fail the trial from the agent's own thread, and unwind the agent with `Stopped`."""
    if isinstance(error, RecursionError) and _frames(error) < sys.getrecursionlimit() // 2:
        raise error  # The agent had used up most of the stack before it made the call.
    fail_trial(trial, error)
    raise Stopped("This trial is over.") from None


def _frames(error: Exception) -> int:
    return sum(1 for _ in traceback.walk_tb(error.__traceback__))
