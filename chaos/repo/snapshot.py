"""All that a sandbox holds, as a value from which any number of sandboxes can start."""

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
    """By path from home: the project with its git folder, the environment and the wheels."""
    failing: Mapping[str, int | None] = field(default_factory=dict)
    """Tests that are made to fail, and in how many more runs. None is for ever."""
    timeout: float | None = None
    """A fault's limit on the time of a command."""
    ballast: str | None = None
    """The name of a file that takes all the room left on the disk."""

    @cached_property
    def files(self) -> Files:
        """The repo."""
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
        """Scripts and path files name their home, and a `local` sandbox's is its own."""
        if home == self.home:
            return self.tree
        old, new = os.fsencode(self.home), os.fsencode(home)
        moved = {p: replace(f, data=f.data.replace(old, new)) for p, f in self._naming_home.items()}
        return {**self.tree, **moved}

    @cached_property
    def _naming_home(self) -> dict[str, File]:
        home = os.fsencode(self.home)
        outside = ((path, file) for path, file in self.tree.items() if path.startswith("."))
        return {path: f for path, f in outside if not path.endswith(".pyc") and home in f.data}


def in_repo(path: str) -> str | None:
    """The repo's name for a path from home. None if it is elsewhere, or git's, or a cache."""
    if path.startswith(PROJECT) and CACHES.isdisjoint(path.split("/")):
        return path.removeprefix(PROJECT) or None
    return None


def packages_in(paths: Iterable[str]) -> dict[str, str]:
    """Installed versions, by normalised name."""
    folders = sorted(path for path in paths if path.endswith(".dist-info/"))
    found = filter(None, map(_DISTRIBUTION.fullmatch, folders))
    return {canonicalize_name(each[1]): each[2] for each in found}
