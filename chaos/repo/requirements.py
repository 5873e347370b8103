"""Finds what a repo and its tests require by reading its files, without running its code."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from chaos.core import validation
from chaos.core.documents import decode_text
from chaos.repo.files import Files
from chaos.repo.project_metadata import read_metadata

_TEST_NAMES = ("test", "tests", "testing")
_DEV_NAMES = ("dev", "develop", "development")
_FILE_PATTERNS = (
    *("requirements-{}.txt", "requirements_{}.txt", "{}-requirements.txt"),
    *("{}_requirements.txt", "requirements/{}.txt", "{}/requirements.txt"),
)
_OPTION = re.compile(r"(-[a-z]|--[a-z-]+)[ =]*(.*)")
_INDEX_OPTIONS = ("-i", "--index-url", "--extra-index-url", "--trusted-host", "--pre")
_LOCAL_PROJECT = re.compile(r"(\.[^\[;]*?|[\w-][\w. -]*/[\w./ -]*?)(?:\[(.*)\])?(?: *;(.*))?")


@dataclass
class RepoRequirements:
    packages: list[Requirement] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    pip_options: list[str] = field(default_factory=list)
    projects: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The repo's folders that pip can install, each with its build requirements."""


def find_requirements(
    files: Files, given: Sequence[str], markers: Mapping[str, str]
) -> RepoRequirements:
    """Return the `given` requirements, or else those that the repo declares.

    `markers` describe the sandbox's Python. Requirements that do not apply to it are left out.
    """
    reader = _RequirementsReader(files, markers)
    if given:
        reader.lines(given, "requirements=", "")
        reader.add_buildable("")
        return reader.requirements
    own = read_metadata(files, "")
    reader.project("", ())
    if "requirements.txt" in files:
        reader.file("requirements.txt")
    for names in (_TEST_NAMES, _DEV_NAMES):
        paths = [
            path for n in names for form in _FILE_PATTERNS if (path := form.format(n)) in files
        ]
        extras = [name for name in names if name in own.extras]
        groups = [name for name in names if name in own.groups]
        for path in paths:
            reader.file(path)
        reader.project("", extras)
        for group in groups:
            reader.lines(own.groups[group], f"the dependency group {group!r}", "")
        if paths or extras or groups:
            break
    return reader.requirements


def _words(text: str, origin: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise ValueError(f"An option for pip in {origin} cannot be read: {error}.") from None


def _unquoted(path: str) -> str:
    return path[1:-1] if path[:1] == path[-1:] in ("'", '"') else path


class _RequirementsReader:
    def __init__(self, files: Files, markers: Mapping[str, str]) -> None:
        self.requirements = RepoRequirements()
        self._files = files
        self._markers = dict(markers)
        self._own_name = canonicalize_name(read_metadata(files, "").name)
        self._seen: set[object] = set()

    def file(self, path: str, *, constraints: bool = False) -> None:
        if path not in self._files:
            texts = [name for name in self._files if name.endswith(".txt")]
            raise ValueError(f"The repo has no file {path}. {validation.nearest(path, texts)}")
        if self._first_visit((path, constraints)):
            text = decode_text(self._files[path].data)
            if self._files[path].is_link:
                text = f"-r {text}"
            lines = re.sub(r"\\\r?\n", " ", text).splitlines()
            self.lines(lines, path, posixpath.dirname(path), constraints=constraints)

    def lines(
        self, lines: Iterable[str], origin: str, folder: str, *, constraints: bool = False
    ) -> None:
        for raw_line in lines:
            line = re.sub(r"(^|\s)(#|--hash\b).*", "", raw_line).strip()
            option, value = found.groups() if (found := _OPTION.fullmatch(line)) else ("", line)
            if option in ("-r", "--requirement", "-c", "--constraint"):
                path = posixpath.normpath(posixpath.join(folder, _unquoted(value)))
                self.file(path, constraints=constraints or option.strip("-")[0] == "c")
            elif option in _INDEX_OPTIONS or (option in ("-f", "--find-links") and "://" in value):
                self.requirements.pip_options += [option, *_words(value, origin)]
            elif option not in ("", "-e", "--editable") or not value:
                continue
            elif local := _LOCAL_PROJECT.fullmatch(_unquoted(value).removeprefix("file:")):
                if not local[3] or self._applies(self._parse(f"folder;{local[3]}", origin)):
                    self.project(local[1], re.findall(r"[\w.-]+", local[2] or ""))
            else:
                self._add(value, origin, constraints)

    def project(self, folder: str, extras: Iterable[str]) -> None:
        folder = f"{posixpath.normpath(folder)}/".removeprefix("./")
        if folder and folder not in self._files:
            raise ValueError(f"The requirements name {folder}, which is not a folder of the repo.")
        self.add_buildable(folder)
        metadata = read_metadata(self._files, folder)
        for extra in ("", *map(canonicalize_name, extras)):
            if extra and extra not in metadata.extras:
                known = validation.nearest(extra, filter(None, metadata.extras))
                raise ValueError(f"The repo has no extra {extra!r}. {known}")
            if self._first_visit((folder, extra)):
                self.lines(metadata.extras.get(extra, ()), "the repo's metadata", folder)

    def add_buildable(self, folder: str) -> None:
        if build := read_metadata(self._files, folder).build:
            self.requirements.projects[folder] = build

    def _parse(self, text: str, origin: str) -> Requirement:
        egg = re.fullmatch(r"([\w+]+://.*)#egg=([\w.-]+).*", text)
        try:
            return Requirement(f"{egg[2]} @ {egg[1]}" if egg else text)
        except InvalidRequirement as error:
            raise ValueError(
                f"{text!r} in {origin} is not a valid requirement: "
                f"{str(error).splitlines()[0]}. Correct it, or name what is needed in "
                'requirements=, as "name==1.0" or "-r file.txt".'
            ) from None

    def _applies(self, wanted: Requirement) -> bool:
        return not wanted.marker or wanted.marker.evaluate(self._markers)

    def _add(self, text: str, origin: str, constraint: bool) -> None:
        wanted = self._parse(text, origin)
        if not self._applies(wanted):
            return
        wanted.marker = None
        if constraint:
            self.requirements.constraints.append(f"{wanted.name}{wanted.specifier}")
        elif canonicalize_name(wanted.name) == self._own_name:
            self.project("", wanted.extras)
        elif wanted not in self.requirements.packages:
            self.requirements.packages.append(wanted)

    def _first_visit(self, key: object) -> bool:
        first = key not in self._seen
        self._seen.add(key)
        return first
