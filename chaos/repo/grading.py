"""Grades a test run by comparing it with a baseline run of the unchanged repo."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from importlib.metadata import packages_distributions

from packaging.utils import canonicalize_name

from chaos.core.clock import real_monotonic
from chaos.core.trajectory import FAILED_FROM_START
from chaos.repo.command_result import CommandResult, section_title
from chaos.repo.file_roles import is_any_test, is_test_module
from chaos.repo.grading_suite import GradingSuite
from chaos.repo.hidden_tests import place_hidden_tests
from chaos.repo.import_graph import module_names
from chaos.repo.named_tests import TestFinder
from chaos.repo.project import Project
from chaos.repo.task_tests import TaskTests, find_kept, find_wanted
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
    task: TaskTests | None = None

    @property
    def _before(self) -> dict[str, str]:
        return self.full.outcomes or self.visible.outcomes or {}

    def for_task(self, fail_to_pass: Sequence[str], pass_to_pass: Sequence[str]) -> "TestBaseline":
        """Return a baseline that excuses each test that fails from the start, except for these."""
        incomplete = not self.full.by_pytest and (
            not self.full.outcomes or any(map(self._is_file, self.full.ids("failed")))
        )
        files = {**self.suite.project.files, **self.suite.hidden}
        finder = TestFinder(self._before, files, self.suite.hidden)
        wanted = find_wanted(fail_to_pass, self._before, finder, incomplete=incomplete)
        kept = () if incomplete else pass_to_pass
        waiting, obsolete = find_kept(kept, self._before, finder, wanted)
        passed = frozenset(self.visible.ids("passed"))
        if not (wanted or passed):
            raise ValueError("No test passes and fail_to_pass is empty, so any agent would pass.")
        task = TaskTests(frozenset(wanted | waiting), self._before, passed, frozenset(obsolete))
        return replace(self, task=task)

    def excuses(self, test: str) -> bool:
        return self.task is not None and self.task.excuses(test)

    def without_excused(self, result: CommandResult) -> CommandResult:
        """Drop the excused failures from one of the agent's own test runs."""
        if self.task is None or result.outcomes is None:
            return result
        before = self.visible.outcomes or {}
        excused = {test for test in result.ids("failed") if self.task.excuses(test, before)}
        outcomes = {test: each for test, each in result.outcomes.items() if test not in excused}
        return replace(result, outcomes=outcomes)

    def shortfall(self, result: CommandResult) -> str:
        """Return why a run of the suite misses the goal, or "" if it meets it."""
        if failed := [test for test in result.ids("failed") if not self.excuses(test)]:
            reason = _first_error(result.output, failed[0])
            message = f"Grading failed {self._name_tests(failed)}: {reason}".rstrip(": ")
            return message + self._red_from_the_start(failed)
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
            message = f"Grading did not see {self._name_tests(sorted(missing_passes))} pass."
            return message + self._red_from_the_start(sorted(missing_passes))
        hidden_passed = any(map(self._is_hidden, result.ids("passed")))
        # A test command's report does not say which tests are from a file that was replaced.
        unknown = not result.by_pytest and any(map(self.suite.replaces, self.suite.hidden))
        expected = self.suite.hidden_modules if result.by_pytest else self.suite.hidden
        if expected and not (hidden_passed or self.task or unknown):
            return "Grading saw no hidden test pass."
        return ""

    def _red_from_the_start(self, failed: list[str]) -> str:
        # A file that did not load was reported in place of its tests.
        at_start = {
            t: self._before.get(t) or self._before.get(t.partition("::")[0]) for t in failed
        }
        red = [test for test, was in at_start.items() if was not in ("passed", None)]
        # The hint helps only if these may be no part of the task, and nothing else is broken.
        is_task = "passed" in at_start.values() or any(map(self._is_hidden, failed))
        if self.task or is_task or not red:
            return ""
        return (
            f"\n{FAILED_FROM_START}{self._name_tests(red)}. "
            "Name the task's tests in fail_to_pass= to excuse the others."
        )

    def _missing_passes(self, result: CommandResult) -> set[str]:
        """Return the tests that should have passed in this run, but were skipped or absent."""
        before, after = self._before, result.outcomes or {}
        excused = {test for test, outcome in before.items() if outcome in ("skipped", "marked")}
        # A skip marker in a file that could not be collected before is also the repo's own.
        excused |= {test for test in result.ids("marked") if test not in before}
        # A hidden test must run, unless the visible one that it replaces was skipped too.
        skipped_visibly = set(self.visible.ids("skipped", "marked"))
        excused = {
            test
            for test in excused
            if self.task or test in skipped_visibly or not self._is_hidden(test)
        }
        excused |= set(filter(self.excuses, {*before, *after}))
        excused -= self.task.wanted if self.task else set()
        missing_passes = {test for test in after if after[test] != "passed" and test not in excused}
        # Compare counts, since the ids of a parametrised test may come from the changed code.
        passed = Counter(_test_function(t) for t in result.ids("passed") if not self.excuses(t))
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
        return missing_passes | (self.task.not_among(result.ids("passed")) if self.task else set())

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


def _first_error(output: str, test: str) -> str:
    """Return the first line of a test's error in pytest's output, or else of any error."""
    title = re.escape(section_title(test))
    section = re.search(rf"^_+ (ERROR .*)?{title} _+$", output, re.MULTILINE)
    # Long output loses its middle, and another test's error would mislead.
    if not section and re.search(r"^_+ .+ _+$", output, re.MULTILINE):
        return ""
    line = re.search(r"^E +(.{1,200})", output[section.end() if section else 0 :], re.MULTILINE)
    return re.sub(r" at 0x[0-9a-f]+", "", line[1]) if line else ""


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
        placed = place_hidden_tests(
            project.hidden, project.files, modules, for_pytest=not project.test_command
        )
        hidden = {path: file for path, file in placed.items() if file}
        removed = tuple(placed.keys() - hidden.keys())
        paths = tuple(path for path in paths if path not in removed)
        suite = GradingSuite(project, paths, hidden, SETUP_TIMEOUT, removed)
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
            if named and not (available or module in module_names(project.files)):
                remedy = (
                    f"They need {package}, which no agent could install. Add it to requirements=."
                )
                raise _cannot_run(project, result, remedy)


def _check_full_run(suite: GradingSuite, visible: CommandResult, full: CommandResult) -> None:
    project = suite.project
    if project.test_command and suite.hidden:
        # An empty report is accepted: the hidden tests may not compile until the task is done.
        nothing_new = full.outcomes and full.outcomes.keys() <= (visible.outcomes or {}).keys()
        if nothing_new and not any(map(suite.replaces, suite.hidden)):
            raise ValueError(
                f"test_command does not run the hidden tests, such as {max(suite.hidden)}. "
                "Lay them out as the repo's own are, or have the command look there."
            )
        return
    if not full.finished:
        raise _cannot_run(project, full)
    run = {test.partition("::")[0] for test in full.outcomes or ()}
    for path in suite.hidden_modules:
        # A patch may hold a file that is only named like a test.
        if path not in run and f"/{path}" not in project.hidden:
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
