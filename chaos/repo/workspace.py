"""A repo in a running sandbox, and the host's record of what it now holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from packaging.utils import canonicalize_name

from chaos.core.errors import SandboxError, ToolError
from chaos.core.trajectory import Change, TestRun
from chaos.repo.files import File, Files, pack
from chaos.repo.sandbox.session import Refusal, Session

COMMAND_SECONDS = 120.0
_COMMIT = (
    "command -v git && git init -q . && git config user.name dev && "
    "git config user.email dev@example.com && git config gc.auto 0 && git add -A && "
    "git commit -qm 'Initial commit'"
)


@dataclass(frozen=True)
class Ran:
    """A finished command, with whatever pytest reported while it ran."""

    exit_code: int
    output: str
    results: dict[str, str] | None = None
    """By test id: passed, failed, skipped, or marked (skipped before it began)."""
    finished: bool = True
    modules: list[str] = field(default_factory=list)
    forced: list[str] = field(default_factory=list)

    def ids(self, *results: str) -> list[str]:
        return [test for test, result in (self.results or {}).items() if result in results]

    @property
    def tests(self) -> TestRun | None:
        if self.results is None:
            return None
        return TestRun(tuple(self.ids("passed")), tuple(self.ids("failed")), self.finished)


class Workspace:
    def __init__(self, session: Session, files: Files) -> None:
        self.session = session
        self.files = dict(files)
        self.packages: dict[str, str] = {}
        self.failing: dict[str, int | None] = {}
        """Tests that are made to fail, and in how many more runs. None is for ever."""
        self.timeout = COMMAND_SECONDS
        self.last: Ran | None = None
        self._unclaimed: list[Change] = []
        self.unpack("project", files)

    def unpack(self, folder: str, files: Files) -> None:
        self.require("unpack", pack(files), to=folder)

    def require(self, do: str, blob: bytes = b"", **settings: Any) -> tuple[dict[str, Any], bytes]:
        """A request of the harness's own, which must not fail."""
        try:
            return self.session.ask(do, blob, **settings)
        except Refusal as refusal:
            raise SandboxError(f"The sandbox could not {do}: {refusal}") from None

    def shell(self, command: str) -> Ran:
        if "\0" in command:
            raise ToolError("A command cannot hold a NUL character.")
        return self._run(["bash"], encode(command))

    def python(self, *args: str) -> Ran:
        return self._run([self.session.about["python"], "-I", "-B", *args])

    def pytest(self, args: Sequence[str] = ()) -> Ran:
        options = ["-q", "--tb=short", "--color=no", "--maxfail=0", "--rootdir=."]
        options += ["--continue-on-collection-errors"]
        return self.python("-m", "pytest", *options, *args)

    def commit(self) -> None:
        """Start a history in which the repo has always been as it is now."""
        self.shell(_COMMIT)

    def read(self, path: str) -> bytes:
        return self._file("read", path)

    def write(self, path: str, data: bytes) -> None:
        self._file("write", path, data)

    def remove(self, path: str) -> None:
        self._file("remove", path)

    def sync(self, *, first: bool = False) -> list[Change]:
        """Bring `files` and `packages` up to date, and say how they changed."""
        reply, data = self.require("scan", keep=not first)
        before = {name: self.files.pop(name, None) for name in reply["removed"]}
        start = 0
        for entry in reply["written"]:
            before[entry["path"]] = self.files.get(entry["path"])
            self.files[entry["path"]] = File(data[start : start + entry["size"]], entry["mode"])
            start += entry["size"]
        changes = [
            Change(
                "file",
                name,
                "added" if old is None else "changed" if name in self.files else "removed",
            )
            for name, old in sorted(before.items())
            if not name.endswith("/")
        ]
        folders = (name.removesuffix(".dist-info").rpartition("-") for name in reply["installed"])
        packages: dict[str, str] = {canonicalize_name(n): version for n, _, version in folders}
        changes += package_changes(self.packages, packages)
        self.packages = packages
        changes, self._unclaimed = self._unclaimed + changes, []
        return changes

    def peek(self) -> list[Change]:
        """As `sync`, but the next one reports these changes too."""
        self._unclaimed = self.sync()
        return self._unclaimed

    def close(self) -> None:
        self.session.close()

    def _run(self, argv: list[str], blob: bytes = b"") -> Ran:
        try:
            reply, _ = self.session.ask(
                "run", blob, argv=argv, timeout=self.timeout, failing=self.failing
            )
        except Refusal as refusal:
            raise ToolError(f"The command could not be started: {refusal}", 500) from None
        return self.note(reply)

    def note(self, reply: dict[str, Any]) -> Ran:
        """Take in the runner's account of a command."""
        runs = [run for run in reply["test_runs"] if run]
        forced = [test for run in runs for test in run["matched"]]
        for test in forced:
            left = self.failing[test]
            self.failing[test] = left and left - 1
        results = {test: result for run in runs for test, result in run["results"].items()}
        self.last = Ran(
            reply["exit_code"],
            reply["output"],
            results if reply["test_runs"] else None,
            finished=all(reply["test_runs"]),
            modules=[module for run in runs for module in run["modules"]],
            forced=forced,
        )
        return self.last

    def _file(self, do: str, path: str, data: bytes = b"") -> bytes:
        try:
            return self.session.ask(do, data, path=path)[1]
        except Refusal as refusal:
            raise ToolError(f"{path}: {refusal}", 404 if refusal.missing else 400) from None


def package_changes(before: Mapping[str, str], after: Mapping[str, str]) -> list[Change]:
    return [
        Change("package", name, f"{after[name]} installed" if name in after else "removed")
        for name in sorted({*before, *after})
        if before.get(name) != after.get(name)
    ]


def encode(text: str) -> bytes:
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError as error:
        raise ToolError(f"The text is not valid Unicode at character {error.start}.") from None
