"""Selects and hashes the files that a Dockerfile copies from its build context."""

import functools
import hashlib
import os
import posixpath
import stat
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from docker.utils.fnmatch import fnmatchcase as matches_rule

from chaos.core.documents import decode_text

_Rule = tuple[str, bool]
"""A line of .dockerignore: its pattern, and True if it excludes or False if it re-includes."""


def context_files(dockerfile: Path, sources: Sequence[str]) -> list[str]:
    """Return the files that the `sources` globs can match, except those in .dockerignore."""
    folder, rules = dockerfile.parent, _rules(dockerfile)
    globs = [_normalize(source) for source in sources]
    names = set(_walk(folder, "", globs, rules))
    # A link that is named as a source is followed, perhaps to a file that no glob reaches.
    depth = max((glob.count("/") for glob in globs), default=0)
    if any(name.count("/") <= depth and (folder / name).is_symlink() for name in names):
        names = set(_walk(folder, "", [""], rules))
    return sorted(names)


def digest(folder: Path, names: Sequence[str]) -> str:
    """Hash the named files. An unchanged file is read only once per process."""
    total = hashlib.sha256()
    for name in names:
        path = os.path.join(folder, name)
        status = os.lstat(path)
        content = os.readlink(path) if stat.S_ISLNK(status.st_mode) else ""
        if stat.S_ISREG(status.st_mode):
            content = _file_hash(path, (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        total.update(ascii((name, status.st_mode, content)).encode())
    return total.hexdigest()


@functools.cache
def _file_hash(path: str, version: tuple[int, ...]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _rules(dockerfile: Path) -> list[_Rule]:
    for name in (f"{dockerfile.name}.dockerignore", ".dockerignore"):
        if (file := dockerfile.with_name(name)).is_file():
            lines = map(str.strip, decode_text(file.read_bytes(), utf8_only=True).splitlines())
            return [
                (pattern, not line.startswith("!"))
                for line in lines
                if not line.startswith("#")
                and (pattern := _normalize(line.removeprefix("!").strip()))
            ]
    return []


def _normalize(pattern: str) -> str:
    return posixpath.normpath(f"/{pattern}").lstrip("/")


def _walk(root: Path, subfolder: str, globs: list[str], rules: list[_Rule]) -> Iterator[str]:
    for entry in list(os.scandir(root / subfolder)):
        name = posixpath.join(subfolder, entry.name)
        if not any(_may_match(name, glob) for glob in globs):
            continue
        if kept := not _ignored(name, rules):
            yield name
        if entry.is_dir(follow_symlinks=False) and (
            kept or any(_may_match(name, pattern) for pattern, excludes in rules if not excludes)
        ):
            yield from _walk(root, name, globs, rules)


def _may_match(name: str, glob: str) -> bool:
    """Return whether a path can match the glob, or is a parent or child of a match."""
    pairs = zip(name.split("/"), glob.split("/"), strict=False)
    return not glob or "**" in glob or all(fnmatchcase(*pair) for pair in pairs)


def _ignored(name: str, rules: list[_Rule]) -> bool:
    parts = name.split("/")
    ancestors = ["/".join(parts[: end + 1]) for end in range(len(parts))]
    for pattern, excludes in reversed(rules):
        if any(matches_rule(each, pattern) for each in ancestors):
            return excludes
    return False
