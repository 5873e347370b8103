"""The sandbox interface, and the host's side of the protocol with the runner inside."""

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
    "file_operations",
    "facts",
    "processes",
    "limits",
    "request_body",
    "agent_process",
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
    """The stdin and stdout of a started runner."""

    def send(self, data: bytes) -> None: ...
    def receive(self, size: int) -> bytes:
        """Return exactly `size` bytes, or fewer if the runner has exited."""

    def stderr_tail(self) -> str: ...
    def close(self) -> None: ...


@dataclass(frozen=True)
class SandboxLimits:
    """A sandbox's limits, in bytes. Files are kept in memory, so its disks share `memory`."""

    memory: int = 2 * 2**30

    @property
    def home(self) -> int:
        return self.memory // 2

    @property
    def scratch(self) -> int:
        """The size of /tmp, and also of /dev/shm."""
        return self.memory // 8


@dataclass(frozen=True)
class Launch:
    """A started runner, and the properties of the sandbox that it is in."""

    pipe: Pipe
    home: str = HOME
    toolkit: str = TOOLKIT
    has_cgroup: bool = False
    own_disk: bool = True
    """Whether home is a small disk of its own, which can safely be filled."""
    relaunch: "Callable[[], Launch] | None" = None
    """Starts a new runner. Set only by a sandbox in which a command can kill the runner."""


class Sandbox(Protocol):
    """One kind of sandbox, ready to start."""

    @property
    def name(self) -> str: ...
    @property
    def limits(self) -> SandboxLimits: ...
    def launch(self) -> Launch: ...


class RunnerKilled(SandboxError):
    """The runner exited, perhaps because a command in the sandbox killed it."""


class RunnerError(Exception):
    """The runner could not carry out a request, for example because a file is missing."""

    def __init__(self, reason: str, missing: bool) -> None:
        super().__init__(reason)
        self.missing = missing


class SandboxSession:
    """One running sandbox. It closes itself after `lifetime` seconds."""

    def __init__(self, sandbox: Sandbox, lifetime: float) -> None:
        self._sandbox = sandbox
        self._name = sandbox.name
        self._request_lock = threading.Lock()
        self._send_lock = threading.Lock()
        self._closed = False
        self.requests = 0
        self._start_runner(sandbox.launch(), lifetime)

    @property
    def python(self) -> tuple[str, ...]:
        """The command that starts the runner's Python, which an image may not have on its PATH."""
        return getattr(self._sandbox, "bundled_python", ()) or (self.info["executable"],)

    def restart(self) -> None:
        """Start an empty sandbox with the same home, after `RunnerKilled`."""
        assert self._launch.relaunch is not None
        self._pipe.close()
        self._start_runner(self._launch.relaunch(), self._lifetime)

    def set_lifetime(self, seconds: float) -> None:
        self._lifetime = seconds
        self.ask("set_lifetime", seconds=seconds)

    def _start_runner(self, launch: Launch, lifetime: float) -> None:
        self._launch, self._pipe = launch, launch.pipe
        self.isolated = launch.relaunch is None
        self.own_disk = launch.own_disk
        limits = self._sandbox.limits
        bounds = {"memory": limits.memory, "disk": limits.home, "processes": PROCESSES}
        try:
            self._send(_boot_payload())
            self.info, _ = self.ask(
                "start",
                home=launch.home,
                toolkit=launch.toolkit,
                bounds=None if launch.has_cgroup else bounds,
                remove=not self.isolated,
            )
            self.info["toolkit"] = launch.toolkit
            self.set_lifetime(lifetime)
        except BaseException as error:
            self.close()
            if isinstance(error, RunnerError):
                raise SandboxError(f"The {self._name} sandbox could not start: {error}") from None
            raise

    def ask(
        self, operation: str, blob: bytes = b"", **settings: Any
    ) -> tuple[dict[str, Any], bytes]:
        """Send the runner a request, and return the header and the bytes of its reply."""
        with self._request_lock:
            self.requests += 1
            self._send(_frame({"do": operation, **settings}, blob))
            reply, data = self._reply()
        if "error" in reply:
            raise RunnerError(reply["error"], reply["missing"])
        return reply, data

    def respond(self, number: int, data: bytes) -> None:
        """Send a part of the response to a program's HTTP request. An empty part ends it.

        It has no reply, so it does not wait behind another request.
        """
        self._send(_frame({"do": "respond", "number": number}, data))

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
            with self._send_lock:
                self._pipe.send(data)
        except (OSError, ValueError):
            raise self._disconnect_error() from None

    def _reply(self) -> tuple[dict[str, Any], bytes]:
        # Check for the opening brace, or stray text would be read as a huge length and hang.
        start = self._receive(9)
        header, blob, brace = struct.unpack(">IIc", start)
        if header and brace == b"{":
            with suppress(ValueError):
                return json.loads(brace + self._receive(header - 1)), self._receive(blob)
        raise SandboxError(
            f"The {self._name} sandbox sent {start!r} instead of a reply. "
            "Something in it writes to stdout as Python starts, such as a sitecustomize.py."
        )

    def _receive(self, size: int) -> bytes:
        with suppress(OSError, ValueError):
            if len(data := self._pipe.receive(size)) == size:
                return data
        raise self._disconnect_error()

    def _disconnect_error(self) -> SandboxError:
        if self._closed:
            return SandboxError(f"This {self._name} sandbox has been closed.")
        stderr = self._pipe.stderr_tail().strip()
        error_type = SandboxError if self.isolated else RunnerKilled
        return error_type(f"The {self._name} sandbox stopped answering. {stderr}".strip())


def _frame(request: dict[str, Any], blob: bytes) -> bytes:
    header = json.dumps(request).encode()
    return struct.pack(">II", len(header), len(blob)) + header + blob


@functools.cache
def source(name: str) -> str:
    """Return the source of a module in `chaos.sandbox.inside`."""
    return files("chaos.sandbox.inside").joinpath(f"{name}.py").read_text(encoding="utf-8")


@functools.cache
def _boot_payload() -> bytes:
    """Return the runner's modules and their loader, as one line for `BOOT` to execute.

    It includes bytecode, which starts a Python of the host's version a fifth faster.
    """
    modules = [
        (name, source(name), marshal.dumps(compile(source(name), name, "exec", optimize=0)))
        for name in (*_MODULES, "runner")
    ]
    loader = _LOADER.format(modules=modules, magic=MAGIC_NUMBER)
    return ascii(loader).encode() + b"\n"
