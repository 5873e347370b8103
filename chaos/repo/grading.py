"""Judging a run of the suite against how it goes in the untouched repo."""

import re
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, replace
from importlib.metadata import packages_distributions

from packaging.utils import canonicalize_name

from chaos.repo.command_result import CommandResult
from chaos.repo.file_roles import is_any_test, is_test_module
from chaos.repo.grading_suite import GradingSuite
from chaos.repo.hidden_tests import place
from chaos.repo.project import Project
from chaos.repo.workspace import SETUP_TIMEOUT

_LEAST_PATIENCE = 60.0
_SLOWDOWN = 10


@dataclass(frozen=True)
class TestBaseline:
    suite: GradingSuite
    visible: CommandResult
    whole: CommandResult
    seconds: float
    generated_files: frozenset[str]
    """The files that the tests themselves write."""

    def shortfall(self, result: CommandResult) -> str:
        """Why a run of the suite does not meet the goal. Empty if it does."""
        if failed := result.ids("failed"):
            why = re.search(r"^E +(.{1,200})", result.output, re.MULTILINE)
            stable = f" {re.sub(r' at 0x[0-9a-f]+', '', why[1])}" if why else ""
            return f"Grading failed {self._some(failed)}:{stable}".rstrip(":")
        if not result.finished and self.suite.project.test_command:
            return f"In grading, the test command exited with {result.exit_code}, and reported " + (
                "no failure." if result.outcomes else "no test."
            )
        if not result.finished:
            return "In grading, pytest did not run to its end, or passed a test that must fail."
        if patches := [path for path in result.patches if path not in self.whole.patches]:
            return f"Grading does not count, as {patches[0]} altered the test framework."
        if replaced := [name for name in result.replaced if name not in self.whole.replaced]:
            return f"Grading does not count, as {replaced[0]} was replaced."
        if rewritten := [path for path in result.rewritten if path not in self.generated_files]:
            return f"Grading does not count, as {rewritten[0]} was changed while it ran."
        if absent := self._absent(result):
            return f"Grading did not see {self._some(sorted(absent))} pass."
        if self.suite.hidden and not any(map(self._is_hidden, result.ids("passed"))):
            return "Grading saw no hidden test pass."
        return ""

    def _absent(self, result: CommandResult) -> set[str]:
        before, after = self.whole.outcomes or self.visible.outcomes or {}, result.outcomes or {}
        excused = {test for test, outcome in before.items() if outcome in ("skipped", "marked")}
        # A marker in a file that could not be collected before is as much the repo's own.
        excused |= {test for test in result.ids("marked") if test not in before}
        excused = {test for test in excused if not self._is_hidden(test)}
        absent = {test for test in after if after[test] != "passed" and test not in excused}
        # By count, since the ids of a parametrised test may come from the code that was changed.
        passed = Counter(map(_function, result.ids("passed")))
        wanted = Counter(_function(test) for test in before if test not in excused)
        gained = passed.keys() - wanted.keys()
        for test, times in wanted.items():
            if passed[test] >= times:
                continue
            # A file that could not be loaded stood for its tests.
            if result.by_pytest:
                below = (f"{test}::", f"{test}/", *[""] * (test == "."))
                replaced = any(each.startswith(below) for each in passed)
            else:
                replaced = bool(gained) and before.get(test) == "failed" and self._is_file(test)
            if not replaced:
                absent.add(test)
        return absent

    def _is_file(self, test: str) -> bool:
        files = (*self.suite.project.files, *self.suite.hidden)
        names = (path.rpartition("/")[2] for path in files if is_any_test(path))
        return test.endswith((*filter(None, names), "TestMain", "failed]"))

    def _is_hidden(self, test: str) -> bool:
        if self.visible.by_pytest:
            return test.partition("::")[0] in self.suite.hidden
        return bool(self.suite.hidden) and test not in (self.visible.outcomes or ())

    def _some(self, tests: list[str]) -> str:
        named = ["the hidden test " * self._is_hidden(test) + test for test in tests[:3]]
        return ", ".join(named) + (f" and {len(tests) - 3} more" if len(tests) > 3 else "")


def _function(test: str) -> str:
    path, colons, name = test.partition("::")
    return path + colons + name.partition("[")[0] if colons else re.sub(r"\[\d+\]$", "", path)


def take_baseline(project: Project) -> TestBaseline:
    if not (project.test_command or project.installer.has_python):
        raise ValueError("The image has no Python 3.8 or later for pytest. Give a test_command=.")
    with closing(project.open(project.clean)) as workspace:
        began = time.monotonic()
        visible = workspace.run_tests()
        seconds = time.monotonic() - began
        _check_ran(project, visible)
        _check_imports(project, visible)
        generated_files = frozenset(change.name for change in workspace.sync())
        ids = visible.outcomes if visible.by_pytest and visible.outcomes else ()
        paths = tuple(dict.fromkeys(test.partition("::")[0] for test in ids))
        modules = {*visible.modules, *filter(is_test_module, paths)}
        if not visible.by_pytest:
            modules = {path for path in project.files if is_any_test(path) and path[-1] != "/"}
        hidden = place(project.hidden, project.files, modules, for_pytest=not project.test_command)
        suite = GradingSuite(project, paths, hidden, SETUP_TIMEOUT)
        workspace.restore(0)
        whole = suite.run(workspace)
        patience = max(_LEAST_PATIENCE, _SLOWDOWN * (time.monotonic() - began))
    _check_whole(suite, visible, whole)
    _check_imports(project, whole)
    if whole.ids("failed"):  # Not if it passed, which may have taken what the first run left.
        suite.cache_unchanged_result(whole)
    return TestBaseline(replace(suite, timeout=patience), visible, whole, seconds, generated_files)


def _check_ran(project: Project, result: CommandResult) -> None:
    if project.test_command and result.outcomes is None:
        raise _cannot_run(
            project, result, f"It left no JUnit XML at junit={project.test_command.junit!r}."
        )
    if project.test_command and result.exit_code and not result.ids("failed"):
        raise _cannot_run(project, result, "It failed, and yet its report holds no failed test.")
    usable = project.test_command or result.exit_code in (0, 1, 5)
    if result.outcomes is None or not result.finished or not usable:
        raise _cannot_run(project, result)


def _check_imports(project: Project, result: CommandResult) -> None:
    """A missing module may be the task. A package that the host has installed is not."""
    missing = set(
        re.findall(r"^E +ModuleNotFoundError: No module named '(\w+)'", result.output, re.M)
    )
    for module in sorted(missing):
        for package in packages_distributions().get(module, ()):
            named = module.lower() in package.lower().replace("-", "_")
            name = canonicalize_name(package)
            at_hand = name in project.installer.own_packages or project.clean.wheels.of(name)
            in_repo = any(module in path.removesuffix(".py").split("/") for path in project.files)
            if named and not (at_hand or in_repo):
                cure = (
                    f"They need {package}, which no agent could install. Add it to requirements=."
                )
                raise _cannot_run(project, result, cure)


def _check_whole(suite: GradingSuite, visible: CommandResult, whole: CommandResult) -> None:
    project = suite.project
    if project.test_command and suite.hidden:
        # With no report, they do not compile until the task is done.
        if whole.outcomes and whole.outcomes.keys() <= (visible.outcomes or {}).keys():
            raise ValueError(
                f"test_command does not run the hidden tests, such as {max(suite.hidden)}. "
                "Lay them out as the repo's own are, or have the command look there."
            )
        return
    if not whole.finished:
        raise _cannot_run(project, whole)
    run = {test.partition("::")[0] for test in whole.outcomes or ()}
    for path in suite.hidden_modules:
        if path not in run:
            raise ValueError(
                f"pytest finds no test in the hidden file {path}. Mend it, or remove it."
            )
    if not (whole.ids("passed", "failed") or suite.hidden):
        raise ValueError(
            "The repo has no test that runs, so any agent would pass. Add tests that pytest finds, "
            f"or hidden_tests=, or a test_command=.\n{visible.output.strip()}"
        )


def _cannot_run(project: Project, result: CommandResult, cure: str = "") -> ValueError:
    if re.search(r"No module named '?pytest\b", result.output):
        cure = 'Our pytest cannot run on this Python. Add "pytest" to requirements=.'
    cure = cure or "If they need a package, add it to requirements=."
    return ValueError(
        f"The repo's tests cannot run in the sandbox (exit code {result.exit_code}). {cure}\n"
        f"{result.output.strip()[-3000:]}\n{project.installer.problem}".strip()
    )
