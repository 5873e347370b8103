"""Runs commands with a timeout and bounded output, and kills the processes that they start."""

from __future__ import annotations

import contextlib
import os
import queue
import select
import signal
import subprocess
import threading
import time
from typing import Iterator

_KEPT_BYTES = 15_000
_POLL_SECONDS = 0.005
TIMED_OUT, NOT_FOUND, KILLED = 124, 127, 137
_running: set[int] = set()


class CommandRunner:
    def __init__(self) -> None:
        self.stop = threading.Event()
        self._kill_reason = ""
        self._kill_lock = threading.Lock()  # No command may start while processes are being killed.
        self._background_pipes: queue.SimpleQueue[int] = queue.SimpleQueue()
        try:  # Open it now, as that is denied once the runner is protected.
            self._oom_score = os.open("/proc/self/oom_score_adj", os.O_WRONLY)
        except OSError:
            self._oom_score = -1
        # Start it now, as commands may later use up the limit on threads.
        threading.Thread(target=self._drain_background_pipes, daemon=True).start()

    def run(
        self, argv: list[str], cwd: str, env: dict[str, str], timeout: float, errors: int = -1
    ) -> tuple[int, str]:
        """Return a command's exit code and truncated output. `errors` may redirect its stderr."""
        earlier, self._kill_reason, note = descendants() if has_children() else {}, "", ""
        reader, writer = os.pipe()
        try:
            try:
                process = self._start(argv, cwd, env, writer, errors)
            except BlockingIOError:
                kill_all()
                note = "Too many processes were left running, so they were all killed.\n"
                process = self._start(argv, cwd, env, writer, errors)
        except OSError as error:
            os.close(reader)
            return NOT_FOUND, f"{argv[0]}: {error.strerror}\n"
        finally:
            os.close(writer)
        _running.add(process.pid)
        output = _BoundedOutput(reader)
        in_time = self._wait(process, output, time.monotonic() + timeout)
        if not in_time:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            kill_all(exclude=earlier, reap=False)
        code = process.wait()
        _running.discard(process.pid)
        text = note + output.finish()
        self._background_pipes.put(reader) if output.open else os.close(reader)
        _reap()
        if not in_time:
            when = "" if self.stop.is_set() else f" after {timeout:g} seconds"
            return TIMED_OUT, f"{text}\nThe command was killed{when}.\n"
        code = code if code >= 0 else 128 - code
        if code == KILLED:
            text += (
                f"\nThe command was killed{self._kill_reason or ', perhaps for lack of memory'}.\n"
            )
        return code, text

    def kill_everything(self, reason: str) -> None:
        with self._kill_lock:
            self._kill_reason = f", as {reason}"
            kill_all(reap=False)

    def _start(
        self, argv: list[str], cwd: str, env: dict[str, str], output: int, errors: int
    ) -> subprocess.Popen[bytes]:
        with self._kill_lock, self._prefer_for_oom_kill():
            return subprocess.Popen(
                argv,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output if errors < 0 else errors,
                start_new_session=True,
            )

    @contextlib.contextmanager
    def _prefer_for_oom_kill(self) -> Iterator[None]:
        """Make the OOM killer choose processes started in this block, and not the runner."""
        with contextlib.suppress(OSError):
            os.write(self._oom_score, b"1000")
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                os.write(self._oom_score, b"0")

    def _wait(
        self, process: subprocess.Popen[bytes], output: _BoundedOutput, deadline: float
    ) -> bool:
        # Wait for the exit and not for end of file, which a background child can delay for ever.
        pause = 0.0001
        while process.poll() is None:
            if self.stop.is_set() or time.monotonic() > deadline:
                return False
            if output.open:
                output.read(_POLL_SECONDS)
            else:
                time.sleep(pause)
                pause = min(2 * pause, _POLL_SECONDS)
        return True

    def _drain_background_pipes(self) -> None:
        """Discard the output of background children, which would otherwise block or die."""
        pipes = select.poll()
        count = 0
        while True:
            with contextlib.suppress(queue.Empty):
                pipes.register(self._background_pipes.get(block=not count), select.POLLIN)
                count += 1
            for pipe, _ in pipes.poll(20):
                if not os.read(pipe, 1 << 16):
                    pipes.unregister(pipe)
                    os.close(pipe)
                    count -= 1


class _BoundedOutput:
    """Reads a pipe, and keeps only the start and the end of its data."""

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
        head_space = _KEPT_BYTES - len(self._head)
        self._head += chunk[:head_space]
        self._tail = (self._tail + chunk[head_space:])[-_KEPT_BYTES:]
        return self.open

    def finish(self) -> str:
        for _ in range(32):  # Enough to empty the pipe, but bounded in case a child keeps writing.
            if not (self.open and self.read(0)):
                break
        cut = self._size - len(self._head) - len(self._tail)
        gap = f"\n[... {cut} bytes left out ...]\n".encode() if cut else b""
        return (self._head + gap + self._tail).decode("utf-8", "replace")


def has_children() -> bool:
    """Return whether this process may have a child. Orphans become its children."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    except AttributeError:  # macOS has no waitid.
        pass
    return True


def descendants() -> dict[int, int]:
    """Return the parent pid of each living descendant of this process."""
    parents = {}
    for name in os.listdir("/proc") if os.path.isdir("/proc") else ():
        if name.isdigit():
            with contextlib.suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as file:
                state, parent = file.read().rpartition(b")")[2].split()[:2]
                if state != b"Z":
                    parents[int(name)] = int(parent)
    return {pid: parents[pid] for pid in _descendants_of({os.getpid()}, parents)}


def _descendants_of(roots: set[int], parents: dict[int, int]) -> set[int]:
    found: set[int] = set()
    while roots:
        roots = {pid for pid, parent in parents.items() if parent in roots} - found
        found |= roots
    return found


def kill_all(exclude: dict[int, int] | None = None, reap: bool = True) -> None:
    """Kill every descendant, except those in `exclude` and their descendants."""
    for _ in range(50):  # They may be forking meanwhile.
        living = descendants()
        kept = set(exclude or ())
        targets = set(living) - kept - _descendants_of(kept, living)
        if not targets:
            break
        # PID 1 of a namespace can kill all the others with one call.
        for pid in [-1] if os.getpid() == 1 and not kept else targets:
            kill(pid)
        time.sleep(0.002)
    if reap:
        _reap()


def kill(pid: int) -> None:
    with contextlib.suppress(OSError):
        os.kill(pid, signal.SIGKILL)


def _reap() -> None:
    with contextlib.suppress(ChildProcessError):
        # Do not reap while a command runs, or its exit code could be lost.
        while not _running and os.waitpid(-1, os.WNOHANG)[0]:
            pass
