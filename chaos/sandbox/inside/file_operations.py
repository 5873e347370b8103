"""File operations in the sandbox: reading changed files for the host, and writing the host's."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import shutil
import stat
from typing import Any, Iterable

_BATCH_BYTES = 32 * 2**20
_ALWAYS_SENT_BYTES = 2**18
_MAX_HASHED_BYTES = 512 * 2**20


def collect(
    root: str, pending: list[tuple[str, os.stat_result]], max_file_bytes: int, bytes_left: int
) -> tuple[list[list[Any]], bytes]:
    """Pop a batch of files from `pending` and read them. A file too large to send is hashed."""
    entries, blobs, total = [], [], 0
    while pending and total < _BATCH_BYTES:
        path, status = pending.pop()
        kept = status.st_size <= max(_ALWAYS_SENT_BYTES, min(max_file_bytes, bytes_left - total))
        try:
            data = _contents(os.path.join(root, path), status, kept)
        except OSError:
            data, kept = b"", False
        entries.append([path, status.st_mode, int(status.st_mtime), len(data), kept])
        blobs.append(data)
        total += len(data)
    return entries, b"".join(blobs)


def _contents(path: str, status: os.stat_result, kept: bool) -> bytes:
    if stat.S_ISDIR(status.st_mode):
        return b""
    if stat.S_ISLNK(status.st_mode):
        return os.fsencode(os.readlink(path))
    if not kept and status.st_size > _MAX_HASHED_BYTES:
        return f"{status.st_size} {status.st_mtime_ns}".encode()
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
        if kept:
            return file.read(status.st_size)
        digest = hashlib.sha256()
        for _ in range(0, status.st_size, 2**20):
            digest.update(file.read(2**20))
        return digest.digest()


def put(root: str, removed: list[str], entries: list[list[Any]], blob: bytes) -> None:
    """Remove and write files. Folders come first, and stay writable until `set_modes`."""
    for path in removed:
        remove(os.path.join(root, path.rstrip("/")))
    data, start = memoryview(blob), 0
    for name, mode, mtime, size in entries:
        path = os.path.join(root, name.rstrip("/"))
        try:
            _create(path, mode, mtime, data[start : start + size])
        except FileExistsError:
            if stat.S_ISDIR(mode) and stat.S_ISDIR(os.lstat(path).st_mode):
                os.chmod(path, 0o700)
            else:
                remove(path)
                _create(path, mode, mtime, data[start : start + size])
        start += size


def set_modes(root: str, folders: Iterable[tuple[str, int]]) -> None:
    for name, mode in folders:
        os.chmod(os.path.join(root, name), stat.S_IMODE(mode))


def _create(path: str, mode: int, mtime: int, data: memoryview) -> None:
    if stat.S_ISDIR(mode):
        os.mkdir(path, 0o700)
    elif stat.S_ISLNK(mode):
        os.symlink(os.fsdecode(bytes(data)), path)
    else:
        file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            while data:
                data = data[os.write(file, data) :]
            os.fchmod(file, stat.S_IMODE(mode))
            if mtime:
                os.utime(file, (mtime, mtime))
        finally:
            os.close(file)


def remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        unlock(path, stat.S_IRWXU)
        shutil.rmtree(path)
    else:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            os.unlink(path)


def unlock(root: str, permissions: int) -> None:
    """Give the owner these permissions on every folder, and read permission on every file."""
    paths = [root]
    while paths:
        path = paths.pop()
        with contextlib.suppress(OSError):
            mode = os.lstat(path).st_mode
            wanted = permissions if stat.S_ISDIR(mode) else stat.S_IRUSR
            if mode & wanted != wanted and not stat.S_ISLNK(mode):
                os.chmod(path, mode | wanted)
            if stat.S_ISDIR(mode):
                paths += (os.path.join(path, name) for name in os.listdir(path))


def write(path: str, data: bytes) -> None:
    """Write a file. If the disk is too full, the old contents are left intact."""
    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    if shutil.disk_usage(folder).free < len(data):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    # Without O_NONBLOCK, opening a pipe would wait for ever.
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NONBLOCK
    with open(os.open(path, flags, 0o666), "wb") as file:
        file.write(data)


def fill(path: str) -> None:
    """Create a file that takes up all the free space on its disk."""
    with open(path, "wb") as file:
        os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(path).free)
