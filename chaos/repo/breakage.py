"""What a repo fault was seen to break, and how to recognise it in a trial."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any, Self

from chaos.core.trajectory import Change, Origin
from chaos.repo.diffs import shared_ends
from chaos.repo.file_mirror import FileMirror
from chaos.repo.files import File, Files
from chaos.repo.wheel_index import WheelIndex

_IMPORT_ERROR = r"^.*\b(?:ModuleNotFoundError|ImportError|AttributeError)\b.*\b(?:{})\b"


@dataclass(frozen=True)
class Breakage:
    files: Mapping[str, tuple[File | None, File | None]]
    """Without the fault, and with it."""
    packages: Mapping[str, str | None]
    """The versions without the fault."""
    modules: frozenset[str]
    failing: Mapping[str, int | None] = field(default_factory=dict)
    broken_tests: frozenset[str] = frozenset()
    """The tests that it turned from passing, or from being collected."""
    symptom: str = ""
    reaction: str = ""

    @classmethod
    def between(cls, mirror: FileMirror, position: int, index: WheelIndex) -> Self:
        """The difference from an earlier state of the repo, taken as the one without the fault."""
        files = {
            path: pair for path, pair in mirror.files_since(position).items() if _differ(*pair)
        }
        had, has = mirror.packages_at(position), mirror.packages
        packages = {name: had.get(name) for name in {*had, *has} if had.get(name) != has.get(name)}
        return cls(files, packages, frozenset(m for name in packages for m in index.modules(name)))

    @property
    def sandbox_only(self) -> bool:
        """Whether nothing of it can reach grading."""
        return not (self.files or self.packages or self.failing)

    @property
    def origin(self) -> Origin:
        if self.files or self.packages:
            return Origin.PLANTED
        return Origin.TEST if self.failing else Origin.SANDBOX

    def mentioned_in(self, args: Mapping[str, Any], repo: Files) -> bool:
        places = " ".join(str(args.get(name, "")) for name in ("path", "command"))
        for path in self._paths():
            name = PurePosixPath(path).name
            unique = sum(PurePosixPath(other).name == name for other in repo) <= 1
            if re.search(rf"(?<![\w.-]){re.escape(name if unique else path)}(?!\.?\w)", places):
                return True
        if self.reaction and re.search(self.reaction, places):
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
        """The repo as it would be without the fault. None if nothing of the fault is left."""
        other_files: dict[str, File | None] = dict(files)
        for path, (before, after) in self.files.items():
            other_files[path] = _undo(files.get(path), before, after)
        kept_files = {path: file for path, file in other_files.items() if file}
        kept = {name: version for name, version in {**packages, **self.packages}.items() if version}
        return None if (kept_files, kept) == (files, packages) else (kept_files, kept)

    def _paths(self) -> list[str]:
        return [*self.files, *(test.partition("::")[0] for test in self.failing)]


def _differ(before: File | None, after: File | None) -> bool:
    """A file that was only locked is unlocked again in grading."""
    if before is None or after is None:
        return True
    return before.data != after.data or bool((before.mode ^ after.mode) & ~0o222)


def _undo(now: File | None, before: File | None, after: File | None) -> File | None:
    if now == after:
        return before
    if now is None or before is None or after is None:
        return now
    # The least text around the change that stands only in the planted file.
    head, tail = shared_ends(before.data, after.data)
    while True:
        old, new = (file.data[head : len(file.data) - tail] for file in (before, after))
        if not (head or tail) or (after.data.count(new) == 1 and new not in before.data):
            break
        head, tail = max(head - 2, 0), max(tail - 2, 0)
    return File(now.data.replace(new, old), now.mode) if now.data.count(new) == 1 else now
