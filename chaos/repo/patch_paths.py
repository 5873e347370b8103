"""Which files the headers of a diff mean."""

import re
from collections.abc import Callable
from itertools import takewhile

from chaos.core.errors import ToolError

_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"')
_ESCAPE = re.compile(r"((?:\\[0-3][0-7]{2})+)|\\(.)")
_LETTERS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
_STAMP = re.compile(r"\t| (?=\d{4}-\d\d-\d\d \d\d:\d\d)")
# diff -N dates a missing file to the epoch, in local time.
_EPOCH = re.compile(r"(1970-01-01|1969-12-31) \d\d:\d\d:00(\.0+)?( |$)|Thu Jan  1 00:00:00 1970")
_BACKUPS = (".orig", ".bak", ".old", ".new", "~")


def name(written: str) -> str:
    """A path, from git's quoted form or a plain one."""
    quoted = _QUOTED.fullmatch(written)
    path = _ESCAPE.sub(_unescape, quoted[1]) if quoted else written
    if not path or "\0" in path:
        raise ToolError(f"The patch has a header that names no file: {written!r:.200}")
    return re.sub(r"^(\./+)+(?=.)", "", path)


def of_git_line(names: str) -> str | None:
    """The path in `diff --git a/path b/path`, or None if the two differ."""
    # A path may hold spaces, so only the agreement of the halves shows where they meet.
    for space in re.finditer("(?<=.) (?=.)", names) if len(names) <= 10_000 else ():
        old, new = name(names[: space.start()]), name(names[space.end() :])
        if old == new:
            return new
        if (rest := new.partition("/")[2]) and old.partition("/")[2] == rest:
            return name(rest) if rest.startswith("./") else rest
    return None


def of_header(header: str) -> tuple[str, bool]:
    """The path after `--- ` or `+++ `, and whether the file is there on that side."""
    written, *stamp = _STAMP.split(header.lstrip(" "), maxsplit=1)
    path = name(written if header.endswith("\t") else written.rstrip())
    return path, path != "/dev/null" and not (stamp and _EPOCH.match(stamp[0]))


def of_headers(
    minus: str, plus: str, exists: Callable[[str], bool]
) -> tuple[str | None, str | None]:
    """The paths before and after, where no git header gives them. None is no file."""
    (old, was), (new, stays) = of_header(minus), of_header(plus)
    if old.startswith(("a/", "/dev/null")) and new.startswith(("b/", "/dev/null")):
        if stays or exists(old[2:]) or not exists(old):
            old, new = (re.sub(r"^[ab]/(\./)*(?=.)", "", path) for path in (old, new))
    elif old == new:
        if old.startswith(("a/", "b/")) and not exists(old) and exists(old[2:]):
            old = new = old[2:]
    elif "/dev/null" not in (old, new):
        tail = _shared_tail(old, new)
        if found := next((path for path in (new, tail) if path and exists(path)), None):
            old = new = found
        elif tail and not (was and exists(old)):
            old = new = tail
        elif _STAMP.search(minus):
            new = old  # diff compares two files, and never renames.
    for backup in _BACKUPS:
        if old == new + backup or (new == old + backup and backup == ".new"):
            old = new = min(old, new, key=len)
    return (old if was else None), (new if stays else None)


def _shared_tail(*paths: str) -> str:
    backwards = zip(*(path.split("/")[::-1] for path in paths), strict=False)
    shared = [parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, backwards)]
    return "/".join(reversed(shared))


def _unescape(match: re.Match[str]) -> str:
    if match[2]:
        return _LETTERS.get(match[2], match[2])
    octets = bytes(int(digits, 8) for digits in match[1].split("\\")[1:])
    return octets.decode("utf-8", "surrogateescape")
