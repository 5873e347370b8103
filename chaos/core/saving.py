"""Writing a file so that it is whole, and can be read again, or else is left as it was."""

import errno
import os
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from chaos.core import limits


def write_atomically(path: Path, text: str | Iterable[str]) -> None:
    draft = _draft(path)
    try:
        with draft.open("wb") as file:
            size = 0
            for piece in [text] if isinstance(text, str) else text:
                data = piece.encode()
                if (size := size + len(data)) > limits.FILE_BYTES:
                    most = limits.in_words(limits.FILE_BYTES)
                    why = f"{path.name} would be over {most}, the most that can be read"
                    raise OSError(errno.EFBIG, why)
                file.write(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def check_writable(path: Path) -> None:
    """Makes the file's folder. Raises the `OSError` that writing it later would."""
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
def interrupt_held() -> Iterator[None]:
    """One Ctrl-C waits for the block to end. A second does not."""
    usual = signal.default_int_handler
    in_main = threading.current_thread() is threading.main_thread()
    if not in_main or signal.getsignal(signal.SIGINT) is not usual:
        yield
        return
    signal.signal(signal.SIGINT, lambda *_: signal.signal(signal.SIGINT, usual))
    try:
        yield
    finally:
        came = signal.signal(signal.SIGINT, usual) is usual
    if came:
        raise KeyboardInterrupt


def _draft(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}.draft")
