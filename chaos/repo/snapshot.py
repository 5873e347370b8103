"""An immutable snapshot of a sandbox's contents, from which any number of sandboxes can start."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from packaging.utils import canonicalize_name

from chaos.repo.files import CACHES, Delta, File, Files, overlay
from chaos.repo.sandbox_home import PROJECT, WHEELS
from chaos.repo.wheel_index import WheelIndex

_DISTRIBUTION = re.compile(r"\.venv/lib/[^/]+/site-packages/([^/]+)-([^/-]+)\.dist-info/")


@dataclass(frozen=True, eq=False)
class SandboxSnapshot:
    home: str
    tree: Files
    """Files by path from home: the project with its `.git`, the environment and the wheels."""
    failing: Mapping[str, int | None] = field(default_factory=dict)
    """The tests that are forced to fail, each with its remaining runs. None means always."""
    timeout: float | None = None
    """The command timeout that a fault set."""
    disk_filler: str | None = None
    """The name of a file that takes up all the free disk space."""

    @cached_property
    def files(self) -> Files:
        """The repo's files, by path from its root."""
        return {name: file for path, file in self.tree.items() if (name := in_repo(path))}

    @cached_property
    def packages(self) -> Mapping[str, str]:
        return packages_in(self.tree)

    @cached_property
    def wheels(self) -> WheelIndex:
        paths = (path for path in self.tree if path.startswith(WHEELS))
        return WheelIndex({path.removeprefix(WHEELS): self.tree[path] for path in paths})

    def changed(self, delta: Delta) -> Self:
        return replace(self, tree=overlay(self.tree, delta))

    def tree_at(self, home: str) -> Files:
        """Return the tree rewritten for another home folder.

        Scripts and .pth files contain the path of home, which differs for each `local` sandbox.
        """
        if home == self.home:
            return self.tree
        old, new = os.fsencode(self.home), os.fsencode(home)
        moved = {
            p: replace(f, data=f.data.replace(old, new))
            for p, f in self._files_containing_home.items()
        }
        return {**self.tree, **moved}

    @cached_property
    def _files_containing_home(self) -> dict[str, File]:
        home = os.fsencode(self.home)
        outside = ((path, file) for path, file in self.tree.items() if path.startswith("."))
        return {path: f for path, f in outside if not path.endswith(".pyc") and home in f.data}


def in_repo(path: str) -> str | None:
    """Convert a path from home to a path in the repo. None for `.git`, caches and the rest."""
    if path.startswith(PROJECT) and CACHES.isdisjoint(path.split("/")):
        return path.removeprefix(PROJECT) or None
    return None


def packages_in(paths: Iterable[str]) -> dict[str, str]:
    """Installed versions, by normalised name."""
    folders = sorted(path for path in paths if path.endswith(".dist-info/"))
    found = filter(None, map(_DISTRIBUTION.fullmatch, folders))
    return {canonicalize_name(each[1]): each[2] for each in found}
