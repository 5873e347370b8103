"""Reads poetry.lock, by following its dependencies from what the project asks for."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from chaos.repo.locks.lock import Lock, Selection, direct_reference, local_path
from chaos.repo.project_metadata import name_in, poetry_git_url, poetry_lines

_Package = dict[str, Any]


class PoetryLock(Lock):
    update = "Run `poetry lock`"

    def _read(self, toml: dict[str, Any]) -> None:
        self._packages: dict[str, list[_Package]] = {}
        for package in toml.get("package", ()):
            name, source = canonicalize_name(package["name"]), package.get("source", {})
            self._packages.setdefault(name, []).append(package)
            if source.get("type") == "directory":
                self.folders[name] = source["url"]
            elif source.get("type") == "legacy":
                self.registries.add(source["url"])
            for file in package.get("files", ()):
                self._add_hash(file["file"], file["hash"])

    def select(self, wanted: Selection) -> Iterator[str]:
        chosen: dict[str, _Package] = {}
        followed: set[tuple[str, str]] = set()
        queue = deque((each, "") for each in wanted.packages)
        while queue:
            needed, parent = queue.popleft()
            name = canonicalize_name(needed.name)
            if name not in self._packages:
                if parent and name not in ("pip", "setuptools", "wheel"):  # Old locks omit these.
                    raise ValueError(f"it lacks {name}, which {parent} needs")
                continue
            if name not in chosen:
                chosen[name] = max(self._packages[name], key=lambda p: _rank(p, needed, wanted))
                yield _line(chosen[name])
            for extra in ("", *map(canonicalize_name, needed.extras)):
                if (name, extra) not in followed:
                    followed.add((name, extra))
                    queue += ((each, name) for each in _needs(chosen[name], extra, wanted))


def _rank(package: _Package, needed: Requirement, wanted: Selection) -> tuple[bool, bool, Version]:
    """Order the versions of a package that is locked once for each kind of Python."""
    given = package.get("markers", {})
    markers = [given] if isinstance(given, str) else list(given.values())
    applies = not markers or any(_holds(Marker(each), wanted.extras, wanted) for each in markers)
    version = Version(package["version"])
    return applies, needed.specifier.contains(version, prereleases=True), version


def _holds(marker: Marker | None, extras: Iterable[str], wanted: Selection) -> bool:
    return not marker or any(
        marker.evaluate({**wanted.markers, "extra": extra}) for extra in ("", *extras)
    )


def _needs(package: _Package, extra: str, wanted: Selection) -> Iterator[Requirement]:
    extras = {canonicalize_name(name): each for name, each in package.get("extras", {}).items()}
    optional = set(map(name_in, extras.get(canonicalize_name(extra), ())))
    for name, given in package.get("dependencies", {}).items():
        for each in given if isinstance(given, list) else [given]:
            table = each if isinstance(each, dict) else {"version": each}
            # The lock's own entry for the package says where it comes from.
            by_name = {key: table[key] for key in table.keys() - {"path", "git", "url"}}
            for line in poetry_lines({name: by_name}, optional=canonicalize_name(name) in optional):
                needed = Requirement(line)
                if _holds(needed.marker, [extra], wanted):
                    yield needed


def _line(package: _Package) -> str:
    name, source = package["name"], package.get("source", {})
    match source.get("type"):
        case "directory" | "file":
            return local_path(source["url"])
        case "git":
            url = poetry_git_url(source["url"], source["resolved_reference"])
            return direct_reference(name, url, source.get("subdirectory"))
        case "url":
            return direct_reference(name, source["url"], source.get("subdirectory"))
    return f"{name}=={package['version']}"
