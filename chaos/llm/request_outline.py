"""A request as redacted lines of text, which a recording keeps in order to explain a miss.

A line that starts with "# " heads a setting, a tool or a message. Each request repeats most of an
earlier one, so a run of lines that the trial has already sent is stored as a reference to it.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from chaos.core import secrets
from chaos.core.redaction import MARKER, redact

Piece = str | tuple[int, int, int]
"""A line, or the index of an earlier request with the start and end of a run of its lines."""

_HISTORIES = ("messages", "input", "contents")
_WRAPPERS = ("function", "toolSpec")
_DECLARATIONS = ("functionDeclarations", "function_declarations")
# A long line is cut between words, so that it can grow at its end and no secret is split.
_SEGMENT = re.compile(r".{1,400}\Z|.{0,400}[ ,]|[^ ,]+", re.DOTALL)
_BLOB = re.compile(r"[A-Za-z0-9+/=_-]{400,}")  # An image, or encrypted reasoning.
# How the provider is to sign in to an MCP server or a search index. A key may have any name here.
_SIGN_IN = re.compile(r"(^|\.)(\w*headers|authentication|auth_?[cC]onfig)(\.|$)")
_SERVER_URL = re.compile(r"(^|\.)(server_)?url$")
_AFTER_ORIGIN = re.compile(r"(?<=[^:/])/.+")
_MOST_VALUES = 200  # Of a list of numbers, such as the tokens of a text to embed.
_CANDIDATES = 8


class Outliner:
    """Outlines the requests of one trial."""

    def __init__(self) -> None:
        self._sections: dict[str, list[str]] = {}
        self._hidden: frozenset[str] = frozenset()

    def lines(self, call: str, body: dict[str, Any], hidden: Iterable[str]) -> list[str]:
        """`hidden` holds the credentials that the trial has met, which may have no name here."""
        if (known := frozenset((*hidden, *secrets.known()))) != self._hidden:
            self._hidden, self._sections = known, {}
        lines = []
        for heading, value in _sections(call, body):
            identity = json.dumps([heading, value])
            if identity not in self._sections:
                self._sections[identity] = self._section(heading, value)
            lines += self._sections[identity]
        return lines

    def _section(self, heading: str, value: Any) -> list[str]:
        # Under its own name, by which a setting may be known for a credential.
        redacted: list[Any] = redact([heading, {heading.removeprefix("setting "): value}])
        title, (shown,) = redacted[0], redacted[1].values()
        lines = [f"# {without(title, self._hidden)}"]
        kind, _, name = heading.partition(" ")
        for path, leaf in _leaves(shown, ""):
            text = leaf if kind == "message" else _without_sign_in(f"{name}.{path}", leaf)
            whole = _BLOB.sub(_summary, without(f"{path}: {text}" if path else text, self._hidden))
            lines += (
                f"  {part}" for line in whole.split("\n") for part in _SEGMENT.findall(line) or [""]
            )
        # A lone surrogate cannot be written to a file.
        return [line.encode("utf-8", "backslashreplace").decode() for line in lines]


def _without_sign_in(path: str, text: str) -> str:
    if ".properties." in path:  # A schema only describes such a field.
        return text
    if _SIGN_IN.search(path):
        return MARKER
    return _AFTER_ORIGIN.sub(f"/{MARKER}", text) if _SERVER_URL.search(path) else text


def without(text: str, hidden: Iterable[str]) -> str:
    for secret in sorted(hidden, key=len, reverse=True):
        for spelling in secrets.spellings(secret):
            text = text.replace(spelling, MARKER)
    return text


class Compressor:
    """Writes each of a trial's outlines in terms of those before it."""

    def __init__(self) -> None:
        self._outlines: list[Sequence[str]] = []
        self._places: dict[str, list[tuple[int, int]]] = {}

    def add(self, lines: Sequence[str]) -> list[Piece]:
        pieces: list[Piece] = []
        number, at = len(self._outlines), 0
        while at < len(lines):
            places = self._places.get(lines[at], ())
            runs = ((self._run(lines, at, *place), place) for place in places if place[0] < number)
            length, (source, start) = max(runs, default=(0, (0, 0)))
            is_worth_it = length > 1 or (length and len(lines[at]) > 40)
            pieces.append((source, start, start + length) if is_worth_it else lines[at])
            at += length or 1
        self._outlines.append(lines)
        for line, first in {line: at for at, line in reversed([*enumerate(lines)])}.items():
            earlier = self._places.get(line, [])
            self._places[line] = [*earlier[1 - _CANDIDATES :], (number, first)]
        return pieces

    def _run(self, lines: Sequence[str], at: int, source: int, start: int) -> int:
        other, length = self._outlines[source], 0
        most = min(len(lines) - at, len(other) - start)
        while length < most and lines[at + length] == other[start + length]:
            length += 1
        return length


def expand(compressed: Iterable[Sequence[Piece]], most: int = 1_000_000) -> list[list[str]]:
    """Undo `Compressor`. An edited file may refer to anything, so `most` bounds an outline."""
    outlines: list[list[str]] = []
    for pieces in compressed:
        lines: list[str] = []
        for piece in pieces:
            if isinstance(piece, str):
                lines.append(piece)
            elif 0 <= piece[0] < len(outlines) and len(lines) < most:
                lines += outlines[piece[0]][piece[1] : piece[2]]
        outlines.append(lines)
    return outlines


def _sections(call: str, body: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    yield "call", call
    history = next((name for name in _HISTORIES if name in body), "")
    for name, value in body.items():
        if name == "toolConfig" and isinstance(value, dict) and "tools" in value:
            yield from _tools(value["tools"])
            yield f"setting {name}", {key: item for key, item in value.items() if key != "tools"}
        elif name == "tools":
            yield from _tools(value)
        elif name in ("system", "instructions", "systemInstruction", "system_instruction"):
            yield "system prompt", value
        elif name != history:
            yield f"setting {name}", value
    items = body.get(history, [])
    for item in items if isinstance(items, list) and not _is_numbers(items) else [items]:
        if isinstance(item, dict):
            rest = {key: value for key, value in item.items() if key != "role"}
            yield f"message {item.get('role') or item.get('type')}", rest
        else:
            yield "message user", item


def _tools(tools: Any) -> Iterator[tuple[str, Any]]:
    for tool in tools if isinstance(tools, list) else [tools]:
        fields = tool if isinstance(tool, dict) else {}
        if declared := next((key for key in _DECLARATIONS if key in fields), None):
            yield from _tools(fields[declared])
            continue
        wrapped = (fields[key] for key in _WRAPPERS if isinstance(fields.get(key), dict))
        inner = next(wrapped, fields)
        name = inner.get("name") or inner.get("type") or next(iter(inner), "")
        yield f"tool {name}", inner or tool


def _leaves(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _leaves(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and value and not _is_numbers(value):
        for at, item in enumerate(value):
            yield from _leaves(item, f"{path}[{at}]")
    elif isinstance(value, list) and len(value) > _MOST_VALUES:
        yield path, f"<{len(value)} numbers, {_short_hash(json.dumps(value))}>"
    else:
        yield path, value if isinstance(value, str) else json.dumps(value)


def _is_numbers(items: list[Any]) -> bool:
    return bool(items) and all(isinstance(item, int | float) for item in items)


def _summary(blob: re.Match[str]) -> str:
    return f"<{len(blob[0])} characters, {_short_hash(blob[0])}>"


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
