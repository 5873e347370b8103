"""Laying out text that came from agents and tools, so that it stays text."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """One line, with escape sequences and lone surrogates spelled out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def clip(text: str, width: int) -> str:
    text = printable(text[: width + 1])
    return text if len(text) <= width else text[: width - 1] + "…"


def columns(rows: Sequence[Sequence[str]], indent: str = "") -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    padded = ("  ".join(map(str.ljust, row, widths)) for row in rows)
    return [(indent + line).rstrip() for line in padded]
