"""Parses the file paths in the headers of a diff."""

import re
from collections.abc import Callable
from itertools import takewhile

from chaos.core.errors import ToolError

_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"')
_ESCAPE = re.compile(r"((?:\\[0-3][0-7]{2})+)|\\(.)")
_ESCAPE_LETTERS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
_TIMESTAMP = re.compile(r"\t| (?=\d{4}-\d\d-\d\d \d\d:\d\d)")
# diff -N dates a missing file to the epoch, in local time.
_EPOCH = re.compile(r"(1970-01-01|1969-12-31) \d\d:\d\d:00(\.0+)?( |$)|Thu Jan  1 00:00:00 1970")
_BACKUPS = (".orig", ".bak", ".old", ".new", "~")


def unquote(written: str) -> str:
    """Return a header's path, undoing git's quoting if it has any."""
    quoted = _QUOTED.fullmatch(written)
    path = _ESCAPE.sub(_unescape, quoted[1]) if quoted else written
    if not path or "\0" in path:
        raise ToolError(f"The patch has a header that names no file: {written!r:.200}")
    return re.sub(r"^(\./+)+(?=.)", "", path)


def parse_git_line(names: str) -> str | None:
    """Return the path in `diff --git a/path b/path`, or None if the two paths differ."""
    # A path may contain spaces, so split where the two halves agree.
    for space in re.finditer("(?<=.) (?=.)", names) if len(names) <= 10_000 else ():
        old, new = unquote(names[: space.start()]), unquote(names[space.end() :])
        if old == new:
            return new
        if (rest := new.partition("/")[2]) and old.partition("/")[2] == rest:
            return unquote(rest) if rest.startswith("./") else rest
    return None


def parse_header(header: str) -> tuple[str, bool]:
    """Return the path after `--- ` or `+++ `, and whether the file exists on that side."""
    written, *stamp = _TIMESTAMP.split(header.lstrip(" "), maxsplit=1)
    path = unquote(written if header.endswith("\t") else written.rstrip())
    return path, path != "/dev/null" and not (stamp and _EPOCH.match(stamp[0]))


def parse_header_pair(
    minus: str, plus: str, exists: Callable[[str], bool]
) -> tuple[str | None, str | None]:
    """Return the old and new paths of a diff with no git header. None is a missing file."""
    (old, old_exists), (new, new_exists) = parse_header(minus), parse_header(plus)
    if old.startswith(("a/", "/dev/null")) and new.startswith(("b/", "/dev/null")):
        if new_exists or exists(old[2:]) or not exists(old):
            old, new = (re.sub(r"^[ab]/(\./)*(?=.)", "", path) for path in (old, new))
    elif old == new:
        if old.startswith(("a/", "b/")) and not exists(old) and exists(old[2:]):
            old = new = old[2:]
    elif "/dev/null" not in (old, new):
        tail = _common_suffix(old, new)
        if found := next((path for path in (new, tail) if path and exists(path)), None):
            old = new = found
        elif tail and not (old_exists and exists(old)):
            old = new = tail
        elif _TIMESTAMP.search(minus):
            new = old  # diff compares two files, and never renames.
    for backup in _BACKUPS:
        if old == new + backup or (new == old + backup and backup == ".new"):
            old = new = min(old, new, key=len)
    return (old if old_exists else None), (new if new_exists else None)


def _common_suffix(*paths: str) -> str:
    backwards = zip(*(path.split("/")[::-1] for path in paths), strict=False)
    shared = [parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, backwards)]
    return "/".join(reversed(shared))


def _unescape(match: re.Match[str]) -> str:
    if match[2]:
        return _ESCAPE_LETTERS.get(match[2], match[2])
    octets = bytes(int(digits, 8) for digits in match[1].split("\\")[1:])
    return octets.decode("utf-8", "surrogateescape")
