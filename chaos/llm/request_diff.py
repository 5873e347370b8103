"""Says how a request differs from the nearest recorded one, given their outlines."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

_MOST_SECTIONS = 3
_MOST_LINES = 3  # Of each side, in one section.
_WIDTH = 120


@dataclass(frozen=True)
class _Section:
    name: str
    lines: tuple[str, ...]


def distance(one: Sequence[str], other: Sequence[str]) -> int:
    """Count the lines that only one of two outlines has."""
    lines = Counter(one)
    lines.subtract(other)
    return sum(map(abs, lines.values()))


def differences(recorded: Sequence[str], asked: Sequence[str]) -> list[str]:
    """Return a short diff, with a heading for each message, tool or setting that differs."""
    (old_named, old_messages), (new_named, new_messages) = _split(recorded), _split(asked)
    changes = [
        _change(name, old_named.get(name), new_named.get(name))
        for name in old_named | new_named
        if old_named.get(name) != new_named.get(name)
    ]
    if not changes and [*old_named] != [*new_named]:
        changes.append(["the tools are in another order"])
    changes += _message_changes(old_messages, new_messages)
    lines = [line for change in changes[:_MOST_SECTIONS] for line in change]
    more = len(changes) - _MOST_SECTIONS
    return lines + [f"and {more} more"] * (more > 0)


def _split(outline: Sequence[str]) -> tuple[dict[str, tuple[str, ...]], list[_Section]]:
    """Return the sections that have a name of their own, and the messages under their roles."""
    sections: list[tuple[str, list[str]]] = []
    for line in outline:
        if line.startswith("# "):
            sections.append((line[2:], []))
        elif sections:
            sections[-1][1].append(line[2:])
    named: dict[str, tuple[str, ...]] = {}
    messages = []
    for name, lines in sections:
        if name.startswith("message "):
            messages.append(_Section(name.removeprefix("message "), tuple(lines)))
        else:
            named[f"the {name}"] = (*named.get(f"the {name}", ()), *lines)
    return named, messages


def _message_changes(old: list[_Section], new: list[_Section]) -> Iterator[list[str]]:
    for tag, start, end, first, last in SequenceMatcher(None, old, new, False).get_opcodes():
        for step in range(max(end - start, last - first) if tag != "equal" else 0):
            was = old[start + step] if start + step < end else None
            now = new[first + step] if first + step < last else None
            roles = ", now ".join(dict.fromkeys(each.name for each in (was, now) if each))
            name = f"message {(first if now else start) + step + 1} ({roles})"
            yield _change(name, was.lines if was else None, now.lines if now else None)


def _change(name: str, old: Sequence[str] | None, new: Sequence[str] | None) -> list[str]:
    heading = f"{name} {'is new' if old is None else 'is gone' if new is None else 'differs'}:"
    old, new = old or (), new or ()
    removed: list[str] = []
    added: list[str] = []
    for tag, start, end, first, last in SequenceMatcher(None, old, new).get_opcodes():
        if tag != "equal":
            removed += old[start:end]
            added += new[first:last]
    lines = [heading]
    for sign, own, other in (("-", removed, added), ("+", added, removed)):
        for at, line in enumerate(own[:_MOST_LINES]):
            lines.append(f"  {sign} {_around_change(line, other[at] if at < len(other) else '')}")
        if len(own) > _MOST_LINES:
            lines.append(f"  {sign} and {len(own) - _MOST_LINES} more")
    return lines


def _around_change(line: str, other: str) -> str:
    pairs = enumerate(zip(line, other, strict=False))
    same = next((at for at, (a, b) in pairs if a != b), min(len(line), len(other)))
    start = max(same - _WIDTH // 3, 0) if max(len(line), len(other)) > _WIDTH else 0
    return "…" * bool(start) + line[start : start + _WIDTH] + "…" * (len(line) > start + _WIDTH)
