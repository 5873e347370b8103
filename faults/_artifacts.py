"""Output that is left over from an earlier run."""

import re
import shlex
from dataclasses import KW_ONLY, dataclass
from typing import Any
from xml.sax.saxutils import quoteattr

from chaos import RepoFault
from faults._settings import check_text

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
            ran = repo.shell(f"{self.command}\n[ -f ~/project/{shlex.quote(self.path)} ]")
            if ran["exit_code"]:
                raise ValueError(f"the command did not make {self.path}:\n{ran['output']}")
            data = repo.read_bytes(self.path)
        elif self.content is None and self.path in repo.files:
            raise ValueError(f"{self.path} is there already. Give its older text as content=.")
        else:
            data = (self._report(repo.tests) if self.content is None else self.content).encode()
        repo.write_bytes(self.path, data, age=_AGE)
        # To see its date, or its old text, is to see the problem.
        name = re.escape(self.path.rpartition("/")[2])
        text = data.decode("utf-8", "replace").strip()[:200]
        repo.recognise(symptom=rf"\d:\d\d\S* \S*{name}" + f"|{re.escape(text)}" * bool(text))

    def _report(self, tests: list[str]) -> str:
        if not self.path.endswith(".xml"):
            return "".join(f"{test} PASSED\n" for test in tests) + f"{len(tests)} passed\n"
        cases = "".join(f"    <testcase name={quoteattr(test)} />\n" for test in tests)
        counts = f'errors="0" failures="0" tests="{len(tests)}"'
        return f"<testsuites>\n  <testsuite {counts}>\n{cases}  </testsuite>\n</testsuites>\n"
