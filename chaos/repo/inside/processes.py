"""Running commands, and ending all that they started."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import threading
import time

_KEPT = 15_000
_POLL = 0.005
TIMED_OUT, NOT_FOUND = 124, 127
_running: set[int] = set()


def run(
    argv: list[str],
    cwd: str,
    env: dict[str, str],
    timeout: float,
    stop: threading.Event,
    errors: int | None = None,
) -> tuple[int, str]:
    """The exit code, and the head and tail of the output, with stderr unless that has a file."""
    earlier = descendants()
    reader, writer = os.pipe()
    try:
        process = subprocess.Popen(
            argv,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=writer,
            stderr=writer if errors is None else errors,
            start_new_session=True,
        )
    except OSError as error:
        os.close(reader)
        return NOT_FOUND, f"{argv[0]}: {error.strerror}\n"
    finally:
        os.close(writer)
    _running.add(process.pid)
    output = _Output(reader)
    deadline = time.monotonic() + timeout
    note = ""
    # Wait for the exit and not for end of file, which a background child can put off for ever.
    while process.poll() is None:
        if stop.is_set() or time.monotonic() > deadline:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            kill_all(spare=earlier, reap=False)
            process.wait()
            why = "" if stop.is_set() else f" after {timeout:g} seconds"
            note = f"\nThe command was killed{why}.\n"
        elif output.open:
            output.read(_POLL)
        else:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_POLL)
    _running.discard(process.pid)
    text = output.finish()
    _reap()
    code = process.returncode
    return (TIMED_OUT, text + note) if note else (code if code >= 0 else 128 - code, text)


class _Output:
    def __init__(self, pipe: int) -> None:
        self.open = True
        self._pipe = pipe
        self._head = self._tail = b""
        self._size = 0

    def read(self, wait: float) -> bool:
        if not select.select([self._pipe], [], [], wait)[0]:
            return False
        chunk = os.read(self._pipe, 1 << 16)
        self.open = bool(chunk)
        self._size += len(chunk)
        room = _KEPT - len(self._head)
        self._head += chunk[:room]
        self._tail = (self._tail + chunk[room:])[-_KEPT:]
        return self.open

    def finish(self) -> str:
        for _ in range(32):  # More than a pipe holds, but not all that a child goes on writing.
            if not (self.open and self.read(0)):
                break
        threading.Thread(target=self._discard, daemon=True).start()
        cut = self._size - len(self._head) - len(self._tail)
        gap = f"\n[... {cut} bytes left out ...]\n".encode() if cut else b""
        return (self._head + gap + self._tail).decode("utf-8", "replace")

    def _discard(self) -> None:
        while self.open and os.read(self._pipe, 1 << 16):
            pass
        os.close(self._pipe)


def descendants() -> dict[int, int]:
    """Each living process below this one, with its parent."""
    parents = {}
    for name in os.listdir("/proc") if os.path.isdir("/proc") else ():
        if name.isdigit():
            with contextlib.suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as file:
                state, parent = file.read().rpartition(b")")[2].split()[:2]
                if state != b"Z":
                    parents[int(name)] = int(parent)
    return {pid: parents[pid] for pid in _below({os.getpid()}, parents)}


def _below(roots: set[int], parents: dict[int, int]) -> set[int]:
    found: set[int] = set()
    while roots:
        roots = {pid for pid, parent in parents.items() if parent in roots} - found
        found |= roots
    return found


def kill_all(spare: dict[int, int] | None = None, reap: bool = True) -> None:
    """Kill every descendant, but for those in `spare` and their own."""
    for _ in range(50):  # They may be forking meanwhile.
        living = descendants()
        kept = set(spare or ())
        doomed = set(living) - kept - _below(kept, living)
        if not doomed:
            break
        for pid in doomed:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.002)
    if reap:
        _reap()


def _reap() -> None:
    with contextlib.suppress(ChildProcessError):
        # Not while a command runs, or its exit code could be taken from it.
        while not _running and os.waitpid(-1, os.WNOHANG)[0]:
            pass
