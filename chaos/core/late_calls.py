"""Warns of work that an agent leaves running when it returns, which its verdict cannot cover."""

import os
import sysconfig
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from types import CodeType

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


@dataclass
class LateCallReporter:
    """Warns once for each trial. `due` is false if the agent was stopped, and did not return."""

    trial: str
    due: bool

    def of_call(self, what: str) -> None:
        self._warn(
            f"called {what} after it had returned. The call was refused, so the verdict leaves it "
            "out, but in production it would run."
        )

    def of_cancelled_tasks(self, names: Sequence[str]) -> None:
        self._warn(
            f"returned while {', '.join(names)} was still running as a task. The task was "
            "cancelled, so the verdict leaves out any call that it would have made."
        )

    def of_running_thread(self, name: str) -> None:
        self._warn(
            f"returned and left the thread {name} running. The run has ended, so any call that "
            "the thread makes of your own functions or hosts is real, and is in no verdict."
        )

    def _warn(self, what: str) -> None:
        due, self.due = self.due, False
        if due:
            warnings.warn(
                f"The agent in {self.trial} {what} Have the agent wait for, or cancel, the "
                "threads and tasks that it starts.",
                RuntimeWarning,
                stacklevel=1,
            )


def is_users_code(code: CodeType) -> bool:
    """Libraries leave threads and tasks of their own, such as for tracing, which call no tool."""
    return is_users_file(code.co_filename)


def is_users_file(path: str) -> bool:
    return not path.startswith(_library_folders())


@cache
def _library_folders() -> tuple[str, ...]:
    return (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), _PACKAGE)
