"""A repo in a running sandbox."""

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
from chaos.repo.sandbox_home import RUN_PYTEST
from chaos.repo.snapshot import SandboxSnapshot
from chaos.sandbox.session import RunnerError, RunnerKilled, SandboxSession

T = TypeVar("T")

SETUP_TIMEOUT = 1800.0
# How much of an agent's writing the host keeps: of one file, and in all.
_LARGEST_FILE, _ROOM = 64 * 2**20, 512 * 2**20
_KILLED = (
    "The command killed the process that runs commands. A new one was started, with the files as "
    "they were before the command.\n"
)
_NO_TESTS = 5
_PYTEST = ("-c", RUN_PYTEST, "-q", "--tb=short", "--color=no", "--maxfail=0", "--rootdir=.")


@dataclass(frozen=True)
class TestCommand:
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
        self._claimed = 0
        self._still_after: int | None = None
        self._largest = self._room = sys.maxsize
        self._ballast = snapshot.ballast
        try:
            self.mirror = FileMirror(snapshot, session.about["home"])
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

    def apply_limits(self, timeout: float) -> None:
        """From here on, what runs is not the harness's own."""
        self.timeout, self._largest, self._room = timeout, _LARGEST_FILE, _ROOM

    def require(self, do: str, blob: bytes = b"", **settings: Any) -> tuple[dict[str, Any], bytes]:
        """A request of the harness's own, which must not fail."""
        with _refusals(do):
            return self.session.ask(do, blob, **settings)

    def shell(self, command: str, **orders: bool) -> CommandResult:
        if "\0" in command:
            raise ToolError("A command cannot hold a NUL character.")
        junit = self.test_command and self.test_command.junit
        settings = {"timeout": self.timeout, "failing": self.failing, "junit": junit}
        try:
            reply, _ = self.session.ask("run", encode(command), orders=orders, **settings)
        except RunnerError as refusal:
            raise ToolError(f"The command could not be started: {refusal}", 500) from None
        except RunnerKilled:
            self.revive()
            reply = {"exit_code": 137, "output": _KILLED, "test_runs": []}
        # It wrote nothing and left nothing running, so until the next request no scan is needed.
        self._still_after = self.session.requests if reply.get("still") else None
        return self.note(reply)

    def python(self, *args: str, **orders: bool) -> CommandResult:
        return self.shell(f"exec ~/.venv/bin/python -I -B {shlex.join(args)}", **orders)

    def run_tests(self, args: Sequence[str] = (), **orders: bool) -> CommandResult:
        if self.test_command:
            return self.shell(self.test_command.command, afresh=True, **orders)
        result = self.python(*_PYTEST, "--continue-on-collection-errors", *args, **orders)
        if result.exit_code not in (0, _NO_TESTS) and not result.ids(
            "failed"
        ):  # It could not start.
            self.last_result = result = replace(
                result, outcomes=result.outcomes or {}, finished=False
            )
        return result

    def note(self, reply: Mapping[str, Any]) -> CommandResult:
        """Take in the runner's account of a command."""
        self.last_result = read_run(reply)
        for test in self.last_result.forced:
            left = self.failing[test]
            self.failing[test] = left and left - 1
        return self.last_result

    def read(self, path: str) -> bytes:
        return self._file("read", path)

    def write(self, path: str, data: bytes, mode: int | None = None) -> None:
        self._file("write", path, data, mode=mode)

    def remove(self, path: str) -> None:
        self._file("remove", path)

    def put(self, delta: Delta) -> None:
        """Write by path from home, whatever is in the way. Each folder must be there, or come."""
        self.scan_files()
        with _refusals("write files"):
            self._surely(lambda: file_transfer.send(self.session, delta, self.mirror.tree))
        self.scan_files()

    def merge(self, delta: Delta) -> None:
        """As `put`, but folders are made as they are needed."""
        self.scan_files()
        had = self.mirror.tree
        wanted = overlay(had, delta)
        self.put({p: wanted.get(p) for p in {*had, *wanted} if had.get(p) is not wanted.get(p)})

    def restore(self, position: int) -> None:
        self.scan_files()
        self.put(self.mirror.delta_to(position))

    def scan_files(self, *, whole: bool = False) -> int:
        """Bring the mirror up to date, and give its position."""
        if not whole and self._still_after == self.session.requests:
            return self.mirror.position
        scan = partial(file_transfer.receive, whole=whole, largest=self._largest, room=self._room)
        with _refusals("scan its files"):
            delta, self._room = self._surely(lambda: scan(self.session, self.mirror.tree))
        self.mirror.update(delta)
        return self.mirror.position

    def peek(self) -> list[Change]:
        """What has changed since the last `sync`."""
        self.scan_files()
        return self.mirror.changes_since(self._claimed)

    def sync(self) -> list[Change]:
        changes, self._claimed = self.peek(), self.mirror.position
        return changes

    def quieten(self) -> None:
        """End every process, and look at every file."""
        self._surely(lambda: self.require("quieten"))
        self.scan_files(whole=True)

    def snapshot(self) -> SandboxSnapshot:
        self.scan_files()
        return SandboxSnapshot(
            self.session.about["home"], dict(self.mirror.tree), dict(self.failing)
        )

    def revive(self) -> None:
        self.session.restart()
        self._load()

    def close(self) -> None:
        release, self._release = self._release, None
        if release:
            release(self.session)

    def _load(self) -> None:
        with _refusals("take the repo and its packages"):
            file_transfer.send(self.session, self.mirror.tree, None)
        if self._ballast:
            self.require("fill", name=self._ballast)

    def _surely(self, request: Callable[[], T]) -> T:
        """Something left running may have killed the runner since the last command."""
        try:
            return request()
        except RunnerKilled:
            self.revive()
            return request()

    def _file(self, do: str, path: str, data: bytes = b"", **settings: Any) -> bytes:
        try:
            return self._surely(lambda: self.session.ask(do, data, path=path, **settings))[1]
        except RunnerError as refusal:
            raise ToolError(f"{path:.500}: {refusal}", 404 if refusal.missing else 400) from None


@contextmanager
def _refusals(doing: str) -> Iterator[None]:
    try:
        yield
    except RunnerError as refusal:
        cure = " Give the scenario more memory_mb=." * ("No space" in str(refusal))
        raise SandboxError(f"The sandbox could not {doing}: {refusal}.{cure}") from None


def encode(text: str) -> bytes:
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError as error:
        raise ToolError(f"The text is not valid Unicode at character {error.start}.") from None
