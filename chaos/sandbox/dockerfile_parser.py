"""Parses a Dockerfile for its inputs: the images that it uses and the files that it copies."""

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
    """Each image's name, with its platform if one is given."""
    sources: tuple[str, ...]
    """Globs of the copied files. `.` replaces any source that only the builder can resolve."""


def read_inputs(text: str) -> DockerfileInputs:
    defaults: dict[str, str] = {}
    images: list[tuple[str, str | None]] = []
    sources: list[str] = []
    earlier_stages: set[str] = set()
    stage_names: set[str] = set()
    stages = 0
    for instruction, flags, rest in _instructions(text):
        if instruction == "ARG" and not stages:
            for name, _, value in (word.partition("=") for word in _words(rest)):
                defaults[name] = _expand(value, defaults)
        elif instruction == "FROM" and (words := _words(rest)):
            earlier_stages |= stage_names
            base = _expand(words[0], defaults)
            if base and base != "scratch" and base.lower() not in earlier_stages:
                images.append((base, _expand(flags.get("platform", ""), defaults) or None))
            stage_names = {word.lower() for word in words[2:3]}
            stages += 1
        elif instruction == "COPY" and (origin := flags.get("from")):
            if not origin.isdigit() and origin.lower() not in {
                "scratch",
                *earlier_stages,
                *stage_names,
            }:
                images.append((origin, None))
        elif instruction in ("COPY", "ADD"):
            sources += _sources(rest)
    return DockerfileInputs(tuple(dict.fromkeys(images)), tuple(sources))


def _instructions(text: str) -> Iterator[tuple[str, dict[str, str], str]]:
    lines = [line.removesuffix("\r") for line in text.split("\n")]
    directives = re.match(r"(?:#[ \t]*\w+[ \t]*=.*\n)*", text)
    backtick = directives and re.search(r"(?i)escape\s*=\s*`", directives[0])
    for line in _join_continuations(lines, "`" if backtick else "\\"):
        if any(end in lines for end in re.findall(r"<<-?[\"']?(\w+)", line)):
            raise SandboxError(f"`{line.strip():.60}` starts a here-document. {NO_BUILDKIT}")
        if found := re.match(r"(?i)\s*(?:ONBUILD\s+)?(\w+)\s+((?:--\S+\s+)*)(.*)", line):
            flags = (flag[2:].partition("=") for flag in _words(found[2]))
            yield found[1].upper(), {name: value for name, _, value in flags}, found[3]


def _join_continuations(lines: Iterable[str], escape: str) -> Iterator[str]:
    logical_line = ""
    for line in map(str.rstrip, lines):
        if line and not line.lstrip().startswith("#"):
            logical_line += line.removesuffix(escape)
            if not line.endswith(escape):
                yield logical_line
                logical_line = ""
    yield logical_line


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

    # Nested variables are expanded from the inside out.
    for _ in range(text.count("$")):
        text = _VARIABLE.sub(value, text)
    return text


def _sources(arguments: str) -> list[str]:
    try:
        words = [str(word) for word in json.loads(arguments)]
    except (ValueError, TypeError):
        words = arguments.split()
    return ["." if re.search(r"[$\\\[\"'`]|\.\.", word) else word for word in words[:-1]]
