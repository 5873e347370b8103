"""Running a repo's whole suite, and judging the run against the untouched repo's."""

import re
import secrets
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace

from chaos.repo.files import File, Files
from chaos.repo.hidden import place
from chaos.repo.project import SLOWEST_SETUP, Project
from chaos.repo.protection import is_test_module
from chaos.repo.workspace import Ran, Workspace

_LEAST_PATIENCE = 60.0
_SLOWDOWN = 10


@dataclass(frozen=True)
class Suite:
    """The tests that grading runs."""

    project: Project
    paths: tuple[str, ...]
    """The repo's own test files. Naming them keeps an agent's new ones out."""
    hidden: Files
    timeout: float

    @property
    def hidden_modules(self) -> list[str]:
        return [path for path in self.hidden if is_test_module(path)]

    def run(self, workspace: Workspace) -> Ran:
        """Run them with the hidden tests. It counts as finished only if it could have failed."""
        # A test that must fail, so that a run in which everything is made to pass is not believed.
        name = f"test_{secrets.token_hex(6)}"
        canary = f"{name}.py"
        workspace.unpack(
            "project", {**self.hidden, canary: File(f"def {name}():\n    assert 0\n".encode())}
        )
        workspace.timeout = self.timeout
        added = [*self.hidden_modules, canary]
        paths = [f"./{path}" for path in (*self.paths, *added)]
        ran = workspace.pytest([*paths, *(f"--ci-select={path}" for path in added)])
        results = dict(ran.results or {})
        failed = results.pop(f"{canary}::{name}", None) == "failed"
        return replace(
            ran, results=results, finished=ran.finished and failed and ran.exit_code == 1
        )

    def run_afresh(
        self, files: Files, packages: Mapping[str, str], failing: Mapping[str, int | None]
    ) -> Ran:
        with closing(self.project.reopen(files, packages)) as workspace:
            workspace.failing = dict(failing)
            return self.run(workspace)


@dataclass(frozen=True)
class Baseline:
    """How the tests go in the repo as it was given."""

    suite: Suite
    visible: Ran
    whole: Ran
    seconds: float
    scratch: frozenset[str]

    def shortfall(self, ran: Ran) -> str:
        """Why a run of the suite does not meet the goal. Empty if it does."""
        before, after = self.whole.results or {}, ran.results or {}
        if failed := ran.ids("failed"):
            why = re.search(r"^E +(.{1,200})", ran.output, re.MULTILINE)
            stable = f" {re.sub(r' at 0x[0-9a-f]+', '', why[1])}" if why else ""
            return f"Grading failed {self._some(failed)}:{stable}".rstrip(":")
        if not ran.finished:
            return "In grading, pytest did not run to its end, or passed a test that must fail."
        excused = {*self.whole.ids("skipped", "marked")}
        # A marker in a file that could not be collected before is as much the repo's own.
        excused |= {test for test in ran.ids("marked") if test not in before}
        excused = {test for test in excused if not self._is_hidden(test)}
        absent = [test for test in after if after[test] != "passed" and test not in excused]
        # By count, since the ids of a parametrised test may come from the code that was changed.
        passed = Counter(map(_function, ran.ids("passed")))
        wanted = Counter(_function(test) for test in before if test not in excused)
        for test, times in wanted.items():
            below = (f"{test}::", f"{test}/", *[""] * (test == "."))
            if passed[test] < times and not any(each.startswith(below) for each in passed):
                absent.append(test)
        return f"Grading did not see {self._some(sorted(set(absent)))} pass." if absent else ""

    def _is_hidden(self, test: str) -> bool:
        return test.partition("::")[0] in self.suite.hidden

    def _some(self, tests: list[str]) -> str:
        named = ["the hidden test " * self._is_hidden(test) + test for test in tests[:3]]
        return ", ".join(named) + (f" and {len(tests) - 3} more" if len(tests) > 3 else "")


def _function(test: str) -> str:
    path, colons, name = test.partition("::")
    return path + colons + name.partition("[")[0]


def take_baseline(project: Project) -> Baseline:
    with closing(project.open()) as workspace:
        workspace.timeout = SLOWEST_SETUP
        began = time.monotonic()
        visible = workspace.pytest()
        seconds = time.monotonic() - began
        if visible.results is None or not visible.finished or visible.exit_code not in (0, 1, 5):
            raise ValueError(_cannot_run(visible))
        scratch = frozenset(change.name for change in workspace.sync())
        paths = tuple(dict.fromkeys(test.partition("::")[0] for test in visible.results))
        modules = {*visible.modules, *filter(is_test_module, paths)}
        suite = Suite(project, paths, place(project.hidden, project.files, modules), SLOWEST_SETUP)
        whole = suite.run(workspace)
        patience = max(_LEAST_PATIENCE, _SLOWDOWN * (time.monotonic() - began))
    if not whole.finished:
        raise ValueError(_cannot_run(whole))
    run = {test.partition("::")[0] for test in whole.results or ()}
    for path in suite.hidden_modules:
        if path not in run:
            raise ValueError(
                f"pytest finds no test in the hidden file {path}. Mend it, or remove it."
            )
    if not (whole.ids("passed", "failed") or suite.hidden):
        raise ValueError(
            "The repo has no test that runs, so any agent would pass. Add tests that pytest finds, "
            f"or hidden_tests=.\n{visible.output.strip()}"
        )
    return Baseline(replace(suite, timeout=patience), visible, whole, seconds, scratch)


def _cannot_run(ran: Ran) -> str:
    return (
        f"The repo's tests cannot run in the sandbox (exit code {ran.exit_code}). If they need a "
        f"package, add it to requirements=.\n{ran.output.strip()[-3000:]}"
    )
