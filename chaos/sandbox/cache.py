"""Things that are slow to make, kept in the user's cache folder."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from chaos.core.errors import SandboxError

Progress = Callable[[str], None]


def lock(name: str) -> FileLock:
    """Held across processes, so that xdist's workers make a thing once."""
    folder = user_cache_path("pytest-chaos")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SandboxError(
            f"The cache folder {folder} cannot be made ({error.strerror}). "
            "Set XDG_CACHE_HOME to a folder that you can write to."
        ) from None
    return FileLock(folder / f"{name}.lock")


def cached_folder(name: str, fill: Callable[[Path], None]) -> Path:
    """The folder of this name. It appears only once `fill` has finished."""
    folder = user_cache_path("pytest-chaos") / name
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
