"""Running a world on a copy of its state, and coming back."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from chaos.core.data import plain
from chaos.core.errors import blame
from chaos.core.state import MUTABLE, copy_attributes
from chaos.core.world import World


@dataclass(slots=True)
class Copy:
    state: Any


class Copies:
    """For state in attributes. A visit swaps them, so the live objects are never touched."""

    def __init__(self, world: World) -> None:
        self._world = world

    def view(self) -> Any:
        """The state as JSON data."""
        return plain(vars(self._world))

    def take(self) -> Copy:
        return Copy(copy_attributes(self._world, vars(self._world)))

    @contextmanager
    def visit(self, other: Copy) -> Iterator[None]:
        """Make `other` the world's state for a while. It keeps what is done to it."""
        live, self._world.__dict__ = self._world.__dict__, other.state
        try:
            yield
        finally:
            self._world.__dict__ = live


class SnapshotCopies(Copies):
    """For a world that overrides `snapshot` and `restore`."""

    def view(self) -> Any:
        return plain(self._snapshot())

    def take(self) -> Copy:
        state = self._snapshot()
        if isinstance(state, MUTABLE):  # It may be the live container itself.
            with suppress(Exception):
                state = copy.deepcopy(state)
        return Copy(state)

    @contextmanager
    def visit(self, other: Copy) -> Iterator[None]:
        live = self.take()
        before = plain(live.state)
        self._restore(other.state)
        try:
            yield
        finally:
            other.state = self.take().state
            self._restore(live.state)
        if before != plain(other.state) == self.view():
            raise RuntimeError(
                f"{type(self._world).__name__}.restore(state) did not bring the state back: "
                "snapshot() still gives what it gave before the call."
            )

    def _snapshot(self) -> Any:
        with blame(f"{type(self._world).__name__}.snapshot"):
            return self._world.snapshot()

    def _restore(self, state: Any) -> None:
        with blame(f"{type(self._world).__name__}.restore"):
            self._world.restore(state)


def copies_of(world: World) -> Copies:
    return Copies(world) if type(world).snapshot is World.snapshot else SnapshotCopies(world)
