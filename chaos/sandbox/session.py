"""The host's side of the conversation with a sandbox's runner."""

import functools
import json
import marshal
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from importlib.util import MAGIC_NUMBER
from typing import Any, Protocol

from chaos.core.errors import SandboxError

HOME = "/home/dev"
TOOLKIT = "/opt/tools"
PROCESSES = 512

# The runner arrives on stdin, so that neither a file nor `ps` shows it.
BOOT = "import sys;exec(eval(sys.stdin.buffer.readline()))"
_MODULES = (
    "disk",
    "facts",
    "processes",
    "limits",
    "receiving",
    "program",
    "results",
    "watcher",
    "scanner",
)
_LOADER = """
import gc, marshal, sys, types
from _frozen_importlib_external import MAGIC_NUMBER
gc.disable()
sys.modules["inside"] = package = types.ModuleType("inside")
for name, source, code in {modules!r}:
    sys.modules["inside." + name] = module = types.ModuleType("inside." + name)
    module.__package__ = "inside"
    setattr(package, name, module)
    code = marshal.loads(code) if MAGIC_NUMBER == {magic!r} else compile(source, name, "exec")
    exec(code, vars(module))
gc.enable()
package.runner.main()
"""


class Pipe(Protocol):
    """A started runner's stdio."""

    def send(self, data: bytes) -> None: ...
    def receive(self, size: int) -> bytes:
        """Exactly `size` bytes, or fewer if the runner has gone."""

    def last_words(self) -> str: ...
    def close(self) -> None: ...


@dataclass(frozen=True)
class SandboxLimits:
    """In bytes. Files are kept in memory, so the disks together must leave some of it free."""

    memory: int = 2 * 2**30

    @property
    def home(self) -> int:
        return self.memory // 2

    @property
    def scratch(self) -> int:
        """For each of /tmp and /dev/shm."""
        return self.memory // 8


@dataclass(frozen=True)
class Launch:
    pipe: Pipe
    home: str = HOME
    toolkit: str = TOOLKIT
    has_cgroup: bool = False
    own_disk: bool = True
    """Whether home is a small disk of its own, which can safely be filled."""
    again: "Callable[[], Launch] | None" = None
    """Set if nothing is isolated, so that a command can kill the runner. It starts another."""


class Sandbox(Protocol):
    """One kind of sandbox, ready to start."""

    @property
    def name(self) -> str: ...
    @property
    def limits(self) -> SandboxLimits: ...
    def launch(self) -> Launch: ...


class RunnerKilled(SandboxError):
    """The runner has gone, and a command in the sandbox may be why."""


class RunnerError(Exception):
    """The runner could not do as asked, for a reason such as a missing file."""

    def __init__(self, reason: str, missing: bool) -> None:
        super().__init__(reason)
        self.missing = missing


class SandboxSession:
    def __init__(self, backend: Sandbox, lifetime: float) -> None:
        self._backend = backend
        self._name = backend.name
        self._asking = threading.Lock()
        self._sending = threading.Lock()
        self._closed = False
        self.requests = 0
        self._begin(backend.launch(), lifetime)

    def restart(self) -> None:
        """After `RunnerKilled`: an empty sandbox in the same place."""
        assert self._launch.again is not None
        self._pipe.close()
        self._begin(self._launch.again(), self._lifetime)

    def live(self, seconds: float) -> None:
        self._lifetime = seconds
        self.ask("live", seconds=seconds)

    def _begin(self, launch: Launch, lifetime: float) -> None:
        self._launch, self._pipe = launch, launch.pipe
        self.isolated = launch.again is None
        self.own_disk = launch.own_disk
        limits = self._backend.limits
        bounds = {"memory": limits.memory, "disk": limits.home, "processes": PROCESSES}
        try:
            self._send(_boot_line())
            self.about, _ = self.ask(
                "start",
                home=launch.home,
                toolkit=launch.toolkit,
                bounds=None if launch.has_cgroup else bounds,
                remove=not self.isolated,
            )
            self.about["toolkit"] = launch.toolkit
            self.live(lifetime)
        except BaseException as error:
            self.close()
            if isinstance(error, RunnerError):
                raise SandboxError(f"The {self._name} sandbox would not start: {error}") from None
            raise

    def ask(self, do: str, blob: bytes = b"", **settings: Any) -> tuple[dict[str, Any], bytes]:
        with self._asking:
            self.requests += 1
            self._send(_frame({"do": do, **settings}, blob))
            reply, data = self._reply()
        if "error" in reply:
            raise RunnerError(reply["error"], reply["missing"])
        return reply, data

    def interrupt(self) -> None:
        """Kill the command that is running, and any later one."""
        with suppress(SandboxError):
            self._send(_frame({"do": "interrupt"}, b""))

    def close(self) -> None:
        closed, self._closed = self._closed, True
        if not closed:
            self._pipe.close()

    def _send(self, data: bytes) -> None:
        try:
            with self._sending:
                self._pipe.send(data)
        except (OSError, ValueError):
            raise self._gone() from None

    def _reply(self) -> tuple[dict[str, Any], bytes]:
        # Stray text would be taken for a length, and waited for without end.
        start = self._receive(9)
        header, blob, brace = struct.unpack(">IIc", start)
        if header and brace == b"{":
            with suppress(ValueError):
                return json.loads(brace + self._receive(header - 1)), self._receive(blob)
        raise SandboxError(
            f"The {self._name} sandbox gave no proper reply, but {start!r}. "
            "Something in it writes to stdout as Python starts, such as a sitecustomize.py."
        )

    def _receive(self, size: int) -> bytes:
        with suppress(OSError, ValueError):
            if len(data := self._pipe.receive(size)) == size:
                return data
        raise self._gone()

    def _gone(self) -> SandboxError:
        if self._closed:
            return SandboxError(f"This {self._name} sandbox has been closed.")
        said = self._pipe.last_words().strip()
        kind = SandboxError if self.isolated else RunnerKilled
        return kind(f"The {self._name} sandbox stopped answering. {said}".strip())


def _frame(request: dict[str, Any], blob: bytes) -> bytes:
    header = json.dumps(request).encode()
    return struct.pack(">II", len(header), len(blob)) + header + blob


@functools.cache
def source(name: str) -> str:
    return files("chaos.sandbox.inside").joinpath(f"{name}.py").read_text(encoding="utf-8")


@functools.cache
def _boot_line() -> bytes:
    """With bytecode, which spares a Python of the host's version a fifth of its start."""
    modules = [
        (name, source(name), marshal.dumps(compile(source(name), name, "exec", optimize=0)))
        for name in (*_MODULES, "runner")
    ]
    loader = _LOADER.format(modules=modules, magic=MAGIC_NUMBER)
    return ascii(loader).encode() + b"\n"
