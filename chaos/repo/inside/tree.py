"""Finding which files have changed, by a scan of their status."""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
import time
from typing import Any, Iterator

CACHES = frozenset(
    {".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".tox"}
)
_LARGEST = 64 * 2**20
_MOST_AT_ONCE = 256 * 2**20
# File times are coarse, so one this fresh could change again and look the same.
_SETTLED_NS = 50_000_000


def walk(root: str, prefix: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Files, links and empty folders ("name/"), without caches and virtual environments."""
    folders = [prefix]
    while folders:
        folder = folders.pop()
        try:
            entries = list(os.scandir(os.path.join(root, folder)))
        except OSError:
            continue
        if folder and any(entry.name == "pyvenv.cfg" for entry in entries):
            continue
        if folder and all(entry.name in CACHES for entry in entries):
            with contextlib.suppress(OSError):
                yield folder, os.lstat(os.path.join(root, folder))
        for entry in entries:
            if entry.name in CACHES:
                continue
            try:
                status = entry.stat(follow_symlinks=False)
            except OSError:
                continue
            if stat.S_ISDIR(status.st_mode):
                folders.append(f"{folder}{entry.name}/")
            elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                yield folder + entry.name, status


def contents(path: str, status: os.stat_result) -> bytes:
    """A file's bytes, or where a link points."""
    if stat.S_ISDIR(status.st_mode):
        return b""
    if stat.S_ISLNK(status.st_mode):
        return os.fsencode(os.readlink(path))
    with open(path, "rb") as file:
        return file.read()


class Scanner:
    def __init__(self, root: str) -> None:
        self._root = root
        self._known: dict[str, tuple[object, object]] = {}

    def scan(self, keep: bool = True) -> tuple[list[dict[str, Any]], list[str], bytes]:
        """What was written since the last scan, what was removed, and the new contents."""
        now = time.time_ns()
        known, self._known = self._known, {}
        written, blobs, total = [], [], 0
        for path, status in walk(self._root):
            stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            old_stamp, old_identity = known.pop(path, (None, None))
            if stamp == old_stamp:
                self._known[path] = (stamp, old_identity)
                continue
            data = b""
            whole = status.st_size <= min(_LARGEST, _MOST_AT_ONCE - total)
            try:
                data = contents(os.path.join(self._root, path), status) if whole else b""
            except OSError:
                whole = False
            identity = (status.st_mode, hashlib.sha256(data).digest() if whole else stamp)
            settled = now - status.st_ctime_ns > _SETTLED_NS
            self._known[path] = (stamp if settled else None, identity)
            if keep and identity != old_identity:
                written.append({"path": path, "mode": status.st_mode, "size": len(data)})
                blobs.append(data)
                total += len(data)
        return written, list(known), b"".join(blobs)
