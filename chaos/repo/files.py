"""Trees of files held in memory, and the operations on them."""

import hashlib
import os
import stat
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from chaos.core.documents import decode_text

CACHES = frozenset(
    {".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".tox"}
    | {".aider.tags.cache.v3", ".aider.tags.cache.v4"}
)
_MAX_TREE_BYTES = 512 * 2**20
_HOST_HAS_MODES = os.name != "nt"


@dataclass(frozen=True, slots=True)
class File:
    """A file, a link or a folder."""

    data: bytes = field(repr=False)
    """The contents, or a link's target."""
    mode: int = stat.S_IFREG | 0o644
    mtime: int = field(default=0, compare=False)
    """The modification time, or 0 to use the time of writing."""
    kept: bool = True
    """False if the file was too large or unreadable. `data` is then only a fingerprint."""

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)

    @property
    def text(self) -> str:
        return decode_text(self.data, utf8_only=True)


FOLDER = File(b"", stat.S_IFDIR | 0o755)
EXECUTABLE = stat.S_IFREG | 0o755

Files = Mapping[str, File]
"""Files by path. A folder's path ends in a slash."""
Delta = Mapping[str, File | None]
"""Files to write by path, with None for a path to remove."""


def read_tree(root: Path) -> dict[str, File]:
    """Read a folder, without `.git`, caches or virtual environments. Links are not followed."""
    try:
        found = sorted(_walk(root))
        if sum(status.st_size for _, status in found) > _MAX_TREE_BYTES:
            raise ValueError(
                f"{root} holds over {_MAX_TREE_BYTES // 2**20} MB, which is too much to copy into "
                "every sandbox. Give a folder without its data and build output."
            )
        return {sandbox_name(name): _read(root / name, status) for name, status in found}
    except OSError as error:
        raise ValueError(f"{error.filename} cannot be read: {error.strerror}.") from None


def sandbox_name(name: str) -> str:
    """Convert a host file name to the sandbox's, which is UTF-8 whatever the host's locale."""
    return os.fsencode(name).decode("utf-8", "surrogateescape")


def host_name(name: str) -> str:
    return os.fsdecode(name.encode("utf-8", "surrogateescape"))


def _walk(root: Path) -> Iterator[tuple[str, os.stat_result]]:
    folders = [""]
    while folders:
        folder = folders.pop()
        for entry in list(os.scandir(root / folder)):
            status = entry.stat(follow_symlinks=False)
            if entry.name in CACHES or os.path.isfile(f"{entry.path}/pyvenv.cfg"):
                continue
            if stat.S_ISDIR(status.st_mode):
                folders.append(f"{folder}{entry.name}/")
                yield folders[-1], status
            elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                yield folder + entry.name, status


def _read(path: Path, status: os.stat_result) -> File:
    data = _contents(path, status)
    if _HOST_HAS_MODES:
        # A read-only checkout must still give the agent files that it can edit.
        return File(data, status.st_mode | stat.S_IWUSR)
    if stat.S_ISLNK(status.st_mode):
        return File(data.replace(b"\\", b"/"), stat.S_IFLNK | 0o777)
    if stat.S_ISDIR(status.st_mode):
        return FOLDER
    return File(data, EXECUTABLE) if data.startswith((b"#!", b"\x7fELF")) else File(data)


def _contents(path: Path, status: os.stat_result) -> bytes:
    if stat.S_ISDIR(status.st_mode):
        return b""
    return os.fsencode(os.readlink(path)) if stat.S_ISLNK(status.st_mode) else path.read_bytes()


def digest(files: Delta) -> str:
    total = hashlib.sha256()
    for name in sorted(files):
        file = files[name] or File(b"", 0)
        total.update(ascii((name, file.mode, len(file.data))).encode())
        total.update(file.data)
    return total.hexdigest()


def folders_of(path: str) -> Iterator[str]:
    """Yield the folders that contain a path, outermost first."""
    end = 0
    while 0 < (end := path.find("/", end) + 1) < len(path):
        yield path[:end]


def under(folder: str, files: Delta) -> dict[str, File | None]:
    """Return `files` with every path moved under `folder`."""
    return {folder + path: file for path, file in files.items()}


def overlay(files: Files, delta: Delta) -> dict[str, File]:
    """Apply `delta` to `files`, creating parent folders and replacing whatever is in the way."""
    result = dict(files)
    displaced = set()
    for path, file in delta.items():
        if file is None:
            result.pop(path, None)
            continue
        for each in (*folders_of(path), path):
            other = each[:-1] if each.endswith("/") else f"{each}/"
            if result.pop(other, None) and other.endswith("/"):
                displaced.add(other)
            result.setdefault(each, FOLDER)
        result[path] = file
    if displaced:
        return {p: file for p, file in result.items() if not p.startswith(tuple(displaced))}
    return result
