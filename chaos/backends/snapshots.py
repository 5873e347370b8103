"""Running a world on a copy of its state, and coming back."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from chaos.core.errors import blame
from chaos.core.external_state import ExternalState
from chaos.core.values import plain
from chaos.core.world import World
from chaos.core.world_state import copy_attributes, detached


@dataclass(slots=True)
class StateCopy:
    state: Any


class Snapshots:
    """For state in attributes. A visit swaps them, so the live objects are never touched."""

    def __init__(self, world: World) -> None:
        self._world = world

    def view(self) -> Any:
        """The state as JSON data."""
        return plain(vars(self._world))

    def take(self) -> StateCopy:
        return StateCopy(copy_attributes(self._world, vars(self._world)))

    def view_and_take(self) -> tuple[Any, StateCopy]:
        return self.view(), self.take()

    def visit(self, other: StateCopy) -> AbstractContextManager[None]:
        """Make `other` the world's state for a while. It keeps what is done to it."""
        return _Swap(self._world, other.state)


@dataclass(slots=True)
class _Swap:
    world: World
    attributes: dict[str, Any]

    def __enter__(self, *error: object) -> None:
        self.world.__dict__, self.attributes = self.attributes, self.world.__dict__

    __exit__ = __enter__


class CustomSnapshots(Snapshots):
    """For a world that overrides `snapshot` and `restore`."""

    def view(self) -> Any:
        return self._seen(self._snapshot())

    def take(self) -> StateCopy:
        return StateCopy(detached(self._snapshot()))

    @contextmanager
    def visit(self, other: StateCopy) -> Iterator[None]:
        live = self.take()
        before = self._seen(live.state)
        self._restore(other.state)
        try:
            yield
        finally:
            other.state = self.take().state
            self._restore(live.state)
        if before != self._seen(other.state) == self.view():
            raise RuntimeError(
                f"{type(self._world).__name__}.restore(state) did not bring the state back: "
                "snapshot() still gives what it gave before the call."
            )

    def _seen(self, state: Any) -> Any:
        return plain(state)

    def _snapshot(self) -> Any:
        with blame(f"{type(self._world).__name__}.snapshot"):
            return self._world.snapshot()

    def _restore(self, state: Any) -> None:
        with blame(f"{type(self._world).__name__}.restore"):
            self._world.restore(state)


class ExternalSnapshots(CustomSnapshots):
    """For the user's own state, and any attributes that a subclass or a mock adds to it."""

    def __init__(self, world: World, outside: ExternalState) -> None:
        super().__init__(world)
        self._outside = outside

    def _seen(self, state: Any) -> Any:
        attributes, theirs = state
        return plain({**attributes, "state": theirs} if attributes else theirs)

    def _snapshot(self) -> Any:
        return World.snapshot(self._world), self._outside.take()

    def _restore(self, state: Any) -> None:
        World.restore(self._world, state[0])
        self._outside.put_back(state[1])


def snapshots_of(world: World) -> Snapshots:
    if world._chaos_external is not None:
        return ExternalSnapshots(world, world._chaos_external)
    return Snapshots(world) if type(world).snapshot is World.snapshot else CustomSnapshots(world)
