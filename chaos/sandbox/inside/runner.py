"""The runner: the main process of a sandbox. It answers requests on stdio until stdin closes.

Each request and reply is a frame: two big-endian 32-bit lengths, a JSON object, and raw bytes.
"""

from __future__ import annotations

import contextlib
import json
import os
import queue
import shutil
import signal
import stat
import struct
import sys
import threading
import time
from typing import IO, Any, Iterator

from . import agent_process, facts, file_operations, limits, processes, results, scanner

Reply = agent_process.Reply

_MAX_ARGUMENT_BYTES = 100_000
_MAX_READ_BYTES = 2**21
_MAX_PATH_DEPTH = 200
_TMP_FOLDER = ".tmp"


class SandboxRunner:
    """Handles the host's requests. Each public method is the operation of the same name."""

    def __init__(self) -> None:
        self.commands = processes.CommandRunner()
        self.remove_on_exit: str | None = None
        self.deadline = float("inf")
        self._program = agent_process.AgentProgram()
        self._unsent: list[tuple[str, os.stat_result]] = []

    def start(
        self, blob: bytes, home: str, toolkit: str, bounds: dict[str, int] | None, remove: bool
    ) -> Reply:
        self.remove_on_exit = home if remove else None
        if bounds:
            limits.limit_each_process(bounds["memory"], bounds["disk"])
            watched = (self.commands, bounds["memory"], bounds["processes"])
            threading.Thread(target=limits.enforce, args=watched, daemon=True).start()
        self.home = home
        self.project = os.path.join(home, "project")
        self.scanner = scanner.FileScanner(home, skip=(_TMP_FOLDER, results.SOCKET))
        self.results = results.TestRunListener(home, self._program)
        self.shell = shutil.which("bash") or "sh"
        self.env = {
            **os.environ,
            "SHELL": self.shell,
            "HOME": home,
            "PATH": f"{home}/.local/bin:{home}/.venv/bin:{os.environ.get('PATH', os.defpath)}",
            "TMPDIR": os.path.join(home, _TMP_FOLDER),
            "BASH_ENV": os.path.join(home, ".bashrc"),
            "LC_CTYPE": "C.UTF-8",  # LANG loads a dozen files, which doubles a shell's start.
            # An edit of the same size within a second would otherwise run stale bytecode.
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        return {"home": home, "path": self.env["PATH"], **facts.describe_python(toolkit)}, b""

    def set_lifetime(self, blob: bytes, seconds: float) -> Reply:
        """Exit after this many seconds, even if the host never disconnects."""
        self.deadline = time.monotonic() + seconds
        return {}, b""

    def put(self, blob: bytes, removed: list[str], entries: list[list[Any]]) -> Reply:
        self._repair_home()
        file_operations.put(self.home, removed, entries, blob)
        return {}, b""

    def finish_put(self, blob: bytes, folders: list[tuple[str, int]], known: bool) -> Reply:
        """Set folder modes after a series of `put`s. With `known`, later scans omit those files."""
        file_operations.set_modes(self.home, folders)
        if known:
            self.scanner.scan(full=True)
        return {}, b""

    def fill(self, blob: bytes, name: str) -> Reply:
        file_operations.fill(os.path.join(self.env["TMPDIR"], name))
        return {}, b""

    def scan(self, blob: bytes, full: bool, max_file_bytes: int, bytes_left: int) -> Reply:
        """Return one batch of changed files. If `more` is set, the next scan returns the next."""
        removed: list[str] = []
        if not self._unsent:
            self._repair_home()
            removed, self._unsent = self.scanner.scan(full)
        entries, data = file_operations.collect(self.home, self._unsent, max_file_bytes, bytes_left)
        return {"removed": removed, "entries": entries, "more": bool(self._unsent)}, data

    def run(
        self,
        blob: bytes,
        timeout: float,
        failing: dict[str, Any],
        options: dict[str, bool],
        junit: str | None,
    ) -> Reply:
        folder = self._working_folder()
        reports = results.JUnitReports(self.project, junit)
        if options.get("delete_reports"):
            reports.delete()
        argv = self._in_shell(blob)
        self.results.begin(failing, options)
        try:
            code, output = self.commands.run(argv, folder, self.env, timeout)
        finally:
            runs = self.results.end()
        found = {"test_runs": runs, "reports": reports.written()}
        unchanged = not (processes.has_children() or self._unsent) and self.scanner.is_current()
        return {"exit_code": code, "output": output, "unchanged": unchanged, **found}, b""

    def spawn(
        self, blob: bytes, argv: list[str], env: dict[str, str], relay: dict[str, Any] | None
    ) -> Reply:
        if relay:
            self._program.listen(**relay)
        folder = self._working_folder()
        if shutil.which(argv[0], path=self.env["PATH"]) or os.path.isfile(f"{folder}/{argv[0]}"):
            argv = [*self._in_shell(b'exec "$@"'), *argv]
        self._program.start(self.commands, argv, folder, {**self.env, **env})
        return {}, b""

    def poll(self, blob: bytes) -> Reply:
        return self._program.poll()

    def answer(self, blob: bytes, number: int, **reply: Any) -> Reply:
        self._program.answer(number, reply, blob)
        return {}, b""

    def respond(self, blob: bytes, number: int) -> None:
        self._program.respond(number, blob)

    def read(self, blob: bytes, path: str) -> Reply:
        real = self._resolve(path)
        if os.path.exists(real) and not (os.path.isfile(real) or os.path.isdir(real)):
            raise OSError(0, "Not a regular file")
        with open(real, "rb") as file:
            data = file.read(_MAX_READ_BYTES + 1)
        if len(data) > _MAX_READ_BYTES:
            raise OSError(0, "Larger than 2 MB. Use the shell on a part of it")
        return {}, data

    def write(self, blob: bytes, path: str, mode: int | None) -> Reply:
        if mode is not None and stat.S_ISLNK(mode):
            entry = self._entry(path)
            os.makedirs(os.path.dirname(entry), exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                os.remove(entry)
            os.symlink(os.fsdecode(blob), entry)
            return {}, b""
        file_operations.write(real := self._resolve(path), blob)
        if mode is not None:
            os.chmod(real, stat.S_IMODE(mode))
        return {}, b""

    def remove(self, blob: bytes, path: str) -> Reply:
        os.remove(self._entry(path))
        return {}, b""

    def stop_processes(self, blob: bytes) -> Reply:
        """Kill every process, and make every file readable."""
        processes.kill_all()
        file_operations.unlock(self.home, stat.S_IRUSR | stat.S_IXUSR)
        return {}, b""

    def _repair_home(self) -> None:
        with contextlib.suppress(OSError):
            os.makedirs(self.home, exist_ok=True)
            if not os.access(self.home, os.R_OK | os.W_OK | os.X_OK):
                os.chmod(self.home, 0o755)
            os.makedirs(self.env["TMPDIR"], exist_ok=True)

    def _working_folder(self) -> str:
        """Return the repo's root, recreating it if needed, or home if it cannot be entered."""
        self._repair_home()
        with contextlib.suppress(OSError):
            os.mkdir(self.project)
        return self.project if os.path.isdir(f"{self.project}/.") else self.home

    def _in_shell(self, command: bytes) -> list[str]:
        shell = [self.shell, "--norc"]
        if self.shell == "sh":
            shell, command = ["sh"], b'[ -r "$BASH_ENV" ] && . "$BASH_ENV"; ' + command
        if len(command) <= _MAX_ARGUMENT_BYTES:
            return [*shell, "-c", os.fsdecode(command), os.path.basename(self.shell)]
        script = os.path.join(self.env["TMPDIR"], "command.sh")
        file_operations.write(script, command)
        return [*shell, script]

    def _entry(self, path: str) -> str:
        """Resolve a path without following a link in its last component."""
        folder, name = os.path.split(path)
        return os.path.join(self._resolve(folder), name)

    def _resolve(self, path: str) -> str:
        if path.count("/") > _MAX_PATH_DEPTH:
            raise OSError(0, f"More than {_MAX_PATH_DEPTH} folders deep")
        real = os.path.realpath(os.path.join(self.project, path))
        roots = (f"{self.project}/", f"{self.home}/.venv/", f"{self.home}/.bashrc/")
        if not f"{real}/".startswith(roots):
            raise OSError(0, "Outside the repository")
        return real


def frames(stream: IO[bytes]) -> Iterator[Reply]:
    """Yield complete frames only: a partial command from a host that died must not run."""
    while True:
        lengths = stream.read(8)
        if len(lengths) < 8:
            return
        sizes = struct.unpack(">II", lengths)
        header, blob = map(stream.read, sizes)
        if (len(header), len(blob)) != sizes:
            return
        yield json.loads(header), blob


def main() -> None:
    runner = SandboxRunner()
    limits.protect_runner()
    requests: queue.SimpleQueue[Reply] = queue.SimpleQueue()

    def shut_down() -> None:
        processes.kill_all()
        with contextlib.suppress(OSError):
            if runner.remove_on_exit:
                file_operations.remove(runner.remove_on_exit)
        os._exit(0)

    def listen() -> None:
        try:
            for request, blob in frames(sys.stdin.buffer):
                if request["do"] == "interrupt":
                    runner.commands.stop.set()
                elif request["do"] == "respond":
                    runner.respond(blob, request["number"])
                else:
                    requests.put((request, blob))
        finally:
            shut_down()

    # PID 1 only receives signals that it handles, so disable Python's handler for SIGINT.
    signal.signal(signal.SIGINT, lambda *_: None)
    threading.Thread(target=listen, daemon=True).start()
    while time.monotonic() < runner.deadline:
        try:
            request, blob = requests.get(timeout=5)
            reply, data = getattr(runner, request.pop("do"))(blob, **request)
        except queue.Empty:
            continue
        except (OSError, ValueError, RecursionError) as error:
            problem = getattr(error, "strerror", None) or str(error)
            reply, data = {"error": problem, "missing": isinstance(error, FileNotFoundError)}, b""
        header = json.dumps(reply).encode()
        with contextlib.suppress(BrokenPipeError):
            sys.stdout.buffer.write(struct.pack(">II", len(header), len(data)) + header + data)
            sys.stdout.buffer.flush()
    shut_down()
