"""Writing a file atomically, and locking it against other writers."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from chaos.core import input_limits


def write_atomically(path: Path, text: str | Iterable[str]) -> None:
    draft = _draft(path)
    try:
        with draft.open("wb") as file:
            size = 0
            for piece in [text] if isinstance(text, str) else text:
                data = piece.encode()
                if (size := size + len(data)) > input_limits.FILE_BYTES:
                    most = input_limits.in_words(input_limits.FILE_BYTES)
                    why = f"{path.name} would be over {most}, the most that can be read"
                    raise OSError(errno.EFBIG, why)
                file.write(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def check_writable(path: Path) -> None:
    """Create the file's folder, and raise the `OSError` that writing the file would."""
    for folder in path.parents:
        if os.path.lexists(folder) and not folder.is_dir():
            raise OSError(errno.ENOTDIR, f"{folder} is not a folder")
    if path.is_dir():
        raise OSError(errno.EISDIR, f"{path} is a folder")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _draft(path)
    try:
        draft.write_bytes(b"\n")  # An empty file fits on a full disk.
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def locked(path: Path, *, wait: bool = False) -> Iterator[None]:
    """Hold a lock file, and remove it afterwards. One left by a killed process does not block.

    Raises:
        TimeoutError: Someone else holds it, and `wait` is false.
    """
    from filelock import FileLock

    with FileLock(path, timeout=-1 if wait else 0, thread_local=False):
        try:
            yield
        finally:
            with suppress(PermissionError):  # Windows cannot remove an open file.
                path.unlink(missing_ok=True)


def _draft(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}.draft")
