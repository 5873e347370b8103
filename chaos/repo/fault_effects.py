"""What a fault changed and broke in a repo, and how to recognise that in a trial's steps."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any, Self

from chaos.core.agent_tools import COMMAND_ARGUMENTS, PATH_ARGUMENTS
from chaos.core.trajectory import Change, Origin
from chaos.repo.diffs import common_affix_lengths
from chaos.repo.file_mirror import FileMirror
from chaos.repo.files import File, Files
from chaos.repo.wheel_index import WheelIndex

_TARGETS = (*PATH_ARGUMENTS, *COMMAND_ARGUMENTS, "commands")
_IMPORT_ERROR = r"^.*\b(?:ModuleNotFoundError|ImportError|AttributeError)\b.*\b(?:{})\b"


@dataclass(frozen=True)
class Breakage:
    """The files, packages and tests that one fault affected."""

    files: Mapping[str, tuple[File | None, File | None]]
    """Each changed file, as a pair: without the fault, and with it."""
    packages: Mapping[str, str | None]
    """The version of each changed package without the fault."""
    modules: frozenset[str]
    failing: Mapping[str, int | None] = field(default_factory=dict)
    broken_tests: frozenset[str] = frozenset()
    """The tests that no longer pass, or are no longer collected, because of the fault."""
    symptom: str = ""
    reaction: str = ""

    @classmethod
    def between(cls, mirror: FileMirror, position: int, index: WheelIndex) -> Self:
        """Build it from all that changed since `position`, the state without the fault."""
        files = {
            path: pair for path, pair in mirror.files_since(position).items() if _differ(*pair)
        }
        before, after = mirror.packages_at(position), mirror.packages
        packages = {
            name: before.get(name)
            for name in {*before, *after}
            if before.get(name) != after.get(name)
        }
        return cls(files, packages, frozenset(m for name in packages for m in index.modules(name)))

    @property
    def sandbox_only(self) -> bool:
        """Whether the fault affects only the sandbox, and so cannot reach grading."""
        return not (self.files or self.packages or self.failing)

    @property
    def origin(self) -> Origin:
        if self.files or self.packages:
            return Origin.PLANTED
        return Origin.TEST if self.failing else Origin.SANDBOX

    def mentioned_in(self, args: Mapping[str, Any], repo: Files) -> bool:
        """Return whether a call's arguments name a file, package or test that the fault affects."""
        targets = " ".join(str(args.get(name, "")) for name in _TARGETS)
        for path in self._paths():
            name = PurePosixPath(path).name
            unique = sum(PurePosixPath(other).name == name for other in repo) <= 1
            if re.search(rf"(?<![\w.-]){re.escape(name if unique else path)}(?!\.?\w)", targets):
                return True
        if self.reaction and re.search(self.reaction, targets):
            return True
        words = [
            re.escape(name).replace(r"\-", "[-_.]") for name in (*self.packages, *self.modules)
        ]
        text = " ".join(map(str, args.values()))
        return bool(words and re.search(rf"\b(?:{'|'.join(words)})\b", text, re.IGNORECASE))

    def changed_by(self, changes: tuple[Change, ...]) -> bool:
        parts = {"file": self._paths(), "package": self.packages}
        return any(change.name in parts[change.kind] for change in changes)

    def import_error_in(self, output: str) -> bool:
        pattern = _IMPORT_ERROR.format("|".join(map(re.escape, self.modules)))
        return bool(self.modules and re.search(pattern, output, re.MULTILINE))

    def packages_restored(self, packages: Mapping[str, str]) -> bool:
        return all(packages.get(name) == version for name, version in self.packages.items())

    def reverted(
        self, files: Files, packages: Mapping[str, str]
    ) -> tuple[dict[str, File], dict[str, str]] | None:
        """Return the files and packages without the fault, or None if none of it is left."""
        reverted_files: dict[str, File | None] = dict(files)
        for path, (before, after) in self.files.items():
            reverted_files[path] = _revert_file(files.get(path), before, after)
        kept_files = {path: file for path, file in reverted_files.items() if file}
        kept = {name: version for name, version in {**packages, **self.packages}.items() if version}
        return None if (kept_files, kept) == (files, packages) else (kept_files, kept)

    def _paths(self) -> list[str]:
        return [*self.files, *(test.partition("::")[0] for test in self.failing)]


def _differ(before: File | None, after: File | None) -> bool:
    """Compare two versions of a file. Write permission is ignored, as grading restores it."""
    if before is None or after is None:
        return True
    return before.data != after.data or bool((before.mode ^ after.mode) & ~0o222)


def _revert_file(current: File | None, before: File | None, after: File | None) -> File | None:
    """Undo the change from `before` to `after` in `current`, keeping later edits."""
    if current == after:
        return before
    if current is None or before is None or after is None:
        return current
    # Widen the changed region until it occurs only in the planted file, and only once.
    head, tail = common_affix_lengths(before.data, after.data)
    while True:
        old, new = (file.data[head : len(file.data) - tail] for file in (before, after))
        if not (head or tail) or (after.data.count(new) == 1 and new not in before.data):
            break
        head, tail = max(head - 2, 0), max(tail - 2, 0)
    return (
        File(current.data.replace(new, old), current.mode)
        if current.data.count(new) == 1
        else current
    )
