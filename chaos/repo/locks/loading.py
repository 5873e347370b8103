"""Finds a repo's lock file, and explains why one cannot be used."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager

from chaos.repo.files import Files
from chaos.repo.locks.lock import Lock
from chaos.repo.locks.poetry_lock import PoetryLock
from chaos.repo.locks.pylock import Pylock
from chaos.repo.locks.uv_lock import UvLock

_BY_PREFERENCE = (
    *("uv.lock", "poetry.lock"),
    *(f"pylock.{name}.toml" for name in ("test", "tests", "testing", "dev")),
    "pylock.toml",
)


def find_lock(files: Files) -> str | None:
    return next((path for path in _BY_PREFERENCE if path in files), None)


def lock_format(path: str) -> type[Lock] | None:
    if re.fullmatch(r"pylock(\.[^./]+)?\.toml", path):
        return Pylock
    formats: dict[str, type[Lock]] = {"uv.lock": UvLock, "poetry.lock": PoetryLock}
    return formats.get(path)


def load_lock(path: str, files: Files) -> Lock:
    kind = lock_format(path)
    assert kind
    with reading(path):
        return kind(path, tomllib.loads(files[path].text), files)


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Turn whatever a malformed lock raises into an error that names it."""
    try:
        yield
    except KeyError as error:
        raise lock_error(path, f"cannot be read: it lacks {error}") from None
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise lock_error(path, f"cannot be read: {str(error).rstrip('.')}") from None


def lock_error(path: str, problem: str) -> ValueError:
    kind = lock_format(path)
    assert kind
    return ValueError(
        f"The repo's {path} {problem}. {kind.update}, or name what is needed in requirements=."
    )
