"""Finds what a repo and its tests require by reading its files, without running its code."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from chaos.core import validation
from chaos.core.documents import decode_text
from chaos.repo.files import Files
from chaos.repo.locks.loading import find_lock, load_lock, lock_error, lock_format, reading
from chaos.repo.locks.lock import Lock, Selection
from chaos.repo.locks.staleness import check_current
from chaos.repo.project_metadata import read_metadata
from chaos.repo.undeclared_requirements import find_needs

_TEST_NAMES = ("test", "tests", "testing")
_DEV_NAMES = ("dev", "develop", "development")
_FILE_PATTERNS = (
    *("requirements-{}.txt", "requirements_{}.txt", "{}-requirements.txt"),
    *("{}_requirements.txt", "requirements/{}.txt", "{}/requirements.txt"),
)
_METADATA = "the repo's metadata"
_HOST_PATH = re.compile(r"(-e +|\S+ @ )?(/|file:)(?!\S+\.whl\b)")
_OPTION = re.compile(r"(-[a-z]|--[a-z-]+)[ =]*(.*)")
_INDEX_OPTIONS = ("-i", "--index-url", "--extra-index-url", "--trusted-host", "--pre")
_LOCAL_PROJECT = re.compile(r"(\.[^\[;]*?|[\w-][\w. -]*/[\w./ -]*?)(?:\[(.*)\])?(?: *;(.*))?")


@dataclass
class RepoRequirements:
    packages: list[Requirement] = field(default_factory=list)
    """What pip resolves, with its dependencies."""
    constraints: list[str] = field(default_factory=list)
    pip_options: list[str] = field(default_factory=list)
    projects: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The repo's folders that pip can install, each with its build requirements."""
    vendored: list[str] = field(default_factory=list)
    """The paths of the required wheels that are kept in the repo."""
    lock: Lock | None = None
    locked: list[Requirement] = field(default_factory=list)
    """What the lock pins. It is complete, so pip installs it without resolving."""
    covers_tests: bool = False
    """Whether the repo or the user has said what the tests need."""


def find_requirements(
    files: Files, given: Sequence[str], markers: Mapping[str, str], *, infer: bool = False
) -> RepoRequirements:
    """Return the `given` requirements, or else those that the repo declares and locks.

    `markers` describe the sandbox's Python. Requirements that do not apply to it are left out.
    With `infer`, what the tests need is worked out if the repo neither lists nor locks it.
    """
    reader = _RequirementsReader(files, markers)
    if given:
        reader.lines(given, "requirements=", "")
        reader.add_buildable("")
    elif lock := find_lock(files):
        reader.file(lock)
    else:
        reader.defaults()
    found = reader.requirements
    found.covers_tests |= bool(given or found.lock)
    if infer and not found.covers_tests:
        reader.undeclared()
    # requirements= wins over the lock, and the lock over the repo's other files.
    chosen = {
        canonicalize_name(each.name) for each in reader.added_by_user if each.specifier or each.url
    }
    found.locked = [each for each in found.locked if canonicalize_name(each.name) not in chosen]
    pinned = {canonicalize_name(each.name) for each in found.locked}
    found.packages = [
        each
        for each in found.packages
        if canonicalize_name(each.name) not in pinned or each in reader.added_by_user
    ]
    found.constraints = [
        *(
            each
            for each in found.constraints
            if canonicalize_name(Requirement(each).name) not in pinned
        ),
        *(str(each) for each in found.locked if not each.url),
    ]
    return found


def _words(text: str, origin: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise ValueError(f"An option for pip in {origin} cannot be read: {error}.") from None


def _as_folder(path: str) -> str:
    return f"{posixpath.normpath(path)}/".removeprefix("./")


def _unquoted(path: str) -> str:
    return path[1:-1] if path[:1] == path[-1:] in ("'", '"') else path


class _RequirementsReader:
    def __init__(self, files: Files, markers: Mapping[str, str]) -> None:
        self.requirements = RepoRequirements()
        self._files = files
        self._markers = dict(markers)
        self._folders: dict[str, str] = {canonicalize_name(read_metadata(files, "").name): ""}
        self._seen: set[object] = set()
        self._selection = Selection(markers)
        self._for_tests: list[Requirement] = []
        self.added_by_user: list[Requirement] = []

    def defaults(self, workspace: Sequence[str] = ()) -> None:
        """Read what the root and the `workspace` folders need, and then what their tests need."""
        folders = dict.fromkeys(map(_as_folder, ("", *workspace)))
        for folder in folders:
            self.project(folder, ())
        if "requirements.txt" in self._files:
            self.file("requirements.txt")
        count = len(self._selection.packages)
        for folder in folders:
            self._test_requirements(folder)
        self._for_tests = self._selection.packages[count:]

    def _test_requirements(self, folder: str) -> None:
        own = read_metadata(self._files, folder)
        for names in (_TEST_NAMES, _DEV_NAMES):
            candidates = (folder + form.format(name) for name in names for form in _FILE_PATTERNS)
            paths = [path for path in candidates if path in self._files]
            extras = [name for name in names if name in own.extras]
            groups = [name for name in names if name in own.groups]
            for path in paths:
                self.file(path)
            self.project(folder, extras)
            for group in groups:
                self.lines(own.groups[group], _METADATA, folder)
            self._selection.extras.update(extras)
            self._selection.groups.update(groups)
            if paths or extras or groups:
                self.requirements.covers_tests = True
                return

    def undeclared(self) -> None:
        required = {str(canonicalize_name(each.name)) for each in self.requirements.packages}
        needs = find_needs(self._files, read_metadata(self._files, ""), required)
        self.project("", needs.extras)
        self.lines(needs.packages, _METADATA, "")

    def _lock(self, path: str) -> None:
        lock = self.requirements.lock = load_lock(path, self._files)
        self._folders = lock.folders | self._folders
        self.defaults(lock.workspace)
        with reading(path):
            lines = list(lock.select(self._selection))
        # pip would run the code in such a folder on the host.
        if outside := next(filter(_HOST_PATH.match, lines), None):
            raise lock_error(path, f"has {outside}, which is not a path from the repo's root")
        # A folder that only the lock names may declare more, which was not selected.
        selected = replace(self._selection, packages=[*self._selection.packages])
        self.lines(lines, path, "")
        found = self.requirements
        found.vendored += lock.vendored
        check_current(lock, selected, found.locked, self._for_tests)
        found.packages = [
            each for each in found.packages if canonicalize_name(each.name) not in lock.overridden
        ]

    def file(self, path: str, *, constraints: bool = False) -> None:
        if path not in self._files:
            texts = [name for name in self._files if name.endswith(".txt")]
            raise ValueError(f"The repo has no file {path}. {validation.nearest(path, texts)}")
        if not self._first_visit((path, constraints)):
            return
        if lock_format(path):
            self._lock(path)
        else:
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
                if local[3] and not self._applies(self._parse(f"folder;{local[3]}", origin)):
                    continue
                # pip reads a path from the working folder, and Poetry from the project's.
                path = posixpath.normpath(folder * (origin == _METADATA) + local[1].strip())
                if path.endswith(".whl") and path in self._files:
                    name, version, _, _ = parse_wheel_filename(posixpath.basename(path))
                    self.requirements.vendored.append(path)
                    self._add(f"{name}=={version}", origin, constraints)
                else:
                    self.project(path, re.findall(r"[\w.-]+", local[2] or ""))
            else:
                self._add(value, origin, constraints)

    def project(self, folder: str, extras: Iterable[str]) -> None:
        folder = _as_folder(folder)
        if folder and folder not in self._files:
            raise ValueError(f"The requirements name {folder}, which is not a folder of the repo.")
        self.add_buildable(folder)
        metadata = read_metadata(self._files, folder)
        for extra in ("", *map(canonicalize_name, extras)):
            if extra and extra not in metadata.extras:
                known = validation.nearest(extra, filter(None, metadata.extras))
                raise ValueError(f"The repo has no extra {extra!r}. {known}")
            if self._first_visit((folder, extra)):
                self.lines(metadata.extras.get(extra, ()), _METADATA, folder)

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
        elif (folder := self._folders.get(canonicalize_name(wanted.name))) is not None:
            self.project(folder, wanted.extras)
        elif lock_format(origin):
            self.requirements.locked.append(wanted)
        else:
            if origin == _METADATA:
                self._selection.packages.append(wanted)
            elif origin == "requirements=":
                self.added_by_user.append(wanted)
            if wanted not in self.requirements.packages:
                self.requirements.packages.append(wanted)

    def _first_visit(self, key: object) -> bool:
        first = key not in self._seen
        self._seen.add(key)
        return first
