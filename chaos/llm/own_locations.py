"""Finds the URLs and temporary folders in a request that are named afresh on every run."""

import os
import re
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

_LOOPBACK_URL = re.compile(r"http://127\.0\.0\.1:\d+/([\w-]{32})")
# pytest's base folder, and the names that `tempfile` makes with no prefix and with one.
_NAME = (
    r"/(?:pytest-of-[\w.@-]+/pytest-\d+(?:/popen-gw\d+)?|tmp[a-z0-9_]{8}"
    r"|(?P<prefixed>[\w.-]*[a-z0-9_]{8}))(?![\w-])"
)


def own_locations(text: str) -> list[str]:
    """Return each of them once: the trial's URLs and then the folders, as the text orders them."""
    return [*dict.fromkeys([*_urls(text), *_folders(text)])]


def _urls(text: str) -> Iterator[str]:
    if "//127.0.0.1:" in text:
        from chaos.transports.server import is_own_token

        yield from (found[0] for found in _LOOPBACK_URL.finditer(text) if is_own_token(found[1]))


def _folders(text: str) -> Iterator[str]:
    if (root := tempfile.gettempdir()) in text:
        for found in _folders_in(root).finditer(text):
            if not found["prefixed"] or _is_private_folder(found[0]):
                yield found[0]


@cache
def _folders_in(root: str) -> re.Pattern[str]:
    # On macOS the real path is longer, and is what pytest gives out.
    return re.compile(f"(?:{re.escape(os.path.realpath(root))}|{re.escape(root)}){_NAME}")


def _is_private_folder(path: str) -> bool:
    """Tell what `mkdtemp` made from a folder whose name only looks random, such as `datasets`."""
    with suppress(OSError):
        return os.stat(path).st_mode == stat.S_IFDIR | stat.S_IRWXU
    return False
