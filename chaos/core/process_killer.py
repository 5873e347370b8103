"""Kills a program and everything that it started.

A watchdog runs this file as a script, so it imports nothing from `chaos`.
"""

import os
import signal
import sys
from contextlib import suppress

import psutil

_ROUNDS = 5


def kill_program(marker: str, leader: int | None = None) -> None:
    """Kill the leader, each process with `marker` among its variables, and their descendants."""
    if sys.platform != "win32" and _has_process_groups():
        groups = {leader} if leader else set()
        for process in _members(marker, leader):
            with suppress(OSError):
                groups.add(os.getpgid(process.pid))
        for group in groups - {0, os.getpgrp()}:
            with suppress(OSError):
                os.killpg(group, signal.SIGKILL)
        return
    # Killed one by one, a process can start another between the search and its own end.
    killed: set[psutil.Process] = set()
    for _ in range(_ROUNDS):
        if not (found := _members(marker, leader) - killed):
            return
        for process in found:
            with suppress(psutil.Error):
                process.kill()
        killed |= found


def _has_process_groups() -> bool:
    return hasattr(os, "setsid") and hasattr(os, "killpg")


def _members(marker: str, leader: int | None) -> set[psutil.Process]:
    session_of = getattr(os, "getsid", lambda pid: pid)
    found: set[psutil.Process] = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if leader in (process.pid, session_of(process.pid)) or marker in process.environ():
                found.update((process, *process.children(recursive=True)))
    return found


if __name__ == "__main__":
    kill_program(sys.argv[1], *map(int, sys.argv[2:]))
