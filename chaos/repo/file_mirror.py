"""The host's copy of a sandbox's files, with their history."""

from collections.abc import Mapping

from chaos.core.trajectory import Change
from chaos.repo.diffs import file_changes
from chaos.repo.files import Delta, File
from chaos.repo.sandbox_home import PROJECT
from chaos.repo.snapshot import SandboxSnapshot, in_repo, packages_in


class FileMirror:
    """The current files of a sandbox, and an undo log of the updates to them.

    A position is an index into that log. Each entry holds only what an update overwrote, so its
    cost does not grow with the repo.
    """

    def __init__(self, snapshot: SandboxSnapshot, home: str) -> None:
        self.tree = dict(snapshot.tree_at(home))
        self.files = dict(snapshot.files)
        self._undo_log: list[Delta] = []
        self._packages = [snapshot.packages]

    @property
    def position(self) -> int:
        return len(self._undo_log)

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
            if name := self._repo_path(path):
                _set(self.files, name, delta[path])
        if before:
            self._undo_log.append(before)
            installed = any(path.endswith(".dist-info/") for path in before)
            self._packages.append(packages_in(self.tree) if installed else self.packages)

    def delta_to(self, position: int) -> dict[str, File | None]:
        """Return the writes and removals that would restore the state at `position`."""
        delta: dict[str, File | None] = {}
        for overwritten in reversed(self._undo_log[position:]):
            delta |= overwritten
        return {path: file for path, file in delta.items() if self.tree.get(path) != file}

    def files_since(self, position: int) -> dict[str, tuple[File | None, File | None]]:
        """Return the repo's files that changed since `position`, each as an (old, new) pair."""
        names = ((self._repo_path(path), old) for path, old in self.delta_to(position).items())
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

    def _repo_path(self, path: str) -> str | None:
        """Return `in_repo(path)`, or None inside a virtual environment that the agent made."""
        name = in_repo(path)
        top = name and name.partition("/")[0] + "/"
        return None if top not in self.files and f"{PROJECT}{top}pyvenv.cfg" in self.tree else name


def _set(files: dict[str, File], path: str, file: File | None) -> None:
    if file is None:
        files.pop(path, None)
    else:
        files[path] = file
