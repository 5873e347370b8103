"""The user's cache folder, which keeps wheels, clones and tools between runs."""

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from chaos.core.errors import SandboxError

Progress = Callable[[str], None]


def cache_path() -> Path:
    """Return where the cache is. platformdirs would add a plugin to every pytest run."""
    chosen = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (chosen if chosen.is_absolute() else Path.home() / ".cache") / "pytest-chaos"


def require_cache() -> Path:
    """Return the cache folder, after checking that it is writable."""
    folder = cache_path()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise SandboxError(
            f"The cache folder {folder} cannot be written to ({error.strerror}). "
            "Set XDG_CACHE_HOME to a folder that you can write to."
        ) from None
    return folder


def lock(name: str) -> FileLock:
    """Return a lock shared by processes, so that xdist workers build each item only once."""
    folder = cache_path()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SandboxError(
            f"The cache folder {folder} cannot be made ({error.strerror}). "
            "Set XDG_CACHE_HOME to a folder that you can write to."
        ) from None
    return FileLock(folder / f"{name}.lock")


def cached_folder(name: str, fill: Callable[[Path], None]) -> Path:
    """Return a cache folder, calling `fill` to create it if needed. It appears atomically."""
    folder = cache_path() / name
    if folder.is_dir():
        return folder
    with lock(name):
        if not folder.is_dir():
            draft = Path(tempfile.mkdtemp(dir=folder.parent, prefix="unfinished-"))
            try:
                fill(draft)
                draft.chmod(0o755)
                draft.rename(folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return folder
