"""`PlantingRepo`: the interface through which a fault inspects and changes a repo."""

import posixpath
import stat
import time
from collections.abc import Mapping
from dataclasses import replace

from chaos.core import validation
from chaos.core.errors import ToolError
from chaos.core.fault import RepoFault
from chaos.repo.files import File
from chaos.repo.git_history import commit_and_snapshot
from chaos.repo.grading import TestBaseline
from chaos.repo.named_tests import is_within
from chaos.repo.protected_files import FileProtection
from chaos.repo.sandbox_home import PROJECT, WHEELS
from chaos.repo.snapshot import SandboxSnapshot
from chaos.repo.tools import RepoTools
from chaos.repo.workspace import Workspace


class PlantingRepo(RepoTools):
    """The repo as a fault sees it: the agent's six tools, and more for planting faults."""

    def __init__(
        self, workspace: Workspace, baseline: TestBaseline, protection: FileProtection
    ) -> None:
        super().__init__(workspace)
        self._baseline = baseline
        self._protection = protection
        self._project = baseline.suite.project
        self._symptom = self._reaction = ""
        self._timeout: float | None = None
        self._disk_filler: str | None = None

    @property
    def files(self) -> list[str]:
        """The files that the agent may edit."""
        self._workspace.scan_files()
        files = self._workspace.files.items()
        regular = (path for path, file in files if stat.S_ISREG(file.mode))
        return sorted(path for path in regular if self._protection.is_graded(path, File(b"")))

    @property
    def tests(self) -> list[str]:
        """The ids of the tests that pass before any fault."""
        baseline = self._baseline
        passed = [test for test in baseline.visible.ids("passed") if not baseline.excuses(test)]
        # Hidden tests may replace some, and a fault in those would not reach grading.
        graded = set(baseline.full.ids("passed"))
        return [test for test in passed if test in graded] or passed

    @property
    def test_command(self) -> str | None:
        return self._project.test_command.command if self._project.test_command else None

    @property
    def variables(self) -> list[str]:
        """The names in the scenario's `env`, which `~/.bashrc` exports."""
        return list(self._project.variables)

    @property
    def site(self) -> str:
        """The path of site-packages."""
        return f"~/{self._project.site}"

    @property
    def packages(self) -> Mapping[str, str]:
        """The installed versions, by normalised name."""
        self._workspace.scan_files()
        own = self._project.installer.own_packages
        return {name: each for name, each in self._workspace.packages.items() if name not in own}

    @property
    def index_is_given(self) -> bool:
        """Whether the scenario supplies its own `wheels`."""
        return self._project.index_is_given

    def versions(self, package: str) -> dict[str, str]:
        """Return the path of each version's wheel, newest first."""
        found = self._workspace.snapshot().wheels.versions(package)
        return {version: f"~/{WHEELS}{filename}" for version, filename in found.items()}

    def lines_run(self) -> dict[str, list[int]]:
        """Run the tests, and return the lines that they execute in each Python file."""
        start = self._workspace.scan_files()
        lines = self._workspace.run_tests(trace=True).lines
        self._workspace.restore(start)
        return lines

    def read_bytes(self, path: str) -> bytes:
        """Read a file. `path` is relative to the repo's root, or starts with "~/"."""
        self._workspace.scan_files()
        if file := self._workspace.mirror.tree.get(_home_relative(path)):
            return file.data
        raise ToolError(f"{path}: No such file or directory", 404)

    def write_bytes(self, path: str, data: bytes, *, age: float = 0) -> None:
        """Write a file, dated `age` seconds ago. Over an hour makes it older than the others."""
        self._workspace.scan_files()
        path, tree = _home_relative(path), self._workspace.mirror.tree
        file = replace(tree.get(path, File(b"")), data=data, mtime=int(time.time() - age))
        self._workspace.merge({path: file})

    def fail_test(self, test: str, times: object) -> None:
        """Make a test fail in the next `times` runs in which it would pass, or `ALWAYS`."""
        if not self._baseline.visible.by_pytest:
            raise ValueError("only a test that pytest runs can be made to fail.")
        known = self._baseline.visible.ids("passed", "failed")
        test = test.removeprefix("./")
        forms = (form for name in known for form in (name, name.partition("[")[0]))
        named = {form for form in forms if form.endswith(f"::{test}")}
        test = named.pop() if len(named) == 1 else test
        exists = any(name == test or name.startswith((f"{test}[", f"{test}::")) for name in known)
        not_collected_yet = test.partition("::")[0] in known
        if not (exists or not_collected_yet):
            raise ValueError(f"the repo runs no test {test!r}. {validation.nearest(test, known)}")
        if exists and all(self._baseline.excuses(name) for name in known if is_within(name, test)):
            raise ValueError(f"{test} is not graded, as fail_to_pass excuses it.")
        self._workspace.failing[test] = times if isinstance(times, int) else None

    def fill_disk(self, name: str) -> None:
        """Fill the disk with a file of this name in the temporary folder."""
        if not self._workspace.session.own_disk:
            raise ValueError('this sandbox has no small disk of its own. Use sandbox="docker".')
        self._disk_filler = name

    def limit_commands(self, seconds: float) -> None:
        """Set the command timeout. It is never less than five times the tests' duration."""
        self._timeout = seconds

    def recognise(self, *, symptom: str = "", reaction: str = "") -> None:
        """Set regular expressions for a fault that has symptoms other than failed tests.

        Args:
            symptom: A match in a step's output or error exposes the fault.
            reaction: A match in a later step's arguments counts as detection.
        """
        self._symptom, self._reaction = symptom, reaction

    def _plant(self, fault: RepoFault) -> None:
        try:
            fault.plant(self)
        except (ValueError, ToolError) as error:
            raise ValueError(f"{fault!r} cannot be planted: {error}") from None

    def _snapshot(self) -> SandboxSnapshot:
        return replace(
            commit_and_snapshot(self._workspace, self._project.tags),
            timeout=self._timeout,
            disk_filler=self._disk_filler,
        )


def _home_relative(path: str) -> str:
    root, rest = ("", path[2:]) if path.startswith("~/") else (PROJECT, path)
    rest = posixpath.normpath(rest)
    if rest.split("/")[0] in ("", ".."):
        raise ValueError(f"{path} is outside the repo.")
    return root + rest
