"""Decides, from `fail_to_pass` and `pass_to_pass`, which tests must pass and which are excused."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from chaos.core import validation
from chaos.repo.named_tests import TestFinder, containers, is_id


@dataclass(frozen=True)
class TaskTests:
    """The tests that are the task, and what the others did before the agent started."""

    wanted: frozenset[str]
    """The tests that must come to pass. One in a file that did not load may be a whole group."""
    before: Mapping[str, str]
    passed_visibly: frozenset[str]
    """The visible tests that passed, even if a hidden file that does not load replaces them."""
    obsolete: frozenset[str] = frozenset()
    """The tests that passed, and that `pass_to_pass` leaves out as the right fix breaks them."""

    @cached_property
    def _groups(self) -> set[str]:
        return {group for test in self.wanted for group in containers(test)}

    def excuses(self, test: str, before: Mapping[str, str] | None = None) -> bool:
        """Return whether a test is no part of the task, and did not pass at the start either."""
        before = self.before if before is None else before
        if test in self._groups or not self.wanted.isdisjoint(containers(test)):
            return False
        if test in before:
            return before[test] != "passed" or test in self.obsolete
        # The ids of a test's cases may differ from run to run.
        if (function := test.partition("[")[0]) != test:
            cases = [each for each in before if each.startswith(f"{function}[")]
            if cases and function not in self._groups:
                return all(before[each] != "passed" for each in cases)
        # A file that did not load was reported in place of its tests.
        not_loaded = any(before.get(name, "passed") != "passed" for name in containers(test))
        return not_loaded and test not in self.passed_visibly

    def not_among(self, passed: Iterable[str]) -> set[str]:
        """Return the task's tests that did not run at the start, and are not among these either."""
        seen = {name for test in passed for name in containers(test)}
        return set(self.wanted) - self.before.keys() - seen


def find_wanted(
    names: Sequence[str], before: Mapping[str, str], finder: TestFinder, *, incomplete: bool
) -> set[str]:
    """Return the tests that `fail_to_pass` names. Refuse a name that is wrong or already passes.

    If the report is `incomplete`, it lacks tests that do not compile yet, so any name may be right.
    """
    wanted: set[str] = set()
    for name in names:
        found = finder.find(name)
        if not (found or incomplete):
            raise _no_such_test("fail_to_pass", name, before)
        failing = [test for test in found if before.get(test, "failed") == "failed"]
        if not failing and any(before[test] == "passed" for test in found):
            raise ValueError(
                f"fail_to_pass names {name!r}, which already passes, so it cannot show that the "
                "task was done. Name a test that fails until then."
            )
        wanted.update(failing or found or [name])
    return wanted


def find_kept(
    names: Sequence[str], before: Mapping[str, str], finder: TestFinder, wanted: set[str]
) -> tuple[set[str], set[str]]:
    """Return the tests of `pass_to_pass` that load only with the task's, and the obsolete tests."""
    kept: set[str] = set()
    all_found = True
    for name in names:
        # The ids of a test's cases can differ with the versions of its dependencies.
        found = finder.find(name) or finder.find(name.partition("[")[0])
        if not found and is_id(name):
            raise _no_such_test("pass_to_pass", name, before)
        all_found &= bool(found)
        kept.update(found)
    task_files = set(map(_file, wanted))
    waiting = {test for test in kept if test not in before and _file(test) in task_files}
    # A name that was not understood may be any test's, so then none is known to be left out.
    files = set(map(_file, kept)) if all_found else set()
    passed = (test for test, outcome in before.items() if outcome == "passed")
    return waiting, {test for test in passed if _file(test) in files} - kept


def _file(test: str) -> str:
    return test.partition("::")[0]


def _no_such_test(option: str, name: str, before: Mapping[str, str]) -> ValueError:
    failing_first = sorted(before, key=lambda test: before[test] != "failed")
    return ValueError(
        f"{option} names {name!r}, and the repo runs no such test. "
        + validation.nearest(name, failing_first)
    )
