"""The host's side of the conversation with a sandbox's runner."""

import functools
import json
import struct
import threading
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, Protocol

from chaos.core.errors import SandboxError

HOME = "/home/dev"
TOOLKIT = "/opt/tools"
MEMORY = 2 * 2**30
DISK = 2**30
PROCESSES = 512

# The runner arrives on stdin, so that neither a file nor `ps` shows it.
BOOT = "import sys;exec(eval(sys.stdin.buffer.readline()))"
_MODULES = ("environment", "processes", "program", "tree", "runner")
_LOADER = """
import sys, types
sys.modules["inside"] = package = types.ModuleType("inside")
for name, source in {sources!r}:
    sys.modules["inside." + name] = module = types.ModuleType("inside." + name)
    module.__package__ = "inside"
    setattr(package, name, module)
    exec(compile(source, name, "exec"), vars(module))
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
class Launch:
    pipe: Pipe
    home: str = HOME
    toolkit: str = TOOLKIT
    limit_memory: bool = False
    remove_home: bool = False


class Backend(Protocol):
    """One kind of sandbox, ready to start."""

    @property
    def name(self) -> str: ...
    def launch(self) -> Launch: ...


class Refusal(Exception):
    """The runner could not do as asked, for a reason such as a missing file."""

    def __init__(self, reason: str, missing: bool) -> None:
        super().__init__(reason)
        self.missing = missing


class Session:
    def __init__(self, backend: Backend, lifetime: float) -> None:
        self._name = backend.name
        self._asking = threading.Lock()
        self._sending = threading.Lock()
        self._closed = False
        launch = backend.launch()
        self._pipe = launch.pipe
        self.isolated = not launch.remove_home
        try:
            self._send(_boot_line())
            self.about, _ = self.ask(
                "start",
                _source("reporter").encode(),
                home=launch.home,
                toolkit=launch.toolkit,
                lifetime=min(int(lifetime) + 1, 2**30),
                memory=MEMORY if launch.limit_memory else None,
                remove=launch.remove_home,
            )
        except BaseException as error:
            self.close()
            if isinstance(error, Refusal):
                raise SandboxError(f"The {self._name} sandbox would not start: {error}") from None
            raise

    def ask(self, do: str, blob: bytes = b"", **settings: Any) -> tuple[dict[str, Any], bytes]:
        with self._asking:
            self._send(_frame({"do": do, **settings}, blob))
            sizes = struct.unpack(">II", self._receive(8))
            reply, data = json.loads(self._receive(sizes[0])), self._receive(sizes[1])
        if "error" in reply:
            raise Refusal(reply["error"], reply["missing"])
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

    def _receive(self, size: int) -> bytes:
        with suppress(OSError, ValueError):
            if len(data := self._pipe.receive(size)) == size:
                return data
        raise self._gone()

    def _gone(self) -> SandboxError:
        if self._closed:
            return SandboxError(f"This {self._name} sandbox has been closed.")
        said = self._pipe.last_words().strip()
        return SandboxError(f"The {self._name} sandbox stopped answering. {said}".strip())


def _frame(request: dict[str, Any], blob: bytes) -> bytes:
    header = json.dumps(request).encode()
    return struct.pack(">II", len(header), len(blob)) + header + blob


@functools.cache
def _source(name: str) -> str:
    return files("chaos.repo.inside").joinpath(f"{name}.py").read_text(encoding="utf-8")


@functools.cache
def _boot_line() -> bytes:
    loader = _LOADER.format(sources=[(name, _source(name)) for name in _MODULES])
    return ascii(loader).encode() + b"\n"
