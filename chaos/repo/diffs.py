"""Renders changes to files as git-style diffs."""

import difflib
import io
import json
import stat
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from chaos.core.trajectory import Change
from chaos.repo.files import File

_MAX_FILE_BYTES = 2**20
_MAX_DIFF_CHARS_PER_STEP = 2**18
# difflib's time grows with the square of the lines between the first change and the last.
_MAX_COMPARED_LINES = 4000
_CONTEXT = 3


def file_changes(files: Mapping[str, tuple[File | None, File | None]]) -> list[Change]:
    """Return a `Change` for each (old, new) pair. Diffs past the size limit are summarised."""
    changes, remaining = [], _MAX_DIFF_CHARS_PER_STEP
    for path in sorted(files):
        old, new = files[path]
        text = "".join(_diff(path, old, new, remaining))
        if len(text) > remaining:
            text = "".join(_diff(path, old, new, 0))
        remaining -= len(text)
        how = "added" if old is None else "removed" if new is None else "changed"
        changes.append(Change("file", path, how, text))
    return changes


def _diff(path: str, old: File | None, new: File | None, remaining: int) -> Iterator[str]:
    """Yield one file's diff in git's format."""
    names = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    yield f"diff --git {names[0]} {names[1]}\n"
    if old and new and _mode(old) != _mode(new):
        yield f"old mode {_mode(old)}\nnew mode {_mode(new)}\n"
    elif only := (old, new).count(None) == 1 and (old or new):
        yield f"{'new' if new else 'deleted'} file mode {_mode(only)}\n"
    before, after = (file.data if file else b"" for file in (old, new))
    if before == after:
        return
    ends = names[0] if old else "/dev/null", names[1] if new else "/dev/null"
    if remaining <= 0 or any(
        f and (not f.kept or len(f.data) > _MAX_FILE_BYTES) for f in (old, new)
    ):
        yield f"Files {ends[0]} and {ends[1]} differ by too much to show\n"
    elif b"\0" in before or b"\0" in after:
        yield f"Binary files {ends[0]} and {ends[1]} differ\n"
    else:
        tab = "\t" * (" " in path)
        yield f"--- {ends[0]}{tab}\n+++ {ends[1]}{tab}\n"
        yield from _hunks(_lines(before), _lines(after))


class _Matcher(difflib.SequenceMatcher[str]):
    """Compares only the lines from the first change to the last."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        self._head, self._tail = head, tail = common_affix_lengths(old, new)
        self._middles = old[head : len(old) - tail], new[head : len(new) - tail]
        super().__init__(None, *self._middles)

    def get_opcodes(self) -> list[Any]:
        head, tail, (old, new) = self._head, self._tail, map(len, self._middles)
        whole = [("replace", 0, old, 0, new)]
        middle = super().get_opcodes() if min(old, new) <= _MAX_COMPARED_LINES else whole
        codes = [("equal", -head, 0, -head, 0)] * bool(head) + list(middle)
        codes += [("equal", old, old + tail, new, new + tail)] * bool(tail)
        return [(kind, *(head + end for end in ends)) for kind, *ends in codes]


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    for group in _Matcher(old, new).get_grouped_opcodes(_CONTEXT):
        first, last = group[0], group[-1]
        yield f"@@ -{_span(first[1], last[2])} +{_span(first[3], last[4])} @@\n"
        for kind, start, end, new_start, new_end in group:
            yield from (
                _diff_line(" " if kind == "equal" else "-", line) for line in old[start:end]
            )
            if kind != "equal":
                yield from (_diff_line("+", line) for line in new[new_start:new_end])


def common_affix_lengths(old: Sequence[object], new: Sequence[object]) -> tuple[int, int]:
    """Return the lengths of the common prefix, and of the common suffix after it."""
    head = _common_prefix_length(old, new)
    return head, _common_prefix_length(old[head:][::-1], new[head:][::-1])


def _common_prefix_length(old: Sequence[object], new: Sequence[object]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((i for i, (one, other) in pairs if one != other), min(len(old), len(new)))


def _span(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"


def _diff_line(mark: str, line: str) -> str:
    return mark + (line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")


def _lines(data: bytes) -> list[str]:
    return [line.decode("utf-8", "backslashreplace") for line in io.BytesIO(data)]


def _mode(file: File) -> str:
    return "120000" if file.is_link else "100755" if file.mode & stat.S_IXUSR else "100644"


def _quoted(path: str) -> str:
    if path.isprintable() and '"' not in path and "\\" not in path:
        return path
    data = path.encode("utf-8", "surrogateescape")
    return '"{}"'.format(
        "".join(json.dumps(chr(b))[1:-1] if 32 <= b < 127 else f"\\{b:03o}" for b in data)
    )
