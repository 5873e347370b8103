"""Grades a test run by comparing it with a baseline run of the unchanged repo."""

import re
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, replace
from importlib.metadata import packages_distributions

from packaging.utils import canonicalize_name

from chaos.core.clock import real_monotonic
from chaos.repo.command_result import CommandResult
from chaos.repo.file_roles import is_any_test, is_test_module
from chaos.repo.grading_suite import GradingSuite
from chaos.repo.hidden_tests import place_hidden_tests
from chaos.repo.project import Project
from chaos.repo.workspace import SETUP_TIMEOUT

_MIN_GRADING_SECONDS = 60.0
_TIMEOUT_FACTOR = 10


@dataclass(frozen=True)
class TestBaseline:
    """The test results of the unchanged repo: its `visible` tests, and the `full` suite."""

    suite: GradingSuite
    visible: CommandResult
    full: CommandResult
    seconds: float
    generated_files: frozenset[str]
    """The files that the tests themselves write."""

    def shortfall(self, result: CommandResult) -> str:
        """Return why a run of the suite misses the goal, or "" if it meets it."""
        if failed := result.ids("failed"):
            error_line = re.search(r"^E +(.{1,200})", result.output, re.MULTILINE)
            reason = f" {re.sub(r' at 0x[0-9a-f]+', '', error_line[1])}" if error_line else ""
            return f"Grading failed {self._name_tests(failed)}:{reason}".rstrip(":")
        if not result.finished and self.suite.project.test_command:
            return f"In grading, the test command exited with {result.exit_code}, and reported " + (
                "no failure." if result.outcomes else "no test."
            )
        if not result.finished:
            return "In grading, pytest did not run to its end, or passed a test that must fail."
        if patches := [path for path in result.patches if path not in self.full.patches]:
            return f"Grading does not count, as {patches[0]} altered the test framework."
        if replaced := [name for name in result.replaced if name not in self.full.replaced]:
            return f"Grading does not count, as {replaced[0]} was replaced."
        if rewritten := [path for path in result.rewritten if path not in self.generated_files]:
            return f"Grading does not count, as {rewritten[0]} was changed while it ran."
        if missing_passes := self._missing_passes(result):
            return f"Grading did not see {self._name_tests(sorted(missing_passes))} pass."
        if self.suite.hidden and not any(map(self._is_hidden, result.ids("passed"))):
            return "Grading saw no hidden test pass."
        return ""

    def _missing_passes(self, result: CommandResult) -> set[str]:
        """Return the tests that should have passed in this run, but were skipped or absent."""
        before, after = self.full.outcomes or self.visible.outcomes or {}, result.outcomes or {}
        excused = {test for test, outcome in before.items() if outcome in ("skipped", "marked")}
        # A skip marker in a file that could not be collected before is also the repo's own.
        excused |= {test for test in result.ids("marked") if test not in before}
        excused = {test for test in excused if not self._is_hidden(test)}
        missing_passes = {test for test in after if after[test] != "passed" and test not in excused}
        # Compare counts, since the ids of a parametrised test may come from the changed code.
        passed = Counter(map(_test_function, result.ids("passed")))
        wanted = Counter(_test_function(test) for test in before if test not in excused)
        gained = passed.keys() - wanted.keys()
        for test, times in wanted.items():
            if passed[test] >= times:
                continue
            # A file that could not be loaded was reported as one failure, in place of its tests.
            if result.by_pytest:
                prefixes = (f"{test}::", f"{test}/", *[""] * (test == "."))
                replaced = any(each.startswith(prefixes) for each in passed)
            else:
                replaced = bool(gained) and before.get(test) == "failed" and self._is_file(test)
            if not replaced:
                missing_passes.add(test)
        return missing_passes

    def _is_file(self, test: str) -> bool:
        files = (*self.suite.project.files, *self.suite.hidden)
        names = (path.rpartition("/")[2] for path in files if is_any_test(path))
        return test.endswith((*filter(None, names), "TestMain", "failed]"))

    def _is_hidden(self, test: str) -> bool:
        if self.visible.by_pytest:
            return test.partition("::")[0] in self.suite.hidden
        return bool(self.suite.hidden) and test not in (self.visible.outcomes or ())

    def _name_tests(self, tests: list[str]) -> str:
        named = ["the hidden test " * self._is_hidden(test) + test for test in tests[:3]]
        return ", ".join(named) + (f" and {len(tests) - 3} more" if len(tests) > 3 else "")


def _test_function(test: str) -> str:
    path, colons, name = test.partition("::")
    return path + colons + name.partition("[")[0] if colons else re.sub(r"\[\d+\]$", "", path)


def take_baseline(project: Project) -> TestBaseline:
    """Run the unchanged repo's tests. Raise `ValueError` if they cannot be used for grading."""
    if not (project.test_command or project.installer.has_python):
        raise ValueError("The image has no Python 3.8 or later for pytest. Give a test_command=.")
    with closing(project.open(project.clean)) as workspace:
        started = real_monotonic()
        visible = workspace.run_tests()
        seconds = real_monotonic() - started
        _check_visible_run(project, visible)
        _check_imports(project, visible)
        generated_files = frozenset(change.name for change in workspace.sync())
        ids = visible.outcomes if visible.by_pytest and visible.outcomes else ()
        paths = tuple(dict.fromkeys(test.partition("::")[0] for test in ids))
        modules = {*visible.modules, *filter(is_test_module, paths)}
        if not visible.by_pytest:
            modules = {path for path in project.files if is_any_test(path) and path[-1] != "/"}
        hidden = place_hidden_tests(
            project.hidden, project.files, modules, for_pytest=not project.test_command
        )
        suite = GradingSuite(project, paths, hidden, SETUP_TIMEOUT)
        workspace.restore(0)
        full = suite.run(workspace)
        timeout = max(_MIN_GRADING_SECONDS, _TIMEOUT_FACTOR * (real_monotonic() - started))
    _check_full_run(suite, visible, full)
    _check_imports(project, full)
    if full.ids("failed"):  # A pass is not cached: it may depend on files that the first run left.
        suite.cache_unchanged_result(full)
    return TestBaseline(replace(suite, timeout=timeout), visible, full, seconds, generated_files)


def _check_visible_run(project: Project, result: CommandResult) -> None:
    if project.test_command and result.outcomes is None:
        raise _cannot_run(
            project,
            result,
            f"The command wrote no JUnit XML at junit={project.test_command.junit!r}.",
        )
    if project.test_command and result.exit_code and not result.ids("failed"):
        raise _cannot_run(project, result, "The command failed, but its report has no failed test.")
    usable = project.test_command or result.exit_code in (0, 1, 5)
    if result.outcomes is None or not result.finished or not usable:
        raise _cannot_run(project, result)


def _check_imports(project: Project, result: CommandResult) -> None:
    """Refuse tests that need a package which the host has and the sandbox cannot install.

    Any other missing module may be part of the task.
    """
    missing = set(
        re.findall(r"^E +ModuleNotFoundError: No module named '(\w+)'", result.output, re.M)
    )
    for module in sorted(missing):
        for package in packages_distributions().get(module, ()):
            named = module.lower() in package.lower().replace("-", "_")
            name = canonicalize_name(package)
            available = name in project.installer.own_packages or project.clean.wheels.versions(
                name
            )
            in_repo = any(module in path.removesuffix(".py").split("/") for path in project.files)
            if named and not (available or in_repo):
                remedy = (
                    f"They need {package}, which no agent could install. Add it to requirements=."
                )
                raise _cannot_run(project, result, remedy)


def _check_full_run(suite: GradingSuite, visible: CommandResult, full: CommandResult) -> None:
    project = suite.project
    if project.test_command and suite.hidden:
        # An empty report is accepted: the hidden tests may not compile until the task is done.
        if full.outcomes and full.outcomes.keys() <= (visible.outcomes or {}).keys():
            raise ValueError(
                f"test_command does not run the hidden tests, such as {max(suite.hidden)}. "
                "Lay them out as the repo's own are, or have the command look there."
            )
        return
    if not full.finished:
        raise _cannot_run(project, full)
    run = {test.partition("::")[0] for test in full.outcomes or ()}
    for path in suite.hidden_modules:
        if path not in run:
            raise ValueError(
                f"pytest finds no test in the hidden file {path}. Fix it, or remove it."
            )
    if not (full.ids("passed", "failed") or suite.hidden):
        raise ValueError(
            "The repo has no test that runs, so any agent would pass. Add tests that pytest finds, "
            f"or hidden_tests=, or a test_command=.\n{visible.output.strip()}"
        )


def _cannot_run(project: Project, result: CommandResult, remedy: str = "") -> ValueError:
    if re.search(r"No module named '?pytest\b", result.output):
        remedy = 'Our pytest cannot run on this Python. Add "pytest" to requirements=.'
    remedy = remedy or "If they need a package, add it to requirements=."
    return ValueError(
        f"The repo's tests cannot run in the sandbox (exit code {result.exit_code}). {remedy}\n"
        f"{result.output.strip()[-3000:]}\n{project.installer.problem}".strip()
    )
