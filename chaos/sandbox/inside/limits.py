"""Enforces memory, disk and process limits on commands, and protects the runner from them."""

from __future__ import annotations

import contextlib
import os
import resource
import time

from . import processes

_PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 4, 36
_POLL_SECONDS = 0.1


def protect_runner() -> None:
    """Adopt orphaned processes, and deny other processes access to our memory and pipes."""
    with contextlib.suppress(Exception):
        import ctypes

        prctl = ctypes.CDLL(None).prctl
        prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)


def enforce(commands: processes.CommandRunner, memory: int, max_processes: int) -> None:
    """Poll memory use and the process count for ever, where there is no cgroup to limit them."""
    page = resource.getpagesize()
    while True:
        time.sleep(_POLL_SECONDS)
        living = processes.descendants()
        sizes = {pid: _private_pages(pid) * page for pid in living}
        if len(living) > max_processes:
            commands.kill_everything(f"it started over {max_processes} processes")
        elif sum(sizes.values()) > memory:
            processes.kill(max(sizes, key=sizes.__getitem__))


def limit_each_process(memory: int, file_size: int) -> None:
    for limit, maximum in (
        (resource.RLIMIT_DATA, memory),
        (resource.RLIMIT_FSIZE, file_size),
        (resource.RLIMIT_CORE, 0),
    ):
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(limit, (maximum, maximum))


def _private_pages(pid: int) -> int:
    try:
        with open(os.path.join("/proc", str(pid), "statm"), "rb") as file:
            _, resident, shared = map(int, file.read().split()[:3])
    except (OSError, ValueError):
        return 0
    return resident - shared
