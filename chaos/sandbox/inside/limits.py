"""Keeping commands within bounds, and the runner out of their reach."""

from __future__ import annotations

import contextlib
import os
import resource
import time

from . import processes

_PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 4, 36
_WATCH_EVERY = 0.1


def shield() -> None:
    """Inherit orphans, and keep other processes out of this one's memory and pipes."""
    with contextlib.suppress(Exception):
        import ctypes

        prctl = ctypes.CDLL(None).prctl
        prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)


def enforce(commands: processes.Commands, memory: int, most_processes: int) -> None:
    """Stands in for a control group. It never returns."""
    page = resource.getpagesize()
    while True:
        time.sleep(_WATCH_EVERY)
        living = processes.descendants()
        sizes = {pid: _private_pages(pid) * page for pid in living}
        if len(living) > most_processes:
            commands.kill_everything(f"it started over {most_processes} processes")
        elif sum(sizes.values()) > memory:
            processes.kill(max(sizes, key=sizes.__getitem__))


def limit_each_process(memory: int, file_size: int) -> None:
    for limit, most in (
        (resource.RLIMIT_DATA, memory),
        (resource.RLIMIT_FSIZE, file_size),
        (resource.RLIMIT_CORE, 0),
    ):
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(limit, (most, most))


def _private_pages(pid: int) -> int:
    try:
        with open(os.path.join("/proc", str(pid), "statm"), "rb") as file:
            _, resident, shared = map(int, file.read().split()[:3])
    except (OSError, ValueError):
        return 0
    return resident - shared
