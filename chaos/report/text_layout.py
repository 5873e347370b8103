"""Escapes, redacts, clips and aligns text that came from agents and tools."""

from collections.abc import Sequence

from chaos.core.redaction import redact

_SHORTEST_SECRET = 6


def printable(text: str) -> str:
    """Return one line, redacted, with escape sequences and lone surrogates spelled out."""
    return _escaped(redact(text) if len(text) >= _SHORTEST_SECRET else text)


def clip(text: str, width: int) -> str:
    """Return a printable line of at most `width` characters, redacted before it is cut."""
    text = _escaped(redact(text[: width + 10_000])[: width + 1])
    return text if len(text) <= width else text[: width - 1] + "…"


def _escaped(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def columns(rows: Sequence[Sequence[str]], indent: str = "") -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    padded = ("  ".join(map(str.ljust, row, widths)) for row in rows)
    return [(indent + line).rstrip() for line in padded]
