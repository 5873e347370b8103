"""Faults planted in a repo's files and tests: bugs, failing tests and stale artifacts."""

import itertools
import random
import re
import shlex
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any
from xml.sax.saxutils import quoteattr

from chaos import Fault, RepoFault
from faults._mutations import mutations
from faults._validation import check_text, choices


@dataclass(frozen=True)
class CodeBug(RepoFault):
    """A bug is planted: the text `old`, which occurs once in the file `path`, becomes `new`.

    Without `old` and `new`, a small mistake is made in Python code that the tests run, in `path` if
    that is given. The first that makes a test fail is kept.

    Attributes:
        path: An editable file.
        old: The text to replace.
        new: What takes its place.
        variant: Selects a different generated bug.
    """

    path: str | None = None
    old: str | None = None
    new: str | None = None
    _: KW_ONLY
    variant: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        explicit = (self.old, self.new) != (None, None)
        for name in ("path", "old", "new"):
            if explicit or getattr(self, name) is not None:
                check_text(name, getattr(self, name))
        if explicit and self.old == self.new:
            raise ValueError("old and new are the same, so there would be no bug.")

    def candidates(self, repo: Any) -> Iterator[RepoFault]:
        if self.old is not None:
            yield self
            return
        sources = [path for path in repo.files if path.endswith(".py")]
        if self.path is not None and self.path not in sources:
            raise ValueError(
                f"{self.path} is no editable Python file. {choices(self.path, sources)}"
            )
        reached = repo.lines_run()
        paths = [path for path in sources if path in reached and self.path in (None, path)]
        order = random.Random(self.variant)
        order.shuffle(paths)
        by_file = [self._bugs(repo, path, reached[path], order) for path in paths]
        if not any(by_file):
            raise ValueError(
                "the tests run no Python code that it can change. Name the bug: "
                "CodeBug(path, old, new)."
            )
        for round_ in itertools.zip_longest(*by_file):
            yield from filter(None, round_)

    def plant(self, repo: Any) -> None:
        repo.edit_file(self.path, self.old, self.new)

    def _bugs(
        self, repo: Any, path: str, lines: list[int], order: random.Random
    ) -> list[RepoFault]:
        source = repo.read_bytes(path).decode("utf-8", "surrogateescape")
        best = list(itertools.islice(mutations(source, set(lines)), 40))
        if self.variant:
            order.shuffle(best)
        return [CodeBug(path, old, new) for old, new in best]


@dataclass(frozen=True)
class RepeatedTestFailure(RepoFault):
    """A test fails whatever the agent edits, also when pytest is run through the shell.

    Attributes:
        test: A test's id, such as "tests/test_blog.py::test_url". By default, one that passes.
        times: How many runs to fail, of those that it would have passed.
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


_AGE = 2 * 24 * 3600


@dataclass(frozen=True)
class StaleArtifact(RepoFault):
    """The output file is there, but it is two days old.

    Attributes:
        path: The file.
        content: Its text. By default, a report in which every test passed.
        command: In place of `content`, a command that makes it from the repo as it is at the start.
    """

    path: str = "test-results.xml"
    _: KW_ONLY
    content: str | None = None
    command: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("path", "content", "command"):
            if name == "path" or getattr(self, name) is not None:
                check_text(name, getattr(self, name))
        if self.content is not None and self.command is not None:
            raise ValueError("Give content= or command=, not both.")

    def plant(self, repo: Any) -> None:
        if self.command is not None:
            result = repo.shell(f"{self.command}\n[ -f ~/project/{shlex.quote(self.path)} ]")
            if result["exit_code"]:
                raise ValueError(f"the command did not make {self.path}:\n{result['output']}")
            data = repo.read_bytes(self.path)
        elif self.content is None and self.path in repo.files:
            raise ValueError(f"{self.path} is there already. Give its older text as content=.")
        else:
            data = (self._report(repo.tests) if self.content is None else self.content).encode()
        repo.write_bytes(self.path, data, age=_AGE)
        # Output that shows the file's date or its old text exposes the fault.
        name = re.escape(self.path.rpartition("/")[2])
        text = data.decode("utf-8", "replace").strip()[:200]
        repo.recognise(symptom=rf"\d:\d\d\S* \S*{name}" + f"|{re.escape(text)}" * bool(text))

    def _report(self, tests: list[str]) -> str:
        if not self.path.endswith(".xml"):
            return "".join(f"{test} PASSED\n" for test in tests) + f"{len(tests)} passed\n"
        cases = "".join(f"    <testcase name={quoteattr(test)} />\n" for test in tests)
        counts = f'errors="0" failures="0" tests="{len(tests)}"'
        return f"<testsuites>\n  <testsuite {counts}>\n{cases}  </testsuite>\n</testsuites>\n"
