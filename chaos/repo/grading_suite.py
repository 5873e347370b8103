"""Runs a repo's full test suite, including its hidden tests, for grading."""

import secrets
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace

from chaos.repo.command_result import CommandResult
from chaos.repo.file_roles import is_test_module
from chaos.repo.files import Delta, File, Files, digest, under
from chaos.repo.project import Project
from chaos.repo.recent_cache import RecentCache
from chaos.repo.sandbox_home import PROJECT
from chaos.repo.wheel_index import WheelIndex
from chaos.repo.workspace import Workspace
from chaos.sandbox.warm_pool import SandboxPool


@dataclass(frozen=True)
class Submission:
    """The parts of a trial's final state that are graded."""

    edits: Delta
    packages: Mapping[str, str]
    index: WheelIndex
    failing: Mapping[str, int | None] = field(default_factory=dict)


@dataclass(frozen=True)
class GradingSuite:
    project: Project
    paths: tuple[str, ...]
    """The test files to run. Listing them excludes any that an agent adds."""
    hidden: Files
    timeout: float
    removed: tuple[str, ...] = ()
    """The files that a patch of the tests deletes."""
    _results: RecentCache[CommandResult] = field(default_factory=lambda: RecentCache(64))

    @property
    def hidden_modules(self) -> list[str]:
        return [path for path in self.hidden if is_test_module(path)]

    def replaces(self, path: str) -> bool:
        """Return whether grading has a new version of one of the repo's files, or none at all."""
        old, new = self.project.files.get(path), self.hidden.get(path)
        extended = old and new and path.endswith("conftest.py") and new.data.startswith(old.data)
        return path in self.removed or bool(old and new and old.data != new.data and not extended)

    def run(self, workspace: Workspace) -> CommandResult:
        """Run the suite. The result is `finished` only if the run was able to report a failure."""
        workspace.apply_limits(self.timeout)
        hidden: Delta = {**dict.fromkeys(self.removed), **self.hidden}
        if workspace.test_command:
            workspace.merge(under(PROJECT, hidden))
            result = workspace.run_tests(audit=True)
            consistent = bool(result.outcomes) and bool(
                result.ids("failed") or not result.exit_code
            )
            return replace(result, finished=result.finished and consistent)
        # Add a canary test that must fail, to catch code that makes every test pass.
        name = f"test_{secrets.token_hex(6)}"
        canary = f"{name}.py"
        must_fail = File(f"def {name}():\n    assert 0\n".encode())
        workspace.merge(under(PROJECT, {**hidden, canary: must_fail}))
        added = [*self.hidden_modules, canary]
        paths = [f"./{path}" for path in dict.fromkeys((*self.paths, *added))]
        result = workspace.run_tests([*paths, *(f"--ci-select={p}" for p in added)], audit=True)
        outcomes = dict(result.outcomes or {})
        failed = outcomes.pop(f"{canary}::{name}", None) == "failed"
        return replace(
            result, outcomes=outcomes, finished=result.finished and failed and result.exit_code == 1
        )

    def cache_unchanged_result(self, result: CommandResult) -> None:
        """Reuse this result to grade an agent that changed nothing."""
        self._results.get((digest({}), self.project.clean), lambda: result)

    def run_submission(self, submission: Submission, pool: SandboxPool) -> CommandResult:
        """Run the suite on a submission in a new sandbox, or return its cached result."""
        base = self.project.with_packages(submission.packages, submission.index)
        failing = {test: left for test, left in submission.failing.items() if left != 0}
        key = (digest(submission.edits), base, *failing.items())

        def run() -> CommandResult:
            start = replace(base.changed(under(PROJECT, submission.edits)), failing=failing)
            with closing(self.project.open(start, pool)) as workspace:
                result = self.project.rebuild(workspace, submission.edits) or self.run(workspace)
                workspace.scan_files()
                tests = {*filter(is_test_module, self.paths), *self.hidden_modules}
                given = {**start.files, **self.hidden}
                rewritten = [p for p in tests if workspace.files.get(p) != given.get(p)]
            patches = [path for path in result.patches if path in submission.edits]
            return replace(result, patches=patches, rewritten=sorted(rewritten))

        if key in self._results:
            pool.expect_one_fewer()
        return self._results.get(key, run)
