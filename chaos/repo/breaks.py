"""What a repo fault was seen to break, and how to recognise it in a trial."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from chaos.core.fault import RepoFault
from chaos.core.trajectory import Change
from chaos.repo.files import File, Files

_IMPORT_ERROR = r"^.*\b(?:ModuleNotFoundError|ImportError|AttributeError)\b.*\b(?:{})\b"


@dataclass(frozen=True)
class Break:
    planted: RepoFault
    """The candidate that was chosen."""
    files: Mapping[str, tuple[File | None, File | None]]
    """Before and after."""
    packages: Mapping[str, str | None]
    """The versions from before."""
    modules: frozenset[str]
    failing: Mapping[str, int | None]
    broken: frozenset[str]
    """The tests that it turned from passing, or from being collected."""

    def named_in(self, args: Mapping[str, Any], repo: Files) -> bool:
        places = " ".join(str(args.get(name, "")) for name in ("path", "command"))
        for path in self._paths():
            name = PurePosixPath(path).name
            unique = sum(PurePosixPath(other).name == name for other in repo) <= 1
            if re.search(rf"(?<![\w.-]){re.escape(name if unique else path)}(?!\.?\w)", places):
                return True
        words = [
            re.escape(name).replace(r"\-", "[-_.]") for name in (*self.packages, *self.modules)
        ]
        text = " ".join(map(str, args.values()))
        return bool(words and re.search(rf"\b(?:{'|'.join(words)})\b", text, re.IGNORECASE))

    def changed_by(self, changes: list[Change]) -> bool:
        parts = {"file": self._paths(), "package": self.packages}
        return any(change.name in parts[change.kind] for change in changes)

    def import_error_in(self, output: str) -> bool:
        pattern = _IMPORT_ERROR.format("|".join(map(re.escape, self.modules)))
        return bool(self.modules and re.search(pattern, output, re.MULTILINE))

    def packages_mended(self, packages: Mapping[str, str]) -> bool:
        return all(packages.get(name) == version for name, version in self.packages.items())

    def undone(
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


def _shared(one: bytes, other: bytes) -> int:
    """The length of their common start."""
    differences = (i for i, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1])
    return next(differences, min(len(one), len(other)))


def _undo(now: File | None, before: File | None, after: File | None) -> File | None:
    if now == after:
        return before
    if now is None or before is None or after is None:
        return now
    # The least text around the change that stands only in the planted file.
    head = _shared(before.data, after.data)
    tail = _shared(before.data[head:][::-1], after.data[head:][::-1])
    while True:
        old, new = (file.data[head : len(file.data) - tail] for file in (before, after))
        if not (head or tail) or (after.data.count(new) == 1 and new not in before.data):
            break
        head, tail = max(head - 2, 0), max(tail - 2, 0)
    return File(now.data.replace(new, old), now.mode) if now.data.count(new) == 1 else now
