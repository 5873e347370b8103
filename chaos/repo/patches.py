"""Applying patches as models write them.

`git apply` and the diff libraries refuse wrong line counts, which models rarely get right, and
know nothing of the `*** Begin Patch` form. So a hunk is placed by its text, and its numbers only
break ties.
"""

import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from chaos.core.errors import ToolError

_HUNK = re.compile(r"@@(?: -(\d+)(?:,\d+)? \+\d+(?:,\d+)? @@.*| ?(.*))")
_SECTION = re.compile(r"\*\*\* (Update File|Add File|Delete File|Move to): (.+)")


@dataclass
class _Hunk:
    line: int | None = None
    anchor: str = ""
    lines: list[tuple[str, str]] = field(default_factory=list)
    """Each a mark (+, -, or else context) and its text."""
    ends_file: bool | None = None
    """Whether the file is to end with a newline, where the patch says."""


@dataclass
class _Edit:
    old: str | None
    new: str | None
    hunks: list[_Hunk] = field(default_factory=list)


def apply(patch: str, read: Callable[[str], str | None]) -> dict[str, str | None]:
    """Each touched file's new text, or None if it is to be deleted."""
    results: dict[str, str | None] = {}

    def current(path: str) -> str | None:
        return results[path] if path in results else read(path)

    for edit in _parse(patch):
        text = "" if edit.old is None else current(edit.old)
        if text is None:
            raise ToolError(f"The patch changes {edit.old}, which does not exist.", 404)
        if edit.new is not None and edit.new != edit.old and current(edit.new) is not None:
            raise ToolError(f"The patch adds {edit.new}, which already exists.")
        if edit.old == edit.new and not any(hunk.lines for hunk in edit.hunks):
            raise ToolError(f"The patch has no hunk for {edit.old}. Start each with an @@ line.")
        if edit.old is not None:
            results[edit.old] = None
        if edit.new is not None:
            results[edit.new] = _patched(edit.new, text, edit.hunks)
    return results


def _parse(patch: str) -> list[_Edit]:
    lines = patch.replace("\r\n", "\n").rstrip("\n").split("\n")
    enveloped = any(_SECTION.fullmatch(line) for line in lines)
    edits: list[_Edit] = []
    hunk: _Hunk | None = None
    for line, header in _with_headers(lines, enveloped):
        if header is not None:
            # git repeats a file's names in the header above its hunks.
            if not (edits and not edits[-1].hunks and edits[-1] == header):
                edits.append(header)
            hunk = None
        elif edits and line.startswith("*** Move to: "):
            edits[-1].new = line.partition(": ")[2].strip()
        elif edits and (start := _HUNK.fullmatch(line)):
            anchor = (start[2] or "").strip(" @.") if enveloped else ""
            edits[-1].hunks.append(hunk := _Hunk(int(start[1]) if start[1] else None, anchor))
        elif hunk and line == "*** End of File":
            hunk.line = sys.maxsize
        elif hunk and hunk.lines and line.startswith("\\"):
            hunk.ends_file = hunk.lines[-1][0] == "-"
        elif edits and line[:1] in ("", " ", "+", "-") and (hunk or enveloped):
            if hunk is None:
                edits[-1].hunks.append(hunk := _Hunk())
            hunk.lines.append((line[:1], line[1:]))
        elif hunk and not line.startswith(("diff ", "Index: ", "*** ", "```")):
            raise ToolError(f"A line of a hunk must start with a space, + or -: {line!r:.200}")
        else:
            hunk = None
    if not edits or any(edit.old is None and edit.new is None for edit in edits):
        raise ToolError(
            "The patch names no file. Give a unified diff, with --- a/path and +++ b/path lines, "
            "or *** Begin Patch followed by *** Update File: path."
        )
    return edits


def _with_headers(lines: list[str], enveloped: bool) -> Iterator[tuple[str, _Edit | None]]:
    """Each line, with the edit that it opens, if any. A header of two lines comes as one."""
    index = 0
    while index < len(lines):
        line, following = lines[index], "".join(lines[index + 1 : index + 2])
        index += 1
        section = _SECTION.fullmatch(line)
        if section and section[1] != "Move to":
            path = section[2].strip()
            old = None if section[1] == "Add File" else path
            yield line, _Edit(old, None if section[1] == "Delete File" else path)
        elif not enveloped and line.startswith("--- ") and following.startswith("+++ "):
            index += 1
            yield line, _Edit(*_paths(line[4:], following[4:]))
        elif line.startswith("diff --git ") and following.startswith(("new file", "deleted file")):
            path = line.rpartition(" b/")[2]  # An empty file has no other header.
            yield line, _Edit(None, path) if following.startswith("new") else _Edit(path, None)
        elif line.startswith("rename from ") and following.startswith("rename to "):
            index += 1
            yield (
                line,
                _Edit(line.removeprefix("rename from "), following.removeprefix("rename to ")),
            )
        else:
            yield line, None


def _paths(*headers: str) -> tuple[str | None, str | None]:
    old, new = (header.split("\t")[0].strip().strip('"') for header in headers)
    if old.startswith(("a/", "/dev/null")) and new.startswith(("b/", "/dev/null")):
        old, new = old.removeprefix("a/"), new.removeprefix("b/")
    if old in (f"{new}.orig", f"{new}.bak", f"{new}~"):
        old = new
    return (None if old == "/dev/null" else old), (None if new == "/dev/null" else new)


def _patched(path: str, text: str, hunks: list[_Hunk]) -> str:
    newline = "\r\n" if text.count("\r\n") == text.count("\n") > 0 else "\n"
    ends_file = text.endswith("\n") or not text
    lines = text.removesuffix(newline).split(newline) if text else []
    cursor = shift = 0
    for number, hunk in enumerate(hunks, 1):
        while hunk.lines and hunk.lines[-1] == ("", ""):
            hunk.lines.pop()  # Empty lines between sections are not context.
        start = _place(f"Hunk {number} for {path}", lines, hunk, cursor, shift)
        end, replacement = start, []
        for mark, line in hunk.lines:
            if mark != "-":
                replacement.append(line if mark == "+" else lines[end])
            end += mark != "+"
        lines[start:end] = replacement
        cursor, shift = start + len(replacement), shift + len(replacement) - (end - start)
        ends_file = ends_file if hunk.ends_file is None else hunk.ends_file
    return newline.join(lines) + (newline if lines and ends_file else "")


def _place(name: str, lines: list[str], hunk: _Hunk, cursor: int, shift: int) -> int:
    anchors = [i + 1 for i in range(cursor, len(lines)) if hunk.anchor and hunk.anchor in lines[i]]
    wanted = [line.rstrip() for mark, line in hunk.lines if mark != "+"]
    if not wanted:
        stated = len(lines) if hunk.line is None else hunk.line + shift
        return anchors[0] if anchors else max(0, min(stated, len(lines)))
    have = [line.rstrip() for line in lines]
    places = [i for i, line in enumerate(have) if line == wanted[0]]
    places = [i for i in places if have[i : i + len(wanted)] == wanted]
    if not places:
        absent = next((line for line in wanted if line not in have), None)
        why = "its lines are not in that order" if absent is None else f"no line is {absent!r:.200}"
        raise ToolError(f"{name} does not fit: {why}. Read the file again.")
    if hunk.line is not None:
        stated = hunk.line - 1 + shift
        return min(places, key=lambda place: abs(place - stated))
    later = [place for place in places if place >= (anchors[0] - 1 if anchors else cursor)]
    if len(later or places) > 1 and not (anchors and later):
        raise ToolError(f"{name} fits in {len(later or places)} places. Add the lines around it.")
    return (later or places)[0]
