"""A process that runs a cleanup command if this one dies, even of kill -9."""

import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

# The command starts only if the pipe closes with no "done", so its imports cost nothing otherwise.
_WAIT = """
import sys
command = sys.argv[1:]
for line in sys.stdin:
    if line.strip() == "done":
        sys.exit()
    command.append(line.strip())
import subprocess
subprocess.call(command)
"""


def own_process_group() -> dict[str, Any]:
    """Return the `Popen` options that keep Ctrl-C and signals to our group from a process."""
    if hasattr(os, "setsid") and hasattr(os, "killpg"):
        return {"start_new_session": True}
    return {"creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)}


class Watchdog:
    """Runs `command` when the block ends or this process dies, unless it was cancelled."""

    def __init__(self, command: Sequence[str]) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _WAIT, *command],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=os.sep,
            **own_process_group(),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: Any) -> None:
        self._process.__exit__(*details)

    def add_argument(self, word: str) -> None:
        assert self._process.stdin is not None
        with suppress(OSError):
            self._process.stdin.write(f"{word}\n".encode())

    def cancel(self) -> None:
        self._process.communicate(b"done\n")
