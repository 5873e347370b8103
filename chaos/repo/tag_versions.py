"""Carries a version that comes from git tags into the sandbox, whose history is our own.

The repo's build tool works the version out there, from a copy of the nearest tags. So its
settings hold, and none of its code runs on the host.
"""

import email
import re
from collections.abc import Sequence
from typing import NamedTuple

from chaos.repo.files import File, Files

_TOOL = re.compile(
    r"setuptools[-_](scm|git[-_]versioning)|use_scm_version|hatch-vcs|flit[-_]scm|versioneer"
    r"""|versioningit|dynamic[-_]versioning|dunamai|\bpbr\b|source *= *["']scm["']"""
)
_BUILD_FILE = re.compile(r"(.*/)?(pyproject\.toml|setup\.py|setup\.cfg)")
_OVERRIDES = (
    *("SETUPTOOLS_SCM_PRETEND_VERSION", "PDM_BUILD_SCM_VERSION", "PBR_VERSION"),
    *("POETRY_DYNAMIC_VERSIONING_BYPASS", "UV_DYNAMIC_VERSIONING_BYPASS"),
)


class Tag(NamedTuple):
    name: str
    distance: int
    """How many commits have been made since."""

    @classmethod
    def parse(cls, description: str) -> "Tag":
        """Read the output of `git describe`."""
        long = re.fullmatch(r"(.+)-(\d+)-g[0-9a-f]+", description.strip())
        return cls(long[1], int(long[2])) if long else cls(description.strip(), 0)


def needs_tags(files: Files) -> bool:
    """Return whether the repo takes a version from git. An sdist has its own in PKG-INFO."""
    return "PKG-INFO" not in files and _uses_tags(files)


def _uses_tags(files: Files) -> bool:
    return any(_TOOL.search(files[path].text) for path in filter(_BUILD_FILE.fullmatch, files))


def archived_tags(files: Files) -> tuple[Tag, ...]:
    """Return the tag that `git archive` wrote into an export."""
    text = files.get(".git_archival.txt", File(b"")).text
    found = re.search(r"^describe-name: *([^\s$%]+)\s*$", text, re.MULTILINE)
    return (Tag.parse(found[1]),) if found else ()


def sdist_variables(files: Files) -> dict[str, str]:
    """Return the variables that make a build tool prefer an sdist's version to our history."""
    if "PKG-INFO" not in files or not _uses_tags(files):
        return {}
    version = email.message_from_string(files["PKG-INFO"].text).get("Version")
    return dict.fromkeys(_OVERRIDES, version) if version else {}


def fallback_variables(tags: Sequence[Tag]) -> dict[str, str]:
    """Return the variables that give a version to a build tool that cannot ask git."""
    nearest = min(tags, key=lambda tag: tag.distance).name if tags else ""
    number = re.search(r"\d+(\.\d+)*((a|b|rc|\.post|\.dev)\d+)?$", nearest)
    return dict.fromkeys(_OVERRIDES, number[0] if number else "0.0.0")
