"""Killing a program that we started on the host, with its children, even after our own death.

The watchdog runs this file as a script, so it imports nothing from `chaos`.
"""

import os
import secrets
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Self

import psutil

# A shell waits, so Python starts only if the pipe closes with no "done", as after kill -9.
_WATCHDOG = 'while read -r line; do [ "$line" = done ] && exit; pid=$line; done; exec "$@" $pid'


class ProcessReaper:
    """Kills a program's processes when the block ends, or when this process dies.

    Start the program in a session of its own, with `environment` among its variables.
    """

    def __init__(self) -> None:
        self._marker = f"CHAOS_PROCESS_{secrets.token_hex(8).upper()}"
        self._pid: int | None = None
        self.environment = {self._marker: "1"}

    def __enter__(self) -> Self:
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "sh", sys.executable, "-P", __file__, self._marker],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,  # It must outlive a signal to our process group.
        )
        return self

    def watch(self, pid: int) -> None:
        """Also kill this process and its group, in case they clear their environment."""
        self._pid = pid
        assert self._watchdog.stdin is not None
        with suppress(BrokenPipeError):
            self._watchdog.stdin.write(b"%d\n" % pid)

    def __exit__(self, *_: object) -> None:
        with self._watchdog:  # If this is interrupted, the watchdog finishes the job.
            _kill(self._marker, self._pid)
            self._watchdog.communicate(b"done\n")


def _kill(marker: str, leader: int | None = None) -> None:
    """Kill the process groups of the leader, of each marked process, and of their descendants."""
    groups = {leader} if leader else set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getsid(process.pid) == leader or marker in process.environ():
                for member in (process, *process.children(recursive=True)):
                    with suppress(OSError):
                        groups.add(os.getpgid(member.pid))
    for group in groups - {0, os.getpgrp()}:
        with suppress(OSError):
            os.killpg(group, signal.SIGKILL)


if __name__ == "__main__":
    _kill(sys.argv[1], *map(int, sys.argv[2:]))
