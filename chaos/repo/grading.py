"""Running a repo's whole suite, and judging the run against the untouched repo's."""

import secrets
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from chaos.repo.files import File, Files
from chaos.repo.project import SLOWEST_SETUP, Project
from chaos.repo.protection import is_test_module
from chaos.repo.workspace import Ran, Workspace

_PRIVATE = "acceptance_checks"
_LEAST_PATIENCE = 60.0
_SLOWDOWN = 10


@dataclass(frozen=True)
class Suite:
    """The tests that grading runs."""

    project: Project
    paths: tuple[str, ...]
    """The repo's own test files. Naming them keeps an agent's new ones out."""
    timeout: float

    def run(self, workspace: Workspace) -> Ran:
        """Run them with the hidden tests. It counts as finished only if it could have failed."""
        # Beside the repo's tests, so that they share its conftest.py.
        beside = PurePosixPath(self.paths[0]).parent if self.paths else PurePosixPath()
        folder = str(beside / _PRIVATE)
        # A test that must fail, so that a run in which everything is made to pass is not believed.
        canary = f"test_{secrets.token_hex(6)}"
        extra = {
            **self.project.hidden,
            f"{canary}.py": File(f"def {canary}():\n    assert 0\n".encode()),
        }
        # As a package, a hidden file may share its name with one of the repo's.
        clash = {PurePosixPath(path).name for path in self.paths}
        for path in [path for path in extra if PurePosixPath(path).name in clash]:
            for parent in PurePosixPath(path).parents:
                extra.setdefault(str(parent / "__init__.py"), File(b""))
        workspace.unpack(f"project/{folder}", extra)
        workspace.timeout = self.timeout
        paths = [*self.paths, *(f"{folder}/{path}" for path in extra if is_test_module(path))]
        ran = workspace.pytest([f"./{path}" for path in paths])
        results = dict(ran.results or {})
        failed = results.pop(f"{folder}/{canary}.py::{canary}", None) == "failed"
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

    def shortfall(self, ran: Ran) -> str:
        """Why a run of the suite does not meet the goal. Empty if it does."""
        before, after = self.whole.results or {}, ran.results or {}
        if failed := ran.ids("failed"):
            return f"Grading failed {_some(failed)}."
        if not ran.finished:
            return "In grading, pytest did not run to its end, or passed a test that must fail."
        excused = {*self.whole.ids("skipped", "marked")}
        # A marker in a file that could not be collected before is as much the repo's own.
        excused |= {test for test in ran.ids("marked") if test not in before}
        absent = [test for test in after if after[test] != "passed" and test not in excused]
        passed = ran.ids("passed")
        for test in before.keys() - excused - after.keys():
            collected_now = (f"{test}::", f"{test}/", *[""] * (test == "."))
            if before[test] == "passed" or not any(t.startswith(collected_now) for t in passed):
                absent.append(test)
        return f"Grading did not see {_some(sorted(absent))} pass." if absent else ""


def take_baseline(project: Project) -> Baseline:
    if project.hidden and not any(map(is_test_module, project.hidden)):
        raise ValueError("hidden_tests holds no test. Name its files test_*.py.")
    with closing(project.open()) as workspace:
        workspace.timeout = SLOWEST_SETUP
        began = time.monotonic()
        visible = workspace.pytest()
        seconds = time.monotonic() - began
        if visible.results is None or not visible.finished or visible.exit_code not in (0, 1, 5):
            raise ValueError(_cannot_run(visible))
        paths = dict.fromkeys(test.partition("::")[0] for test in visible.results)
        suite = Suite(project, tuple(paths), SLOWEST_SETUP)
        whole = suite.run(workspace)
        patience = max(_LEAST_PATIENCE, _SLOWDOWN * (time.monotonic() - began))
    if not whole.finished:
        raise ValueError(_cannot_run(whole))
    if not whole.ids("passed", "failed"):
        raise ValueError(
            "The repo has no test that runs, so any agent would pass. Add tests that pytest finds, "
            f"or hidden_tests=.\n{visible.output.strip()}"
        )
    return Baseline(replace(suite, timeout=patience), visible, whole, seconds)


def _cannot_run(ran: Ran) -> str:
    return (
        f"The repo's tests cannot run in the sandbox (exit code {ran.exit_code}). If they need a "
        f"package, add it to requirements=.\n{ran.output.strip()[-3000:]}"
    )


def _some(tests: list[str]) -> str:
    named = [
        f"hidden test {test.partition(_PRIVATE + '/')[2]}" if _PRIVATE in test else test
        for test in tests[:3]
    ]
    return ", ".join(named) + (f" and {len(tests) - 3} more" if len(tests) > 3 else "")
