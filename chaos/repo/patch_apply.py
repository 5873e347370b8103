"""Applies patches, tolerating the mistakes that models make in writing them.

`git apply` and the diff libraries refuse wrong line counts, which models rarely get right, and do
not support the `*** Begin Patch` form. So a hunk is located by its text, and its line numbers only
break ties.
"""

import hashlib
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass

from chaos.core.errors import ToolError
from chaos.repo.patch_parser import FilePatch, Hunk, parse
from chaos.repo.text_replacement import (
    BOM,
    as_read,
    at_lines,
    closest_match_hint,
    restore_invalid_bytes,
    split_lines,
)

_MAX_COMPARISONS = 10**8


@dataclass(frozen=True)
class Patched:
    """A file after a patch.

    Attributes:
        executable: None where the patch sets no mode.
        source: The path, before the patch, that it was renamed or copied from.
        link: The patch says that it is a symbolic link, and `text` is its target.
    """

    text: str
    executable: bool | None = None
    source: str | None = None
    link: bool = False


def apply(patch: str, read: Callable[[str], str | None]) -> dict[str, Patched | None]:
    """Return the new state of each file that the patch touches, with None for a deleted one."""
    results: dict[str, Patched | None] = {}

    def look_up(path: str, state: dict[str, Patched | None]) -> Patched | None:
        if path in state:
            return state[path]
        return None if (text := read(path)) is None else Patched(text, source=path)

    def exists(path: str) -> bool:
        try:
            return read(path) is not None
        except ToolError:  # A header may name a copy outside the repo.
            return False

    for commit in parse(patch, exists):
        earlier = dict(results)
        for change in commit:
            old, new = change.old, change.new
            before = None if old is None else look_up(old, results)
            if change.from_git and old and new and old != new:
                # git copies and renames a file as it was before the commit.
                before = look_up(old, earlier) or before
            existing = None if new in (None, old) else look_up(new or "", results)
            after = _apply_to_file(change, before, existing)
            if old is not None and not change.copies:
                results[old] = None
            if new is not None:
                results[new] = after
    return {
        path: Patched(file.text, file.executable, None, file.link)
        if file and file.source == path
        else file
        for path, file in results.items()
        # A series of commits may add a file and remove it again.
        if file or exists(path)
    }


def _apply_to_file(change: FilePatch, before: Patched | None, existing: Patched | None) -> Patched:
    path = change.new or change.old
    if change.old == change.new and not (change.mode or any(h.lines for h in change.hunks)):
        raise ToolError(f"The patch has no hunk for {path}. Start each with an @@ line.")
    starts_empty = change.old == change.new and [h.line for h in change.hunks] == [0]
    if before is None and change.old and not (starts_empty and not change.hunks[0].without("+")):
        verb = "changes" if change.new else "deletes"
        hint = " It may be already applied." if existing or not change.new else ""
        raise ToolError(f"The patch {verb} {change.old}, which does not exist.{hint}", 404)
    before = before or Patched("")
    text = _apply_hunks(f"{path}", before.text, change)
    if existing:
        same = existing.text == text
        hint = "It looks already applied." if same else "Change it, or delete it first."
        raise ToolError(f"The patch adds {path}, which already exists. {hint}")
    if change.old == change.new and text == before.text and not change.mode:
        raise ToolError(f"The patch changes nothing in {path}. It may be already applied.")
    if change.mode is None:
        return Patched(text, before.executable, before.source, before.link or change.link)
    executable = None if change.link else change.mode.endswith("755")
    return Patched(text, executable, before.source, change.link)


def _apply_hunks(path: str, text: str, change: FilePatch) -> str:
    is_old_blob, is_new_blob = (_is_blob(text, blob) for blob in change.blobs or ("", ""))
    if is_new_blob and not is_old_blob and change.old == change.new:
        raise ToolError(f"The patch is already applied to {path}.")
    quoted = any(line.startswith(BOM) for hunk in change.hunks for line in hunk.without("+"))
    bom = BOM if text.startswith(BOM) and not (is_old_blob or quoted) else ""
    file = _PatchTarget(text.removeprefix(bom), verbatim=is_old_blob)
    for number, hunk in enumerate(change.hunks, 1):
        if hunk.lines:
            file.patch(f"Hunk {number} for {path}", hunk)
    return bom + "".join(file.lines).removeprefix(bom)


def _is_blob(text: str, blob: str) -> bool:
    try:
        data = text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return False
    digest = hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False)
    return bool(blob) and digest.hexdigest().startswith(blob)


def _keys(lines: list[str]) -> list[str]:
    """Return lines in the form used for matching: normalised, and without trailing space."""
    return [as_read(line).rstrip() for line in lines]


class _PatchTarget:
    """A file's lines while hunks are applied. `verbatim` means that git diffed this exact text."""

    def __init__(self, text: str, *, verbatim: bool) -> None:
        self.lines = split_lines(text)
        self._keys = _keys(self.lines)
        self._verbatim = verbatim
        self._cursor = self._shift = 0

    def patch(self, name: str, hunk: Hunk) -> None:
        wanted = hunk.without("+")
        start = self._locate(name, hunk) if wanted else self._insertion_point(name, hunk)
        end = start + len(wanted)
        replacement = self._replacement(hunk, start, end)
        no_final_newline = end == len(self.lines) > 0 and not self.lines[-1].endswith("\n")
        newline = self._newline(start)
        self.lines[start:end], self._keys[start:end] = replacement, _keys(replacement)
        self._cursor = start + len(replacement)
        if hunk.line is not None:
            self._shift = start - (hunk.line - bool(wanted))
        self._shift += len(replacement) - len(wanted)
        for index in range(max(start - 1, 0), min(self._cursor, len(self.lines) - 1)):
            if not self.lines[index].endswith("\n"):
                self.lines[index] += newline
        if no_final_newline and self.lines and all(text.endswith("\n") for _, text in hunk.lines):
            self.lines[-1] = self.lines[-1].removesuffix(newline).removesuffix("\n")

    def _replacement(self, hunk: Hunk, start: int, end: int) -> list[str]:
        present = self.lines[start:end]
        literal = self._verbatim or not self.lines or (present == hunk.without("+") != [])
        marks = [mark for mark, _ in hunk.lines if mark != "+"]
        removed = "".join(line for mark, line in zip(marks, present, strict=True) if mark == "-")
        added = iter(
            restore_invalid_bytes(removed, "".join(_with_newlines(hunk.marked("+")))).split("\n")
        )
        replacement, index = [], start
        for mark, text in hunk.lines:
            if mark == "+":
                line, newline = next(added), "\n" * text.endswith("\n")
                if newline and not literal:
                    line, newline = line.removesuffix("\r"), self._newline(max(start, index - 1))
                replacement.append(line + newline)
            elif mark != "-":
                replacement.append(self.lines[index])
            index += mark != "+"
        return replacement

    def _newline(self, index: int) -> str:
        nearby = self.lines[max(0, index - 2) : index + 1]
        ended = next((line for line in reversed(nearby) if line.endswith("\n")), "")
        return "\r\n" if ended.endswith("\r\n") else "\n"

    def _insertion_point(self, name: str, hunk: Hunk) -> int:
        """Return the line index for a hunk that has only added lines."""
        if hunk.line is not None:
            return max(0, min(hunk.line + self._shift, len(self.lines)))
        if hunk.at_end or not hunk.anchors or not self.lines:
            return len(self.lines)
        anchored = self._anchored(hunk.anchors)
        if not anchored:
            raise ToolError(f"{name} does not fit: no line is {hunk.anchors[-1]!r:.200}.")
        return _unique(name, anchored) + 1

    def _locate(self, name: str, hunk: Hunk) -> int:
        """Return the index of the line at which a hunk's old text starts."""
        wanted, result = _keys(hunk.without("+")), _keys(hunk.without("-"))
        stated_line = None if hunk.line is None else hunk.line - 1 + self._shift
        if stated_line is not None and self._matches_at(wanted, stated_line):
            place = stated_line
        elif stated_line is not None and hunk.marked("+") and self._matches_at(result, stated_line):
            raise _already_applied(name, stated_line)
        elif places := self._find(wanted):
            place = self._choose(name, hunk, places, stated_line)
        elif any(result) and len(done := self._find(result)) == 1 and _result_is_distinctive(hunk):
            raise _already_applied(name, done[0])
        else:
            present = set(self._keys)
            absent = next((line for line in wanted if line not in present), None)
            why = "its lines are not in that order"
            why = why if absent is None else f"no line is {absent!r:.200}"
            hint = closest_match_hint(as_read("".join(self.lines)), "\n".join(wanted))
            raise ToolError(f"{name} does not fit: {why}.{hint or ' Read the file again.'}")
        # A hunk that adds lines on one side of its context still fits once it is applied.
        if not (self._verbatim or hunk.marked("-")) and any(_keys(hunk.marked("+"))):
            for edge, start in ((-1, place), (0, place + len(wanted) - len(result))):
                if hunk.lines[edge][0] == "+" and self._matches_at(result, start):
                    raise _already_applied(name, start)
        return place

    def _choose(self, name: str, hunk: Hunk, places: list[int], stated_line: int | None) -> int:
        wanted = [line.rstrip("\r\n") for line in hunk.without("+")]
        if hunk.at_end and places[-1] + len(wanted) == len(self.lines):
            return places[-1]
        if stated_line is not None:
            least = min(abs(place - stated_line) for place in places)
            return _unique(name, [place for place in places if abs(place - stated_line) == least])
        if hunk.at_end:
            return places[-1]
        places = [place for place in places if place >= self._cursor] or places
        if anchored := self._anchored(hunk.anchors):
            places = _next_after([line - len(wanted) for line in anchored], places)
        if not places:
            result = _keys(hunk.without("-"))
            if any(result) and (done := _next_after(anchored, self._find(result))):
                raise _already_applied(name, done[0])
            raise ToolError(
                f"{name} fits only above {hunk.anchors[-1]!r:.200}. "
                "After @@, name a line that comes before the change."
            )
        exact = [
            place
            for place in places
            if all(self.lines[i].rstrip("\r\n") == line for i, line in enumerate(wanted, place))
        ]
        return _unique(name, exact or places)

    def _anchored(self, anchors: list[str]) -> list[int]:
        """Return the lines that match the last anchor, where each anchor follows the one before."""
        lines: list[int] = []
        for depth, anchor in enumerate(anchors):
            hits = [index for index, key in enumerate(self._keys) if anchor in key]
            hits = [index for index in hits if self._keys[index].strip() == anchor] or hits
            if depth == 0:
                lines = [index for index in hits if index >= self._cursor] or hits
            else:
                lines = _next_after(lines, hits)
        return lines

    def _matches_at(self, keys: list[str], start: int) -> bool:
        return start >= 0 and self._keys[start : start + len(keys)] == keys

    def _find(self, keys: list[str]) -> list[int]:
        starts = [index for index, key in enumerate(self._keys) if key == keys[0]]
        if len(starts) * len(keys) > _MAX_COMPARISONS:
            raise ToolError(
                f"A hunk of {len(keys):,} lines could start at {len(starts):,} places, which is "
                "too many to search. Give its true line number after @@, or make it shorter."
            )
        return [start for start in starts if self._matches_at(keys, start)]


def _result_is_distinctive(hunk: Hunk) -> bool:
    """Return whether finding the hunk's result proves more than that its context is there."""
    marks = [mark for mark, _ in hunk.lines]
    return "+" in marks or "-" not in (marks[0], marks[-1])


def _next_after(lines: list[int], places: list[int]) -> list[int]:
    """Return, for each of `lines`, the first of `places` that comes after it."""
    following = {bisect_right(places, line) for line in lines}
    return [places[index] for index in sorted(following) if index < len(places)]


def _with_newlines(lines: list[str]) -> list[str]:
    return [line.removesuffix("\n") + "\n" for line in lines]


def _unique(name: str, places: list[int]) -> int:
    if len(places) > 1:
        raise ToolError(
            f"{name} fits in {len(places)} places, {at_lines(places)}. Add the lines around it."
        )
    return places[0]


def _already_applied(name: str, index: int) -> ToolError:
    return ToolError(
        f"{name} looks already applied: its result stands {at_lines([index])}. "
        "Leave it out, or add the lines around it if you meant another place."
    )
