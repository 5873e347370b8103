"""Running commands, and ending all that they started."""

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

_KEPT = 15_000
_POLL = 0.005
TIMED_OUT, NOT_FOUND, KILLED = 124, 127, 137
_running: set[int] = set()


class Commands:
    def __init__(self) -> None:
        self.stop = threading.Event()
        self._why = ""
        self._killing = threading.Lock()  # The next command must not start in the middle of it.
        self._leftovers: queue.SimpleQueue[int] = queue.SimpleQueue()
        try:  # Now, as a shielded process cannot open it.
            self._oom_score = os.open("/proc/self/oom_score_adj", os.O_WRONLY)
        except OSError:
            self._oom_score = -1
        # Now, as commands may leave no room for another thread.
        threading.Thread(target=self._discard, daemon=True).start()

    def run(
        self, argv: list[str], cwd: str, env: dict[str, str], timeout: float, errors: int = -1
    ) -> tuple[int, str]:
        """The exit code, and the ends of the output, with stderr unless that has a file."""
        earlier, self._why, note = descendants() if any_left() else {}, "", ""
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
        output = _Output(reader)
        in_time = self._wait(process, output, time.monotonic() + timeout)
        if not in_time:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            kill_all(spare=earlier, reap=False)
        code = process.wait()
        _running.discard(process.pid)
        text = note + output.finish()
        self._leftovers.put(reader) if output.open else os.close(reader)
        _reap()
        if not in_time:
            when = "" if self.stop.is_set() else f" after {timeout:g} seconds"
            return TIMED_OUT, f"{text}\nThe command was killed{when}.\n"
        code = code if code >= 0 else 128 - code
        if code == KILLED:
            text += f"\nThe command was killed{self._why or ', perhaps for lack of memory'}.\n"
        return code, text

    def kill_everything(self, why: str) -> None:
        with self._killing:
            self._why = f", as {why}"
            kill_all(reap=False)

    def _start(
        self, argv: list[str], cwd: str, env: dict[str, str], output: int, errors: int
    ) -> subprocess.Popen[bytes]:
        with self._killing, self._first_to_die():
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
    def _first_to_die(self) -> Iterator[None]:
        """When memory runs out, what is started in here is killed, and not the runner."""
        with contextlib.suppress(OSError):
            os.write(self._oom_score, b"1000")
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                os.write(self._oom_score, b"0")

    def _wait(self, process: subprocess.Popen[bytes], output: _Output, deadline: float) -> bool:
        # For the exit and not for end of file, which a background child can put off for ever.
        pause = 0.0001
        while process.poll() is None:
            if self.stop.is_set() or time.monotonic() > deadline:
                return False
            if output.open:
                output.read(_POLL)
            else:
                time.sleep(pause)
                pause = min(2 * pause, _POLL)
        return True

    def _discard(self) -> None:
        """Go on reading for children in the background, which would block or die otherwise."""
        pipes = select.poll()
        count = 0
        while True:
            with contextlib.suppress(queue.Empty):
                pipes.register(self._leftovers.get(block=not count), select.POLLIN)
                count += 1
            for pipe, _ in pipes.poll(20):
                if not os.read(pipe, 1 << 16):
                    pipes.unregister(pipe)
                    os.close(pipe)
                    count -= 1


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
        cut = self._size - len(self._head) - len(self._tail)
        gap = f"\n[... {cut} bytes left out ...]\n".encode() if cut else b""
        return (self._head + gap + self._tail).decode("utf-8", "replace")


def any_left() -> bool:
    """Whether this process may have a child. Orphans become its children."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    except AttributeError:  # macOS has no waitid.
        pass
    return True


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
        # The first process of a namespace can kill all the others at a stroke.
        for pid in [-1] if os.getpid() == 1 and not kept else doomed:
            kill(pid)
        time.sleep(0.002)
    if reap:
        _reap()


def kill(pid: int) -> None:
    with contextlib.suppress(OSError):
        os.kill(pid, signal.SIGKILL)


def _reap() -> None:
    with contextlib.suppress(ChildProcessError):
        # Not while a command runs, or its exit code could be taken from it.
        while not _running and os.waitpid(-1, os.WNOHANG)[0]:
            pass
