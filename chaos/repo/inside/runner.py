"""The resident process in a sandbox. It answers framed requests on stdio until stdin closes.

A frame is two big-endian 32-bit lengths, a JSON object, and raw bytes.
"""

from __future__ import annotations

import contextlib
import io
import json
import os
import platform
import queue
import shutil
import signal
import socket
import struct
import sys
import tarfile
import threading
from typing import Any

from . import environment, processes, program, tree

Reply = program.Reply

_LONGEST_ARGUMENT = 100_000
_LARGEST_READ = 2**21
_PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 4, 36


class Runner:
    def __init__(self) -> None:
        self.stop = threading.Event()
        self.disposable: str | None = None
        self._test_runs: list[dict[str, Any] | None] = []
        self._failing: dict[str, int | None] = {}
        self._program = program.Program()
        self._commanded = False

    def start(
        self, blob: bytes, home: str, toolkit: str, lifetime: int, memory: int | None, remove: bool
    ) -> Reply:
        self.disposable = home if remove else None
        signal.alarm(lifetime)
        if memory:
            _limit(memory)
        self.home = home
        self.project = os.path.join(home, "project")
        for folder in ("project", "wheels", ".tmp"):
            os.makedirs(os.path.join(home, folder))
        self.venv = environment.Environment(home, toolkit, blob.decode())
        self.scanner = tree.Scanner(self.project)
        self.env = {
            **os.environ,
            "HOME": home,
            "PATH": f"{self.venv.bin}:{os.environ.get('PATH', os.defpath)}",
            "VIRTUAL_ENV": self.venv.root,
            "TMPDIR": os.path.join(home, ".tmp"),
            "LANG": "C.UTF-8",
            # An edit of the same size within a second would otherwise run stale bytecode.
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        service = socket.socket(socket.AF_UNIX)
        service.bind(os.path.join(home, ".ci.sock"))
        service.listen()
        threading.Thread(target=self._collect_results, args=(service,), daemon=True).start()
        version = "{}.{}".format(*sys.version_info)
        return {
            "home": home,
            "python": self.venv.python,
            "version": version,
            "machine": platform.machine(),
        }, b""

    def unpack(self, blob: bytes, to: str, python: str | None = None) -> Reply:
        options: Any = {"filter": "fully_trusted"} if hasattr(tarfile, "data_filter") else {}
        with tarfile.open(fileobj=io.BytesIO(blob)) as archive:
            archive.extractall(os.path.join(self.home, to), **options)
        if python:
            self.venv.adopt_scripts(python)
        return {}, b""

    def pack_packages(self, blob: bytes) -> Reply:
        def theirs(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
            path = os.path.normpath(os.path.join(self.venv.root, member.name))
            return None if path in self.venv.own else member

        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for folder in (self.venv.bin, self.venv.site):
                archive.add(folder, os.path.relpath(folder, self.venv.root), filter=theirs)
        return {}, packed.getvalue()

    def run(self, blob: bytes, argv: list[str], timeout: float, failing: dict[str, Any]) -> Reply:
        os.makedirs(self.project, exist_ok=True)
        if argv == ["bash"]:
            argv = self._shell(blob)
        self._test_runs, self._failing = [], failing
        self._commanded = True
        try:
            code, output = processes.run(argv, self.project, self.env, timeout, self.stop)
        finally:
            self._commanded = False
        return {"exit_code": code, "output": output, "test_runs": self._test_runs}, b""

    def spawn(self, blob: bytes, argv: list[str], env: dict[str, str], port: int | None) -> Reply:
        if port:
            self._program.listen(port)
        self._program.start(argv, self.project, {**self.env, **env}, self.stop)
        return {}, b""

    def poll(self, blob: bytes) -> Reply:
        return self._program.poll()

    def answer(self, blob: bytes, number: int, **reply: Any) -> Reply:
        self._program.answer(number, reply, blob)
        return {}, b""

    def read(self, blob: bytes, path: str) -> Reply:
        real = self._resolve(path, self.project, self.venv.root)
        if os.path.exists(real) and not (os.path.isfile(real) or os.path.isdir(real)):
            raise OSError(0, "Not a regular file")
        with open(real, "rb") as file:
            data = file.read(_LARGEST_READ + 1)
        if len(data) > _LARGEST_READ:
            raise OSError(0, "Larger than 2 MB. Use the shell on a part of it")
        return {}, data

    def write(self, blob: bytes, path: str) -> Reply:
        real = self._resolve(path, self.project, self.venv.root)
        os.makedirs(os.path.dirname(real), exist_ok=True)
        # Without O_NONBLOCK, opening a pipe would wait for ever.
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NONBLOCK
        with open(os.open(real, flags, 0o666), "wb") as file:
            file.write(blob)
        return {}, b""

    def remove(self, blob: bytes, path: str) -> Reply:
        folder, name = os.path.split(path)
        os.remove(os.path.join(self._resolve(folder, self.project), name))
        return {}, b""

    def scan(self, blob: bytes, keep: bool) -> Reply:
        written, removed, data = self.scanner.scan(keep)
        return {"written": written, "removed": removed, "installed": self.venv.installed()}, data

    def quieten(self, blob: bytes) -> Reply:
        processes.kill_all()
        return {}, b""

    def _shell(self, command: bytes) -> list[str]:
        shell = "bash" if shutil.which("bash") else "sh"
        if len(command) <= _LONGEST_ARGUMENT:
            return [shell, "-c", os.fsdecode(command)]
        script = os.path.join(self.home, ".command")
        with open(script, "wb") as file:
            file.write(command)
        return [shell, script]

    def _resolve(self, path: str, *roots: str) -> str:
        real = os.path.realpath(os.path.join(self.project, path))
        if not any(f"{real}/".startswith(f"{os.path.realpath(root)}/") for root in roots):
            raise OSError(0, "Outside the repository")
        return real

    def _collect_results(self, service: socket.socket) -> None:
        while True:
            with service.accept()[0] as client, contextlib.suppress(Exception):
                client.settimeout(10)
                message = json.loads(client.makefile("rb").readline())
                client.sendall(json.dumps(self._note(message)).encode() + b"\n")

    def _note(self, message: dict[str, Any]) -> list[str]:
        """A run stays None in the list unless it comes to its end."""
        by_the_program = self._program.running and not self._commanded
        if message["event"] == "start":
            if by_the_program:
                self._failing = self._program.tell("tests begin")[0]["failing"]
            self._test_runs.append(None)
            return [name for name, left in self._failing.items() if left != 0]
        run: dict[str, Any] = {
            "results": {str(name): str(result) for name, result in message["results"].items()},
            "exit_code": int(message["exit_code"]),
            "modules": [str(name) for name in message["modules"]],
            "matched": [name for name in message["matched"] if self._failing[name] != 0],
        }
        self._test_runs.remove(None)
        self._test_runs.append(run)
        for name in run["matched"]:
            left = self._failing[name]
            self._failing[name] = left and left - 1
        if by_the_program:
            self._program.tell("tests end", run=run)
        return []


def _limit(memory: int) -> None:
    """Where there is no control group: these hold for each process, not for their sum."""
    import resource

    for limit, most in ((resource.RLIMIT_DATA, memory), (resource.RLIMIT_CORE, 0)):
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(limit, (most, most))


def _guard() -> None:
    """Inherit orphans, and keep other processes out of this one's memory and pipes."""
    with contextlib.suppress(Exception):
        import ctypes

        prctl = ctypes.CDLL(None).prctl
        prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)


def main() -> None:
    _guard()
    runner = Runner()
    requests: queue.SimpleQueue[Reply] = queue.SimpleQueue()

    def leave(*_: object) -> None:
        processes.kill_all()
        if runner.disposable:
            shutil.rmtree(runner.disposable, ignore_errors=True)
        os._exit(0)

    def listen() -> None:
        stdin = sys.stdin.buffer
        try:
            while True:
                sizes = struct.unpack(">II", stdin.read(8))
                request, blob = json.loads(stdin.read(sizes[0])), stdin.read(sizes[1])
                if request["do"] == "interrupt":
                    runner.stop.set()
                else:
                    requests.put((request, blob))
        finally:
            leave()

    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGALRM, leave)
    threading.Thread(target=listen, daemon=True).start()
    while True:
        request, blob = requests.get()
        try:
            reply, data = getattr(runner, request.pop("do"))(blob, **request)
        except (OSError, ValueError) as error:
            problem = getattr(error, "strerror", None) or str(error)
            reply, data = {"error": problem, "missing": isinstance(error, FileNotFoundError)}, b""
        header = json.dumps(reply).encode()
        sys.stdout.buffer.write(struct.pack(">II", len(header), len(data)) + header + data)
        sys.stdout.buffer.flush()
