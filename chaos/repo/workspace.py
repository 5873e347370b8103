"""`Workspace`: the host's handle on a repo in a running sandbox."""

import shlex
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from chaos.core.errors import SandboxError, ToolError
from chaos.core.trajectory import Change
from chaos.repo import file_transfer
from chaos.repo.command_result import CommandResult, read_run
from chaos.repo.file_mirror import FileMirror
from chaos.repo.files import Delta, Files, overlay
from chaos.repo.program_files import is_bookkeeping
from chaos.repo.sandbox_home import RUN_PYTEST
from chaos.repo.snapshot import SandboxSnapshot
from chaos.sandbox.session import RunnerError, RunnerKilled, SandboxSession

T = TypeVar("T")

SETUP_TIMEOUT = 1800.0
# The most that the host keeps of an agent's files: of one file, and in total.
_MAX_FILE_BYTES, _MAX_TOTAL_BYTES = 64 * 2**20, 512 * 2**20
_KILLED = (
    "The command killed the process that runs commands. A new one was started, with the files as "
    "they were before the command.\n"
)
_NO_TESTS = 5
_PYTEST = ("-c", RUN_PYTEST, "-q", "--tb=short", "--color=no", "--maxfail=0", "--rootdir=.")


@dataclass(frozen=True)
class TestCommand:
    """A scenario's own test command, and the path or glob of the JUnit XML that it writes."""

    __test__ = False

    command: str
    junit: str


class Workspace:
    """A repo in a running sandbox. Its limits suit setup work until `apply_limits` is called."""

    def __init__(
        self,
        session: SandboxSession,
        snapshot: SandboxSnapshot,
        test_command: TestCommand | None = None,
        release: Callable[[SandboxSession], None] = SandboxSession.close,
    ) -> None:
        self.session = session
        self.test_command = test_command
        self.failing = dict(snapshot.failing)
        self.timeout = SETUP_TIMEOUT
        self.last_result: CommandResult | None = None
        self._release: Callable[[SandboxSession], None] | None = release
        self._synced_position = 0
        self._omits: Callable[[str], bool] = lambda _: False
        self._unchanged_at_request: int | None = None
        self._max_file_bytes = self._bytes_left = sys.maxsize
        self._disk_filler = snapshot.disk_filler
        try:
            self.mirror = FileMirror(snapshot, session.info["home"])
            self._load()
        except BaseException:
            self.close()
            raise

    @property
    def files(self) -> Files:
        return self.mirror.files

    @property
    def packages(self) -> Mapping[str, str]:
        return self.mirror.packages

    @property
    def synced_position(self) -> int:
        """The mirror's position at the last `sync`."""
        return self._synced_position

    def apply_limits(self, timeout: float) -> None:
        """Apply the timeout and size limits meant for the agent's commands."""
        self.timeout, self._max_file_bytes, self._bytes_left = (
            timeout,
            _MAX_FILE_BYTES,
            _MAX_TOTAL_BYTES,
        )

    def require(
        self, operation: str, blob: bytes = b"", **settings: Any
    ) -> tuple[dict[str, Any], bytes]:
        """Send the runner a request for the harness itself. A failure is a `SandboxError`."""
        with _as_sandbox_error(operation):
            return self.session.ask(operation, blob, **settings)

    def shell(self, command: str, **options: bool) -> CommandResult:
        if "\0" in command:
            raise ToolError("A command cannot hold a NUL character.")
        junit = self.test_command and self.test_command.junit
        settings = {"timeout": self.timeout, "failing": self.failing, "junit": junit}
        try:
            reply, _ = self.session.ask("run", encode(command), options=options, **settings)
        except RunnerError as error:
            raise ToolError(f"The command could not be started: {error}", 500) from None
        except RunnerKilled:
            self.restart()
            reply = {"exit_code": 137, "output": _KILLED, "test_runs": []}
        # If the command wrote nothing and left nothing running, skip scans until the next request.
        self._unchanged_at_request = self.session.requests if reply.get("unchanged") else None
        return self.record_result(reply)

    def python(self, *args: str, **options: bool) -> CommandResult:
        return self.shell(f"exec ~/.venv/bin/python -I -B {shlex.join(args)}", **options)

    def run_tests(self, args: Sequence[str] = (), **options: bool) -> CommandResult:
        if self.test_command:
            return self.shell(self.test_command.command, delete_reports=True, **options)
        result = self.python(*_PYTEST, "--continue-on-collection-errors", *args, **options)
        could_not_start = result.exit_code not in (0, _NO_TESTS) and not result.ids("failed")
        if could_not_start:
            self.last_result = result = replace(
                result, outcomes=result.outcomes or {}, finished=False
            )
        return result

    def record_result(self, reply: Mapping[str, Any]) -> CommandResult:
        """Parse the runner's reply to a command, and count down the forced test failures."""
        self.last_result = read_run(reply)
        for test in self.last_result.forced:
            left = self.failing[test]
            self.failing[test] = left and left - 1
        return self.last_result

    def read(self, path: str) -> bytes:
        return self._file_request("read", path)

    def write(self, path: str, data: bytes, mode: int | None = None) -> None:
        self._file_request("write", path, data, mode=mode)

    def remove(self, path: str) -> None:
        self._file_request("remove", path)

    def put(self, delta: Delta) -> None:
        """Apply a delta of paths from home. Each parent folder must exist or be in the delta."""
        self.scan_files()
        with _as_sandbox_error("write files"):
            self._retry_if_killed(lambda: file_transfer.send(self.session, delta, self.mirror.tree))
        self.scan_files()

    def merge(self, delta: Delta) -> None:
        """Apply a delta like `put`, and create any missing parent folders."""
        self.scan_files()
        current = self.mirror.tree
        wanted = overlay(current, delta)
        self.put(
            {p: wanted.get(p) for p in {*current, *wanted} if current.get(p) is not wanted.get(p)}
        )

    def restore(self, position: int) -> None:
        self.scan_files()
        self.put(self.mirror.delta_to(position))

    def scan_files(self, *, full: bool = False) -> int:
        """Bring the mirror up to date, and return its position."""
        if not full and self._unchanged_at_request == self.session.requests:
            return self.mirror.position
        scan = partial(
            file_transfer.receive,
            full=full,
            max_file_bytes=self._max_file_bytes,
            bytes_left=self._bytes_left,
        )
        with _as_sandbox_error("scan its files"):
            delta, self._bytes_left = self._retry_if_killed(
                lambda: scan(self.session, self.mirror.tree)
            )
        self.mirror.update(delta)
        return self.mirror.position

    def peek(self) -> list[Change]:
        """Return the changes since the last `sync`."""
        self.scan_files()
        changes = self.mirror.changes_since(self._synced_position)
        return [each for each in changes if not (each.kind == "file" and self._omits(each.name))]

    def omit_bookkeeping(self) -> None:
        """From now on, report no change to a program's own logs. They are still graded."""
        original = frozenset(self.files)
        self._omits = lambda path: path not in original and is_bookkeeping(path)

    def sync(self) -> list[Change]:
        """Return the changes since the last `sync`, and mark them as reported."""
        changes, self._synced_position = self.peek(), self.mirror.position
        return changes

    def stop_processes(self) -> None:
        """Kill every process in the sandbox, and rescan all its files."""
        self._retry_if_killed(lambda: self.require("stop_processes"))
        self.scan_files(full=True)

    def snapshot(self) -> SandboxSnapshot:
        self.scan_files()
        return SandboxSnapshot(
            self.session.info["home"], dict(self.mirror.tree), dict(self.failing)
        )

    def restart(self) -> None:
        """Start a new runner after the last one was killed, and restore the files."""
        self.session.restart()
        self._load()

    def close(self) -> None:
        release, self._release = self._release, None
        if release:
            release(self.session)

    def _load(self) -> None:
        with _as_sandbox_error("load the repo and its packages"):
            file_transfer.send(self.session, self.mirror.tree, None)
        if self._disk_filler:
            self.require("fill", name=self._disk_filler)

    def _retry_if_killed(self, request: Callable[[], T]) -> T:
        """Make a request, restarting the runner once if a background process has killed it."""
        try:
            return request()
        except RunnerKilled:
            self.restart()
            return request()

    def _file_request(self, operation: str, path: str, data: bytes = b"", **settings: Any) -> bytes:
        try:
            return self._retry_if_killed(
                lambda: self.session.ask(operation, data, path=path, **settings)
            )[1]
        except RunnerError as error:
            raise ToolError(f"{path:.500}: {error}", 404 if error.missing else 400) from None


@contextmanager
def _as_sandbox_error(action: str) -> Iterator[None]:
    try:
        yield
    except RunnerError as error:
        remedy = " Increase the scenario's memory_mb=." * ("No space" in str(error))
        raise SandboxError(f"The sandbox could not {action}: {error}.{remedy}") from None


def encode(text: str) -> bytes:
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError as error:
        raise ToolError(f"The text is not valid Unicode at character {error.start}.") from None
