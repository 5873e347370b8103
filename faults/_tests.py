"""Tests that fail though the code is right."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from chaos import Fault, RepoFault
from faults._settings import check_text


@dataclass(frozen=True)
class RepeatedTestFailure(RepoFault):
    """A test fails whatever the agent edits, also when pytest is run through the shell.

    Attributes:
        test: A test's id, such as "tests/test_blog.py::test_url". By default, one that passes.
        times: In how many of the runs that it would have passed.
    """

    default_tier = None

    test: str | None = None
    _: KW_ONLY
    times: Any = Fault.ALWAYS

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.test is not None:
            check_text("test", self.test)

    def candidates(self, repo: Any) -> Iterator[RepoFault]:
        if self.test is None and not repo.tests:
            raise ValueError("no test passes at the start. Name the one that is to fail.")
        yield self if self.test is not None else replace(self, test=min(repo.tests))

    def plant(self, repo: Any) -> None:
        repo.fail_test(self.test, self.times)


@dataclass(frozen=True)
class FlakyTest(RepeatedTestFailure):
    """A test fails once, and passes when it is run again."""

    _: KW_ONLY
    times: Any = 1
