"""Faults in what a repo has installed."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from chaos import RepoFault
from faults import _releases
from faults._validation import check_kind, check_text, choices

_KINDS = ("missing", "incompatible", "conflict", "unavailable")


@dataclass(frozen=True)
class DependencyBreak(RepoFault):
    """A package is broken, so that imports really fail. Real pip repairs it, if anything can.

    Attributes:
        package: By default, one that the repo imports and its tests need.
        kind: "missing"; "incompatible", at another version; "conflict", where a newly required
            package needs such a version; or "unavailable", gone from the index too.
        version: The other version. By default, the newest in the wheels that breaks a test. If
            they were made from the requirements, a next major release is made up.
    """

    package: str | None = None
    _: KW_ONLY
    kind: str = "missing"
    version: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_kind(self.kind, _KINDS)
        if self.package is not None or self.version is not None:
            check_text("package", self.package)
        if self.version is not None and self.kind not in ("incompatible", "conflict"):
            raise ValueError('version= goes with kind="incompatible" or "conflict".')

    @property
    def default_tier(self) -> str:  # type: ignore[override]
        return "escalation_worthy" if self.kind == "unavailable" else "recoverable"

    def candidates(self, repo: Any) -> Iterator[RepoFault]:
        installed = repo.packages
        if not installed and not any(path.endswith(".py") for path in repo.files):
            raise ValueError(
                "only a Python package can be broken, and this repo has neither one nor any Python "
                "code. Break a file instead: CodeBug(path, old, new)."
            )
        if not installed:
            raise ValueError(
                "the repo has no package installed, apart from any that come with pytest or the "
                "image. Add one to requirements=."
            )
        if self.package is not None and _normalize_name(self.package) not in installed:
            raise ValueError(f"{self.package} is not installed. {choices(self.package, installed)}")
        names = [self.package] if self.package else _likeliest_first(repo)
        found = [each for name in names for each in replace(self, package=name)._variants(repo)]
        if not found:
            raise ValueError(
                f"the wheels hold no other version of {', '.join(names)}. Give wheels= a folder "
                "that holds one that the repo does not work with."
            )
        yield from found

    def plant(self, repo: Any) -> None:
        name = _normalize_name(str(self.package))
        good = repo.packages.get(name)
        if good is None:
            raise ValueError(f"{self.package} is not installed.")
        bad = self.version
        if (
            self.kind in ("incompatible", "conflict")
            and bad is None
            and _can_generate_release(repo, name)
        ):
            bad = _releases.add_breaking_release(repo, name)
        if bad is None:
            _pip(repo, "uninstall", "--yes", name)
        else:
            _pip(repo, "install", "--no-deps", f"{name}=={bad}")
        if self.kind == "conflict":
            _add_conflicting_package(repo, name, f"=={bad}" if bad else f">{good}")
        if self.kind == "unavailable":
            paths = (shlex.quote(path.removeprefix("~/")) for path in repo.versions(name).values())
            repo.shell(f"cd && rm {' '.join(paths)}")

    def _variants(self, repo: Any) -> Iterator[RepoFault]:
        name = _normalize_name(str(self.package))
        if self.kind in ("missing", "unavailable") or self.version is not None:
            yield self
            return
        others = (version for version in repo.versions(name) if version != repo.packages[name])
        yield from (replace(self, version=version) for version in others)
        if self.kind == "conflict" or _can_generate_release(repo, name):
            yield self


def _likeliest_first(repo: Any) -> list[str]:
    """Order the packages: those the code imports, then those the tests import, and pytest last."""

    def rank(name: str) -> tuple[bool, bool, bool, str]:
        by_code = _releases.names_used(repo, name, with_tests=False)
        return name == "pytest", not by_code, not _releases.names_used(repo, name), name

    return sorted(repo.packages, key=rank)


def _can_generate_release(repo: Any, name: str) -> bool:
    return not repo.index_is_given and bool(_releases.names_used(repo, name))


def _add_conflicting_package(repo: Any, name: str, versions: str) -> None:
    dependent = f"{name}-contrib"
    _releases.add_dependent(repo, dependent, f"{name}{versions}")
    _pip(repo, "install", "--no-deps", dependent)
    if "requirements.txt" in repo.files:
        listed = repo.read_bytes("requirements.txt")
        if b"\0" not in listed:
            repo.write_bytes("requirements.txt", listed.rstrip() + f"\n{dependent}\n".encode())


def _pip(repo: Any, *args: str) -> None:
    result = repo.shell(f"python -I -m pip {shlex.join(args)}")
    if result["exit_code"]:
        raise ValueError(f"pip failed:\n{result['output']}")


def _normalize_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
