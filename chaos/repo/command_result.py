"""The result of a finished command, with the test results from pytest, JUnit or unittest."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
from xml.etree import ElementTree

from chaos.core.trajectory import TestRun

_INTERNAL_ERROR = 3
_UNITTEST_SUMMARY = re.compile(r"^Ran \d+ tests? in ", re.MULTILINE)
_UNITTEST_FAILURE = re.compile(r"^(?:FAIL|ERROR): (\w+) \(([\w.]+)\)", re.MULTILINE)


class FileRead(NamedTuple):
    path: str
    reader: str
    """The repo's file whose code opened it, "" if a plugin did, or "<written>" for an output."""
    through_package: bool


@dataclass(frozen=True)
class CommandResult:
    exit_code: int
    output: str
    outcomes: dict[str, str] | None = None
    """Each test's outcome: passed, failed, skipped, or marked (skipped by the test's own mark)."""
    finished: bool = True
    by_pytest: bool = False
    """Whether the results are from our reporters, which give unittest's tests pytest's ids too."""
    modules: list[str] = field(default_factory=list)
    forced: list[str] = field(default_factory=list)
    """The tests that a fault forced to fail in this run."""
    patches: list[str] = field(default_factory=list)
    """In an audited run, the repo's files whose code was patched into the test framework."""
    replaced: list[str] = field(default_factory=list)
    """The test framework's functions that were replaced, for example by a mock."""
    rewritten: list[str] = field(default_factory=list)
    """In grading, the test files that changed during the run."""
    lines: dict[str, list[int]] = field(default_factory=dict)
    """In a traced run, the executed lines of each file."""
    reads: frozenset[FileRead] = frozenset()
    """In an audited run, the repo's data files that were read."""

    def ids(self, *wanted: str) -> list[str]:
        return [test for test, outcome in (self.outcomes or {}).items() if outcome in wanted]

    @property
    def tests(self) -> TestRun | None:
        if self.outcomes is None:
            return None
        return TestRun(tuple(self.ids("passed")), tuple(self.ids("failed")), self.finished)


def section_title(test: str) -> str:
    """Return the title under which pytest prints a test's failure."""
    return test.partition("::")[2].replace("::", ".") or test


def read_run(reply: Mapping[str, Any]) -> CommandResult:
    """Parse the runner's reply. pytest's results are used, unless JUnit reports more tests."""
    runs = [run for run in reply["test_runs"] if run]
    outcomes = {test: outcome for run in runs for test, outcome in run["results"].items()}
    result = CommandResult(
        reply["exit_code"],
        reply["output"],
        outcomes if reply["test_runs"] else None,
        finished=all(run and run["exit_code"] != _INTERNAL_ERROR for run in reply["test_runs"]),
        by_pytest=bool(runs),
        modules=[module for run in runs for module in run["modules"]],
        forced=[test for run in runs for test in run["matched"]],
        patches=[path for run in runs for path in run["patches"]],
        replaced=[name for run in runs for name in run["replaced"]],
        lines={path: lines for run in runs for path, lines in run["lines"].items()},
        reads=frozenset(FileRead(*read) for run in runs for read in run["opened"]),
    )
    try:
        reported = _read_junit(reply.get("reports", ()))
    except (ElementTree.ParseError, ValueError, LookupError, RecursionError) as error:
        note = f"\nThe JUnit report cannot be read: {error}.\n"
        return replace(result, output=result.output + note, outcomes=outcomes, finished=False)
    # Beside a run of unittest, a report is most likely that of another language's tests.
    by_unittest = all(run["runner"] == "unittest" for run in runs)
    if len(reported) <= (0 if by_unittest else len(outcomes)):
        return result
    # The code under test can write a report, so JUnit may add tests but not override pytest.
    merged = {test: outcomes.get(test, outcome) for test, outcome in reported.items()}
    return replace(result, outcomes=merged, by_pytest=False)


def _read_junit(reports: Sequence[str]) -> dict[str, str]:
    """Return each test's outcome. Duplicate names are numbered, so that none hides another."""
    outcomes: dict[str, str] = {}
    seen: Counter[str] = Counter()
    for report in reports:
        root = ElementTree.fromstring(report.encode("latin-1").lstrip())
        for name, case in _cases(root, ""):
            name = re.sub(r"/\S{0,500}?/project/", "", name)
            parts = {part.tag.rpartition("}")[2] for part in case}
            skipped = "skipped" in parts or case.get("status") in ("notrun", "disabled", "skipped")
            outcome = (
                "skipped" if skipped else "failed" if parts & {"failure", "error"} else "passed"
            )
            numbered = name
            while numbered in outcomes:
                seen[name] += 1
                numbered = f"{name}[{seen[name] + 1}]"
            outcomes[numbered] = outcome
    return outcomes


def _cases(element: ElementTree.Element, suite: str) -> Iterator[tuple[str, ElementTree.Element]]:
    tag, name = element.tag.rpartition("}")[2], element.get("name", "")
    if tag == "testcase":
        group = element.get("classname", "")
        # Node's runner calls every class "test".
        yield "::".join(filter(None, [suite if group in ("", "test") else group, name])), element
        return
    for child in element:
        yield from _cases(child, name if tag == "testsuite" else suite)


def with_unittest_results(result: CommandResult, known: Collection[str]) -> CommandResult:
    """Add the failures that unittest printed, under a Python that does not load our reporter.

    A failure gets its pytest id if that is among the `known` tests.
    """
    if result.outcomes is not None or not _UNITTEST_SUMMARY.search(result.output):
        return result
    failed = []
    for name, dotted_name in _UNITTEST_FAILURE.findall(result.output):
        case = dotted_name.removesuffix(f".{name}").rpartition(".")[2]
        failed.append(
            next((test for test in known if test.endswith(f"::{case}::{name}")), dotted_name)
        )
    return replace(result, outcomes=dict.fromkeys(failed, "failed"))
