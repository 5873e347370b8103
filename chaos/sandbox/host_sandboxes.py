"""The sandboxes that use the host's Python: bubblewrap, and `local`, which isolates nothing."""

import os
import shutil
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from chaos.core.errors import SandboxError
from chaos.core.watchdog import own_process_group
from chaos.sandbox.diagnostics import require_posix
from chaos.sandbox.host_pip_and_pytest import host_toolkit
from chaos.sandbox.inside import file_operations
from chaos.sandbox.session import BOOT, HOME, TOOLKIT, Launch, SandboxLimits

_PATH = "/usr/local/bin:/usr/bin:/bin"
# Only programs and libraries: the rest of /usr and /etc may hold projects and secrets.
_SYSTEM_PATHS = (
    *("/bin", "/sbin", "/lib", "/lib32", "/lib64"),
    *("/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib32", "/usr/lib64", "/usr/libexec"),
    *("/usr/share", "/usr/include", "/usr/local/bin", "/usr/local/lib", "/usr/local/libexec"),
    *("/usr/local/share", "/etc/alternatives", "/etc/ld.so.cache", "/etc/localtime"),
)


class _ProcessPipe:
    def __init__(self, argv: Sequence[str], path: str, home: str | None = None) -> None:
        self._home = home
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        # A new session shields the runner from Ctrl-C. It exits when its stdin closes.
        self._process: subprocess.Popen[bytes] = subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env={"PATH": path, "LC_CTYPE": "C.UTF-8"},
            cwd="/",
            **own_process_group(),
        )
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._stdin, self._stdout = self._process.stdin, self._process.stdout

    def send(self, data: bytes) -> None:
        self._stdin.write(data)
        self._stdin.flush()

    def receive(self, size: int) -> bytes:
        return self._stdout.read(size)

    def stderr_tail(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self._errors.seek(0)
        return self._errors.read()[-2000:].decode(errors="replace")

    def close(self) -> None:
        with suppress(OSError):
            self._stdin.close()
        try:
            self._process.wait(10)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._stdout.close()
        self._errors.close()
        if self._home and self._process.returncode:
            _clean_up(self._home)


def _clean_up(home: str) -> None:
    """Kill a dead runner's commands, which are identified by TMPDIR, and delete its home."""
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("TMPDIR") == f"{home}/.tmp":
                process.kill()
    with suppress(OSError):
        file_operations.remove(home)


def _runner_argv() -> list[str]:
    python = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
    return [python, "-I", "-S", "-B", "-c", BOOT]


@dataclass(frozen=True)
class LocalSandbox:
    name = "local"

    limits: SandboxLimits = field(default_factory=SandboxLimits)

    def launch(self) -> Launch:
        require_posix()
        toolkit = str(host_toolkit())
        home = os.path.realpath(tempfile.mkdtemp(prefix="dev-"))

        def start() -> Launch:
            pipe = _ProcessPipe(_runner_argv(), os.environ.get("PATH", _PATH), home)
            return Launch(pipe, home, toolkit, own_disk=False, relaunch=relaunch)

        def relaunch() -> Launch:
            os.mkdir(home, 0o700)
            return start()

        return start()


@dataclass(frozen=True)
class BubblewrapSandbox:
    name = "bubblewrap"

    program: str
    limits_disk: bool
    limits: SandboxLimits = field(default_factory=SandboxLimits)
    mounts: tuple[tuple[str, str], ...] = ()
    """More folders of the host, each with the path at which it can be read."""

    @classmethod
    def find(cls) -> Self:
        program = shutil.which("bwrap")
        if program is None:
            raise SandboxError("bwrap is not on PATH. Install your system's bubblewrap package.")
        usage = subprocess.run([program, "--help"], capture_output=True, check=False)
        return cls(program, b"--size" in usage.stdout)

    def launch(self) -> Launch:
        argv = [self.program, "--unshare-all", "--unshare-user", "--uid", "1000", "--gid", "1000"]
        argv += ["--cap-drop", "ALL", "--new-session", "--as-pid-1", "--hostname", "dev"]
        argv += ["--proc", "/proc", "--dev", "/dev"]
        scratch = self.limits.scratch
        for folder, size in ((HOME, self.limits.home), ("/tmp", scratch), ("/dev/shm", scratch)):
            argv += [*["--size", str(size)] * self.limits_disk, "--tmpfs", folder]
        argv += [*_read_only_mounts(), "--ro-bind", str(host_toolkit()), TOOLKIT]
        argv += [word for mount in self.mounts for word in ("--ro-bind", *mount)]
        argv += ["--remount-ro", "/dev", "--remount-ro", "/"]
        return Launch(_ProcessPipe([*argv, *_runner_argv()], _PATH), own_disk=self.limits_disk)


def _read_only_mounts() -> Iterator[str]:
    prefix = os.path.realpath(sys.base_prefix)
    for path in _SYSTEM_PATHS:
        if os.path.islink(path) and not path.startswith("/etc"):
            yield from ("--symlink", os.readlink(path), path)
        elif os.path.exists(path):
            yield from ("--ro-bind", path, path)
    if prefix not in ("/usr", "/usr/local"):
        for part in ("bin", "lib", "lib64", "include"):
            if os.path.exists(path := f"{prefix}/{part}"):
                yield from ("--ro-bind", path, path)
    # Hide the host's packages, which may include the test and its faults.
    for packages in sorted(set(site.getsitepackages([prefix]))):
        if Path(packages).is_dir():
            yield from ("--tmpfs", packages, "--remount-ro", packages)
