"""Reads pylock.toml, the standard lock format of PEP 751."""

from collections.abc import Iterator
from typing import Any

from packaging.markers import Marker
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename

from chaos.repo.locks.lock import Lock, Selection, direct_reference, local_path


class Pylock(Lock):
    update = "Write it again with the tool that made it"
    has_every_group = False

    def _read(self, toml: dict[str, Any]) -> None:
        if toml["lock-version"].partition(".")[0] != "1":
            raise ValueError(f"its lock-version is {toml['lock-version']}, and only 1 is known")
        self._packages: list[dict[str, Any]] = toml["packages"]
        self._default_groups: list[str] = toml.get("default-groups", [])
        for package in self._packages:
            if "directory" in package:
                self.folders[canonicalize_name(package["name"])] = _folder(package["directory"])
            if "index" in package:
                self.registries.add(package["index"])
            for wheel in package.get("wheels", ()):
                self._add_hash(_file_name(wheel), f"sha256:{wheel['hashes'].get('sha256', '')}")
                self._add_path(wheel.get("path", ""))

    def select(self, wanted: Selection) -> Iterator[str]:
        environment: dict[str, Any] = {
            **wanted.markers,
            "extras": frozenset(wanted.extras),
            "dependency_groups": frozenset({*self._default_groups, *wanted.groups}),
        }
        for package in self._packages:
            marker = package.get("marker")
            if not marker or Marker(marker).evaluate(environment, context="lock_file"):
                yield _line(package)


def _folder(directory: dict[str, Any]) -> str:
    return f"{directory['path'] or '.'}/{directory.get('subdirectory', '')}"


def _file_name(file: dict[str, Any]) -> str:
    return str(file.get("name") or file.get("url") or file["path"]).rpartition("/")[2]


def _line(package: dict[str, Any]) -> str:
    name = package["name"]
    if "directory" in package:
        return local_path(_folder(package["directory"]))
    if vcs := package.get("vcs"):
        url = f"{vcs['type']}+{vcs['url']}@{vcs['commit-id']}"
        return direct_reference(name, url, vcs.get("subdirectory"))
    if archive := package.get("archive"):
        if "path" in archive:
            return local_path(archive["path"])
        return direct_reference(name, archive["url"], archive.get("subdirectory"))
    if "version" in package:
        return f"{name}=={package['version']}"
    if wheels := package.get("wheels"):
        return f"{name}=={parse_wheel_filename(_file_name(wheels[0]))[1]}"
    return f"{name}=={parse_sdist_filename(_file_name(package['sdist']))[1]}"
