"""What a Dockerfile takes from outside: images, and files of its context."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from chaos.core.errors import SandboxError

NO_BUILDKIT = (
    "A Dockerfile is built here without BuildKit. Build this one with `docker build -t NAME`, "
    "and pass image='NAME'."
)

_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::([-+])([^${}]*))?\})")


@dataclass(frozen=True)
class DockerfileInputs:
    images: tuple[tuple[str, str | None], ...]
    """Each name, with the platform if one is asked for."""
    sources: tuple[str, ...]
    """Globs of what is copied. `.` stands in for whatever only the builder can work out."""


def read_needs(text: str) -> DockerfileInputs:
    defaults: dict[str, str] = {}
    images: list[tuple[str, str | None]] = []
    sources: list[str] = []
    finished: set[str] = set()
    current: set[str] = set()
    stages = 0
    for verb, flags, rest in _instructions(text):
        if verb == "ARG" and not stages:
            for name, _, value in (word.partition("=") for word in _words(rest)):
                defaults[name] = _expand(value, defaults)
        elif verb == "FROM" and (words := _words(rest)):
            finished |= current
            base = _expand(words[0], defaults)
            if base and base != "scratch" and base.lower() not in finished:
                images.append((base, _expand(flags.get("platform", ""), defaults) or None))
            current = {word.lower() for word in words[2:3]}
            stages += 1
        elif verb == "COPY" and (origin := flags.get("from")):
            if not origin.isdigit() and origin.lower() not in {"scratch", *finished, *current}:
                images.append((origin, None))
        elif verb in ("COPY", "ADD"):
            sources += _sources(rest)
    return DockerfileInputs(tuple(dict.fromkeys(images)), tuple(sources))


def _instructions(text: str) -> Iterator[tuple[str, dict[str, str], str]]:
    lines = [line.removesuffix("\r") for line in text.split("\n")]
    directives = re.match(r"(?:#[ \t]*\w+[ \t]*=.*\n)*", text)
    backtick = directives and re.search(r"(?i)escape\s*=\s*`", directives[0])
    for line in _joined(lines, "`" if backtick else "\\"):
        if any(end in lines for end in re.findall(r"<<-?[\"']?(\w+)", line)):
            raise SandboxError(f"`{line.strip():.60}` starts a here-document. {NO_BUILDKIT}")
        if found := re.match(r"(?i)\s*(?:ONBUILD\s+)?(\w+)\s+((?:--\S+\s+)*)(.*)", line):
            flags = (flag[2:].partition("=") for flag in _words(found[2]))
            yield found[1].upper(), {name: value for name, _, value in flags}, found[3]


def _joined(lines: Iterable[str], escape: str) -> Iterator[str]:
    begun = ""
    for line in map(str.rstrip, lines):
        if line and not line.lstrip().startswith("#"):
            begun += line.removesuffix(escape)
            if not line.endswith(escape):
                yield begun
                begun = ""
    yield begun


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()


def _expand(text: str, values: dict[str, str]) -> str:
    def value(found: re.Match[str]) -> str:
        known = values.get(found[1] or found[2], "")
        if found[3] == "+":
            return known and found[4]
        return known or found[4] or ""

    # The inner of two nested variables goes first.
    for _ in range(text.count("$")):
        text = _VARIABLE.sub(value, text)
    return text


def _sources(arguments: str) -> list[str]:
    try:
        words = [str(word) for word in json.loads(arguments)]
    except (ValueError, TypeError):
        words = arguments.split()
    return ["." if re.search(r"[$\\\[\"'`]|\.\.", word) else word for word in words[:-1]]
