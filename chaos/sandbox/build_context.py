"""The files that a Dockerfile copies from its folder."""

import functools
import hashlib
import os
import posixpath
import stat
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from docker.utils.fnmatch import fnmatchcase as matches_rule

_Rule = tuple[str, bool]
"""A line of .dockerignore: its pattern, and whether it leaves files out or takes them back."""


def context_files(dockerfile: Path, sources: Sequence[str]) -> list[str]:
    """What the globs can reach, less what .dockerignore leaves out."""
    folder, rules = dockerfile.parent, _rules(dockerfile)
    globs = [_clean(source) for source in sources]
    names = set(_walk(folder, "", globs, rules))
    # A link that is named as a source is followed, perhaps to a file that no glob reaches.
    depth = max((glob.count("/") for glob in globs), default=0)
    if any(name.count("/") <= depth and (folder / name).is_symlink() for name in names):
        names = set(_walk(folder, "", [""], rules))
    return sorted(names)


def digest(folder: Path, names: Sequence[str]) -> str:
    """Changes with the files. One that this process has read before is not read again."""
    whole = hashlib.sha256()
    for name in names:
        path = os.path.join(folder, name)
        about = os.lstat(path)
        content = os.readlink(path) if stat.S_ISLNK(about.st_mode) else ""
        if stat.S_ISREG(about.st_mode):
            content = _content(path, (about.st_size, about.st_mtime_ns, about.st_ctime_ns))
        whole.update(ascii((name, about.st_mode, content)).encode())
    return whole.hexdigest()


@functools.cache
def _content(path: str, version: tuple[int, ...]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _rules(dockerfile: Path) -> list[_Rule]:
    for name in (f"{dockerfile.name}.dockerignore", ".dockerignore"):
        if (file := dockerfile.with_name(name)).is_file():
            lines = map(str.strip, file.read_text("utf-8-sig", "replace").splitlines())
            return [
                (pattern, not line.startswith("!"))
                for line in lines
                if not line.startswith("#") and (pattern := _clean(line.removeprefix("!").strip()))
            ]
    return []


def _clean(pattern: str) -> str:
    return posixpath.normpath(f"/{pattern}").lstrip("/")


def _walk(root: Path, below: str, globs: list[str], rules: list[_Rule]) -> Iterator[str]:
    for entry in list(os.scandir(root / below)):
        name = posixpath.join(below, entry.name)
        if not any(_overlap(name, glob) for glob in globs):
            continue
        if kept := not _ignored(name, rules):
            yield name
        if entry.is_dir(follow_symlinks=False) and (
            kept or any(_overlap(name, pattern) for pattern, out in rules if not out)
        ):
            yield from _walk(root, name, globs, rules)


def _overlap(name: str, glob: str) -> bool:
    """Whether the name can be what the glob matches, or be above or below that."""
    pairs = zip(name.split("/"), glob.split("/"), strict=False)
    return not glob or "**" in glob or all(fnmatchcase(*pair) for pair in pairs)


def _ignored(name: str, rules: list[_Rule]) -> bool:
    parts = name.split("/")
    lineage = ["/".join(parts[: end + 1]) for end in range(len(parts))]
    for pattern, out in reversed(rules):
        if any(matches_rule(each, pattern) for each in lineage):
            return out
    return False
