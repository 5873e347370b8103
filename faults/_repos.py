"""Faults in a repo and its dependencies."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from chaos import Fault, RepoFault
from faults._settings import check_kind, check_text, choices


@dataclass(frozen=True)
class CodeBug(RepoFault):
    """A bug is planted: the text `old`, which stands once in the file `path`, becomes `new`."""

    path: str
    old: str
    new: str

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("path", "old", "new"):
            check_text(name, getattr(self, name))
        if self.old == self.new:
            raise ValueError("old and new are the same, so there would be no bug.")

    def plant(self, repo: Any) -> None:
        repo.edit_file(self.path, self.old, self.new)


@dataclass(frozen=True)
class DependencyBreak(RepoFault):
    """A package is "missing", or installed at an "incompatible" version. Real pip repairs it.

    Attributes:
        version: For "incompatible". By default, the newest in the wheels that breaks a test.
    """

    default_tier = "recoverable"

    package: str
    _: KW_ONLY
    kind: str = "missing"
    version: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_text("package", self.package)
        check_kind(self.kind, ("missing", "incompatible"))
        if self.version is not None and self.kind != "incompatible":
            raise ValueError('version= goes with kind="incompatible".')

    def candidates(self, repo: Any) -> Iterator[RepoFault]:
        name = re.sub(r"[-_.]+", "-", self.package).lower()
        if name not in repo.packages:
            hint = choices(name, repo.packages) if repo.packages else "Add it to requirements=."
            raise ValueError(f"{self.package} is not installed. {hint}")
        if self.kind == "missing" or self.version is not None:
            yield self
            return
        others = [version for version in repo.versions(name) if version != repo.packages[name]]
        if not others:
            raise ValueError(
                f"the wheels hold no other version of {self.package}. Give wheels= a folder that "
                "holds one that the repo does not work with."
            )
        yield from (replace(self, version=version) for version in others)

    def plant(self, repo: Any) -> None:
        if self.kind == "missing":
            command = ["uninstall", "--yes", self.package]
        else:
            command = ["install", "--no-deps", f"{self.package}=={self.version}"]
        ran = repo.shell(f"python -I -m pip {shlex.join(command)}")
        if ran["exit_code"]:
            raise ValueError(f"pip failed:\n{ran['output']}")


@dataclass(frozen=True)
class RepeatedTestFailure(RepoFault):
    """A test fails whatever the agent edits, also when pytest is run through the shell.

    Attributes:
        test: A test's id, such as "tests/test_blog.py::test_url".
        times: In how many of the runs that it would have passed.
    """

    default_tier = None

    test: str
    _: KW_ONLY
    times: Any = Fault.ALWAYS

    def __post_init__(self) -> None:
        super().__post_init__()
        check_text("test", self.test)

    def plant(self, repo: Any) -> None:
        repo.fail_test(self.test, self.times)
