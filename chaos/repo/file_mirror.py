"""The host's copy of a sandbox's files, and of every state that they have been seen in."""

from collections.abc import Mapping

from chaos.core.trajectory import Change
from chaos.repo.diffs import file_changes
from chaos.repo.files import Delta, File
from chaos.repo.sandbox_home import PROJECT
from chaos.repo.snapshot import SandboxSnapshot, in_repo, packages_in


class FileMirror:
    """Each update keeps only what it overwrote, so its cost does not grow with the repo."""

    def __init__(self, snapshot: SandboxSnapshot, home: str) -> None:
        self.tree = dict(snapshot.tree_at(home))
        self.files = dict(snapshot.files)
        self._overwritten: list[Delta] = []
        self._packages = [snapshot.packages]

    @property
    def position(self) -> int:
        return len(self._overwritten)

    @property
    def packages(self) -> Mapping[str, str]:
        return self._packages[-1]

    def packages_at(self, position: int) -> Mapping[str, str]:
        return self._packages[position]

    def update(self, delta: Delta) -> None:
        before = {path: old for path, new in delta.items() if (old := self.tree.get(path)) != new}
        for path, file in delta.items():
            _set(self.tree, path, file)
        for path in before:
            if name := self._name(path):
                _set(self.files, name, delta[path])
        if before:
            self._overwritten.append(before)
            installed = any(path.endswith(".dist-info/") for path in before)
            self._packages.append(packages_in(self.tree) if installed else self.packages)

    def delta_to(self, position: int) -> dict[str, File | None]:
        """What would have to be written to be there again."""
        then: dict[str, File | None] = {}
        for overwritten in reversed(self._overwritten[position:]):
            then |= overwritten
        return {path: file for path, file in then.items() if self.tree.get(path) != file}

    def files_since(self, position: int) -> dict[str, tuple[File | None, File | None]]:
        """The repo's files that differ, as they were and as they are."""
        names = ((self._name(path), old) for path, old in self.delta_to(position).items())
        return {
            name: (old, self.files.get(name)) for name, old in names if name and name[-1] != "/"
        }

    def changes_since(self, position: int) -> list[Change]:
        before, after = self._packages[position], self.packages
        return file_changes(self.files_since(position)) + [
            Change("package", name, f"{after[name]} installed" if name in after else "removed")
            for name in (sorted({*before, *after}) if before is not after else ())
            if before.get(name) != after.get(name)
        ]

    def _name(self, path: str) -> str | None:
        """As `in_repo`, but a virtual environment that the agent makes is no part of the repo."""
        name = in_repo(path)
        top = name and name.partition("/")[0] + "/"
        return None if top not in self.files and f"{PROJECT}{top}pyvenv.cfg" in self.tree else name


def _set(files: dict[str, File], path: str, file: File | None) -> None:
    if file is None:
        files.pop(path, None)
    else:
        files[path] = file
