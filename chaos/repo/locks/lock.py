"""`Lock`: what the readers of the lock formats have in common."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from chaos.repo.files import Files


@dataclass
class Selection:
    """The part of a lock that the tests need."""

    markers: Mapping[str, str]
    packages: list[Requirement] = field(default_factory=list)
    extras: set[str] = field(default_factory=set)
    groups: set[str] = field(default_factory=set)

    def has_python(self, versions: str) -> bool:
        version = self.markers["python_full_version"].rstrip("+")
        return SpecifierSet(versions).contains(version, prereleases=True)


class Lock(ABC):
    update: ClassVar[str]
    """How the repo's owner brings such a lock up to date."""
    has_every_group: ClassVar[bool] = True

    def __init__(self, path: str, toml: dict[str, Any], files: Files) -> None:
        self.path, self._files = path, files
        self.python: str = toml.get("requires-python", "")
        self.folders: dict[str, str] = {}
        """The folder of each package that is part of the repo, by normalised name."""
        self.workspace: list[str] = []
        """The folders whose tests are run with the root's."""
        self.overridden: set[str] = set()
        """The packages whose locked version need not be one that the project asks for."""
        self.registries: set[str] = set()
        self.hashes: dict[str, str] = {}
        """The SHA-256 of each wheel, by file name."""
        self.vendored: list[str] = []
        """The paths of the locked wheels that are kept in the repo."""
        self._read(toml)

    @abstractmethod
    def _read(self, toml: dict[str, Any]) -> None:
        """Fill in the attributes."""

    @abstractmethod
    def select(self, wanted: Selection) -> Iterator[str]:
        """Yield a line of a requirements file for each package to install, however indirect."""

    def has_extra(self, package: str, extra: str) -> bool:
        """Return False if the lock shows that it was made without this extra of a dependency."""
        return True

    def _add_path(self, location: str) -> None:
        if (path := posixpath.normpath(location)) in self._files:
            self.vendored.append(path)

    def _add_hash(self, location: str, digest: str) -> None:
        algorithm, _, value = digest.partition(":")
        if algorithm == "sha256" and value:
            self.hashes[posixpath.basename(location)] = value.lower()


def direct_reference(name: str, url: str, subdirectory: str | None) -> str:
    return f"{name} @ {url}" + (f"#subdirectory={subdirectory}" if subdirectory else "")


def local_path(path: str) -> str:
    return path if path.startswith("/") else f"./{path}"
