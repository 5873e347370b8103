"""Replaces one piece of a file's text, or explains why it does not match.

Text is matched as a model reads it: any line end is a newline, and bytes that are not UTF-8 are
U+FFFD. Lines that an edit does not change keep their original bytes.
"""

import difflib
import heapq
import re
from bisect import bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from itertools import accumulate

from chaos.core.errors import ToolError

BOM = "\ufeff"

# What the "replace" handler shows as one U+FFFD: a character that is cut short, or a stray byte.
_NOT_UTF8 = re.compile(
    "\udce0[\udca0-\udcbf]|\udced[\udc80-\udc9f]|[\udce1-\udcec\udcee\udcef][\udc80-\udcbf]"
    "|(?:\udcf0[\udc90-\udcbf]|[\udcf1-\udcf3][\udc80-\udcbf]|\udcf4[\udc80-\udc8f])"
    "[\udc80-\udcbf]?|[\udc80-\udcff]"
)
_NORMALIZED = re.compile(f"\r\n|{_NOT_UTF8.pattern}")
_LINE_NUMBER = re.compile(r"^ *\d+(?:\t|→|:| *\||$)", re.MULTILINE)
_MAX_MATCHES = 100
_MAX_QUOTED_LINES = 12


def replace(path: str, text: str, old: str, new: str) -> str:
    """Return `text` with its only occurrence of `old` replaced. `path` is for error messages."""
    if not old:
        raise ToolError("old is empty. To replace a whole file, use write_file.")
    if old == new:
        raise ToolError("old and new are the same, so there is nothing to change.")
    # An explicit carriage return is matched exactly, as the edit may be converting line ends.
    if "\r" in old and len(_occurrences(text, old)) == 1:
        return text.replace(old, new)
    if "\r\n" in old:
        new = new.replace("\r\n", "\n")
    view, old = as_read(text), as_read(old)
    places = _occurrences(view, old)
    if not places:
        raise ToolError(
            f"{path} does not hold the text {old!r:.200}.{_mismatch_hint(view, old, new)}"
        )
    if len(places) > 1:
        count = len(places) if len(places) <= _MAX_MATCHES else f"over {_MAX_MATCHES}"
        where = at_lines([view.count("\n", 0, place) for place in places])
        raise ToolError(
            f"{path} holds {old!r:.200} {count} times, {where}. Add the text around it."
        )
    start, end = _offset(text, places[0]), _offset(text, places[0] + len(old))
    if old.startswith(BOM) and old[1:] != new:
        start, new = start + 1, new.removeprefix(BOM)
    elif text[:start] == BOM:
        new = new.removeprefix(BOM)
    return (
        text[:start]
        + _keep_original_bytes(text[start:end], new, _newline_at(text, start))
        + text[end:]
    )


def as_read(text: str) -> str:
    """Return the text as a model reads it, with LF line ends and U+FFFD for invalid bytes."""
    return _NOT_UTF8.sub("\ufffd", text.replace("\r\n", "\n"))


def split_lines(text: str) -> list[str]:
    """Split after each LF only. `str.splitlines` also splits at a form feed or a lone CR."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def restore_invalid_bytes(original: str, new: str) -> str:
    """Return `new` with each U+FFFD turned back into the invalid bytes of `original`."""
    invalid = _NOT_UTF8.findall(original)
    if not invalid or "\ufffd" not in new:
        return new
    if len(set(invalid)) == 1:
        return new.replace("\ufffd", invalid[0])
    if len(invalid) != new.count("\ufffd"):
        raise ToolError(
            "The file has bytes that are not UTF-8, shown as \ufffd, and it is not clear which of "
            "them the new text keeps. Keep all of them, or change only the text between them."
        )
    remaining = iter(invalid)
    return re.sub("\ufffd", lambda _: next(remaining), new)


def at_lines(indexes: Sequence[int]) -> str:
    numbers = [str(index + 1) for index in dict.fromkeys(indexes)]
    more = " and more" if len(numbers) > _MAX_QUOTED_LINES else ""
    return f"at line{'s' * (len(numbers) > 1)} {', '.join(numbers[:_MAX_QUOTED_LINES])}{more}"


def closest_match_hint(view: str, wanted: str) -> str:
    """Return a sentence that quotes the lines most like `wanted`, or "" if none is close."""
    lines, sought = view.removesuffix("\n").split("\n"), wanted.strip("\n").split("\n")
    bare, bare_sought = (["".join(line.split()) for line in part] for part in (lines, sought))
    needle = "".join(bare_sought)
    if needle and (place := "".join(bare).find(needle)) >= 0:
        ends = list(accumulate(map(len, bare)))
        first, last = bisect_right(ends, place), bisect_right(ends, place + len(needle) - 1)
        quoted = _quote(lines, first, last + 1, sought)
        return f" It differs only in indentation or white space from this, so copy it:{quoted}"
    start = _closest_block(bare, bare_sought)
    if start is None:
        return ""
    quoted = _quote(lines, max(start, 0), start + len(sought), sought)
    return f" The closest {'lines are' if len(sought) > 1 else 'line is'}:{quoted}"


def _occurrences(text: str, part: str) -> list[int]:
    places: list[int] = []
    place = text.find(part)
    while place >= 0 and len(places) <= _MAX_MATCHES:
        places.append(place)
        place = text.find(part, place + 1)
    return places


def _offset(text: str, offset: int) -> int:
    """Convert an offset in `as_read(text)` to an offset in `text`."""
    for match in _NORMALIZED.finditer(text):
        if match.start() >= offset:
            break
        offset += len(match[0]) - 1
    return offset


def _newline_at(text: str, offset: int) -> str:
    end = text.find("\n", offset)
    return "\r\n" if text.endswith("\r\n", 0, (end if end >= 0 else text.rfind("\n")) + 1) else "\n"


def _keep_original_bytes(original: str, new: str, newline: str) -> str:
    unused: defaultdict[str, deque[str]] = defaultdict(deque)
    for line in split_lines(original):
        unused[as_read(line)].append(line)
    lines = [
        unused[line].popleft() if unused.get(line) else re.sub(r"(?<!\r)\n", newline, line)
        for line in split_lines(new)
    ]
    dropped = Counter(line for group in unused.values() for line in group)
    changed = "".join(line for line in split_lines(original) if dropped[line])
    return restore_invalid_bytes(changed, "".join(lines))


def _mismatch_hint(view: str, old: str, new: str) -> str:
    unnumbered, numbers = _LINE_NUMBER.subn("", old)
    bare = "".join(unnumbered.split())
    if numbers >= len(old.strip().split("\n")) and bare and bare in "".join(view.split()):
        return " Its lines start with line numbers, which the file does not. Leave them out."
    places = _occurrences(view, as_read(new)) if new.strip() else []
    advice = ""
    if len(places) == 1:
        where = at_lines([view.count("\n", 0, places[0])])
        advice = f" The new text is already there, {where}, so this edit may have been made."
    return advice + closest_match_hint(view, old) or " Read the file again."


def _closest_block(lines: list[str], sought: list[str]) -> int | None:
    """Return where the block most like `sought` starts. Plain difflib is far too slow."""
    counts = Counter(lines)
    offsets = {line: offset for offset, line in enumerate(sought) if line}
    votes: defaultdict[int, float] = defaultdict(float)
    for index, line in enumerate(lines):
        if line in offsets:
            votes[index - offsets[line]] += len(line) / counts[line]
    if votes:
        return max(votes, key=votes.__getitem__)
    longest = max(offsets, key=len, default="")
    probe = longest[:200]
    pieces = {probe[start : start + 3] for start in range(0, min(len(probe), 90), 3)}
    heads = {line[:200]: line for line in counts}
    likely = heapq.nlargest(50, heads, key=lambda head: sum(piece in head for piece in pieces))
    close = difflib.get_close_matches(probe, likely, n=1) if probe else []
    return lines.index(heads[close[0]]) - offsets[longest] if close else None


def _quote(lines: list[str], start: int, end: int, sought: list[str]) -> str:
    block = range(start, min(end, len(lines)))
    if len(block) > _MAX_QUOTED_LINES:
        pairs = zip(block, sought, strict=False)
        differs = next((index for index, line in pairs if lines[index] != line), start)
        block = block[max(0, differs - start - 2) :][:_MAX_QUOTED_LINES]
    return "".join(f"\n  line {index + 1}: {lines[index]!r:.200}" for index in block)
