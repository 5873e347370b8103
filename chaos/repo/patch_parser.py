"""Parses unified diffs and the `*** Begin Patch` form, ignoring the prose around them."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from chaos.core.errors import ToolError
from chaos.repo import patch_paths
from chaos.repo.text_replacement import BOM

_RANGES = re.compile(r"@@ *-(\d{1,9})(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? *(?:@@|$)")
_SECTION = re.compile(r"\*\*\* (Update|Add|Delete) File:(.*)")
_GIT_FIELD = re.compile(
    r"((?:old|new|new file|deleted file) mode|(?:rename|copy) (?:from|to)"
    r"|(?:similarity |dissimilarity )?index) (.+)"
)
_INDEX = re.compile(r"([0-9a-f]{7,})\.\.([0-9a-f]{7,})")
_MAIL = re.compile(r"(From|commit) [0-9a-f]{40}|Subject: \[.*PATCH")
_HEREDOC = re.compile(r"<<-? ?['\"]?(\w+)")
_HUNK_TERMINATORS = (
    "```",
    "~~~",
    "*** End Patch",
    "*** Begin Patch",
    "diff ",
    "Index: ",
    "Only in ",
)
_MARKS = (" ", "+", "-")


@dataclass
class Hunk:
    line: int | None = None
    anchors: list[str] = field(default_factory=list)
    lines: list[tuple[str, str]] = field(default_factory=list)
    """Pairs of a mark (+, -, or anything else for context) and a line with its line end."""
    at_end: bool = False

    def without(self, mark: str) -> list[str]:
        return [text for line_mark, text in self.lines if line_mark != mark]

    def marked(self, mark: str) -> list[str]:
        return [text for line_mark, text in self.lines if line_mark == mark]


@dataclass
class FilePatch:
    """The part of a patch for one file. `old` is None if it is added, and `new` if deleted."""

    old: str | None
    new: str | None
    hunks: list[Hunk] = field(default_factory=list)
    copies: bool = False
    mode: str | None = None
    link: bool = False
    blobs: tuple[str, str] | None = None
    """The abbreviated git ids of the text before and after."""
    from_git: bool = False


def parse(patch: str, exists: Callable[[str], bool]) -> list[list[FilePatch]]:
    """Return the file patches of each commit in the patch. Most patches have one commit."""
    commits = _PatchParser(_lines(patch), exists).parse()
    if not commits or any(c.old is None and c.new is None for cs in commits for c in cs):
        raise ToolError(
            "The patch names no file. Give a unified diff, with --- a/path and +++ b/path lines, "
            "or *** Begin Patch followed by *** Update File: path."
        )
    return commits


def _lines(patch: str) -> list[str]:
    # Where only some lines end in CRLF, the carriage returns are the file's own.
    if patch.count("\r\n") == patch.count("\n"):
        patch = patch.replace("\r\n", "\n")
    lines = patch.removeprefix(BOM).removesuffix("\n").split("\n")
    indent = min((len(line) - len(line.lstrip(" ")) for line in lines if line.strip()), default=0)
    return [line[indent:] for line in lines]


class _PatchParser:
    def __init__(self, lines: list[str], exists: Callable[[str], bool]) -> None:
        self._lines, self._exists, self._index = lines, exists, 0
        self._begin_patch_form = any(_SECTION.match(line) for line in lines)
        self._commits: list[list[FilePatch]] = [[]]
        self._change: FilePatch | None = None
        self._terminator: str | None = None
        self._in_mail = False
        self._closed = True
        """Whether a line that looks like part of a hunk may be skipped as prose."""

    def parse(self) -> list[list[FilePatch]]:
        while self._index < len(self._lines):
            line = self._peek()
            self._index += 1
            self._read(line)
        return [commit for commit in self._commits if commit]

    def _peek(self, ahead: int = 0) -> str:
        index = self._index + ahead
        return self._lines[index].removesuffix("\r") if index < len(self._lines) else ""

    def _open(self, change: FilePatch) -> None:
        self._commits[-1].append(change)
        self._change, self._closed = change, False

    def _read(self, line: str) -> None:
        change = self._change
        if section := _SECTION.match(line):
            path = patch_paths.unquote(section[2].strip())
            old, new = (None if section[1] == verb else path for verb in ("Add", "Delete"))
            self._open(FilePatch(old, new))
        elif line.startswith("diff --git "):
            self._git_header(line.removeprefix("diff --git "))
        elif line.startswith("--- ") and self._peek().startswith("+++ "):
            self._file_header(line[4:], self._peek()[4:])
            self._index += 1
        elif line == "GIT binary patch" or re.fullmatch("Binary files .* differ", line):
            raise ToolError(
                "The patch changes a binary file, which a patch here cannot do. "
                "Leave that file out, and write it with the shell."
            )
        elif line.startswith(("diff --cc ", "diff --combined ")):
            raise ToolError("The patch is the combined diff of a merge. Diff against one parent.")
        elif _MAIL.match(line):
            self._commits.append([])
            self._change, self._in_mail = None, True
        elif change is None:
            if line.startswith("@@") and not self._in_mail:
                raise ToolError(
                    "The patch names no file for its first hunk. "
                    "Put --- a/path and +++ b/path lines above it."
                )
            if heredoc := _HEREDOC.search(line):
                self._terminator = heredoc[1]
        elif line.startswith("*** Move to:"):
            change.new = patch_paths.unquote(line.partition(":")[2].strip())
        elif line.startswith("@@"):
            self._hunk(change, line)
        elif line.rstrip() == "*** End of File" and change.hunks:
            change.hunks[-1].at_end = True
        elif self._closes(line):
            # If the hunk continues right after it, this was a context line without its space.
            self._closed = self._peek()[:1] not in _MARKS
        elif self._closed or not line.strip():
            pass
        elif self._begin_patch_form and not change.hunks:
            self._index -= 1
            self._hunk(change, "@@")
        elif line.startswith(("+", "-")):
            raise ToolError(
                f"This line is in no hunk: {line!r:.200}. Start each hunk with an @@ line, "
                "and each line in it with a space, + or -."
            )

    def _closes(self, line: str) -> bool:
        signature = line.rstrip() == "--" and (self._in_mail or self._peek()[:1].isdigit())
        return signature or line.startswith(_HUNK_TERMINATORS) or line.strip() == self._terminator

    def _git_header(self, names: str) -> None:
        path = patch_paths.parse_git_line(names)
        change = FilePatch(path, path, from_git=True)
        while known := _GIT_FIELD.fullmatch(self._peek()):
            self._index += 1
            key, value = known.groups()
            if key.endswith(" from"):
                change.old, change.copies = patch_paths.unquote(value), key == "copy from"
            elif key.endswith(" to"):
                change.new = patch_paths.unquote(value)
            elif key in ("new mode", "new file mode"):
                change.mode = value.strip()
                change.old = None if key == "new file mode" else change.old
            elif key == "deleted file mode":
                change.new = None
            elif blobs := _INDEX.match(value):
                change.blobs = blobs[1], blobs[2]
            if key.endswith(("mode", "index")):
                change.link |= value.split()[-1:] == ["120000"]
                if value.split()[-1:] == ["160000"]:
                    raise ToolError(f"The patch changes the submodule {path}. Leave it out.")
        self._open(change)

    def _file_header(self, minus: str, plus: str) -> None:
        change = self._change
        if change and not change.hunks and (change.from_git or self._begin_patch_form):
            (old, old_exists), (new, new_exists) = map(patch_paths.parse_header, (minus, plus))
            written, known = (new, change.new) if new_exists else (old, change.old)
            if known and (written == known or written.endswith(f"/{known}")):
                change.old, change.new = (
                    change.old if old_exists else None,
                    change.new if new_exists else None,
                )
                return
            if change.old == change.new and (change.mode is None or change.new is None):
                self._commits[-1].pop()
        self._open(FilePatch(*patch_paths.parse_header_pair(minus, plus, self._exists)))

    def _hunk(self, change: FilePatch, header: str) -> None:
        ranges = _RANGES.match(header)
        hunk = Hunk(int(ranges[1]) if ranges else None)
        if change.hunks and not change.hunks[-1].lines:
            hunk.anchors = change.hunks.pop().anchors
        if not ranges and (anchor := header[2:].strip().removesuffix("@@").strip(" .")):
            hunk.anchors.append(anchor)
        change.hunks.append(hunk)
        self._closed = False
        counted_end = (
            self._end_by_counts(int(ranges[2] or 1), int(ranges[3] or 1)) if ranges else None
        )
        while self._index < len(self._lines) and self._in_hunk(counted_end):
            line = self._lines[self._index]
            self._index += 1
            if not line.startswith("\\"):
                mark = line[:1].strip("\r")
                hunk.lines.append((mark, line[len(mark) :] + "\n"))
            elif hunk.lines:
                mark, text = hunk.lines[-1]
                hunk.lines[-1] = mark, text.removesuffix("\n")
        while hunk.lines and not hunk.lines[-1][0]:
            hunk.lines.pop()  # Empty lines between sections are not context.
        if change.old is None:
            hunk.lines = [(mark or "+", text) for mark, text in hunk.lines]

    def _end_by_counts(self, old: int, new: int) -> int | None:
        """Return the index at which the hunk ends, or None if its line counts are wrong."""
        index = self._index
        while (old or new) and min(old, new) >= 0 and index < len(self._lines):
            mark = self._lines[index][:1]
            if mark not in (*_MARKS, "", "\r", "\\"):
                return None
            old -= mark not in ("+", "\\")
            new -= mark not in ("-", "\\")
            index += 1
        return None if old or new else index

    def _in_hunk(self, counted_end: int | None) -> bool:
        line, following = self._peek(), self._peek(1)
        within = counted_end is not None and self._index < counted_end
        if line.startswith("--- ") and following.startswith("+++ ") and not self._begin_patch_form:
            # Counts that are one too high would swallow the next file's header.
            named = line[4:].startswith(("a/", "/dev/null")) or line[4:] == following[4:]
            hunk_follows = self._peek(2).startswith("@@")
            return not (named and hunk_follows) if within else not (named or hunk_follows)
        if line.rstrip() == "--" and not within:
            return not (following[:1].isdigit() or (self._in_mail and self._index == counted_end))
        if line[:1] in (*_MARKS, "", "\\"):
            return True
        ends = line.startswith(("@@", "*** End of File", "*** Move to:", "Binary files "))
        if ends or counted_end is not None or self._closes(line):
            return False
        if _SECTION.match(line) or _MAIL.match(line):
            return False
        raise ToolError(f"A line of a hunk must start with a space, + or -: {line!r:.200}")
