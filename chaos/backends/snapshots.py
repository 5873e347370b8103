"""Copying a world's state, and running its tools on a copy."""

import marshal
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from chaos.backends.small_state_cache import SmallStates
from chaos.backends.state_json_cache import Scan, StateViewer, ViewCache, gc_paused
from chaos.core.errors import blame
from chaos.core.external_state import ExternalState
from chaos.core.world import World
from chaos.core.world_copy import copy_attributes, detached

_NO_CONTEXT = nullcontext()
_load_without_gc = gc_paused()(marshal.loads)


@dataclass(slots=True)
class StateCopy:
    """A copy of a world's state.

    Attributes:
        state: The copy, or None while it is only `marshalled`.
        marshalled: A state of built-in data. Most copies are never visited, and loading one
            takes several times as long as dumping it.
        scan: What the copy's next view starts from.
        first_view: The view of the state as it was copied, if that came at no cost.
    """

    state: Any
    marshalled: bytes | None = None
    scan: Scan | None = None
    first_view: Any = None


class Snapshots:
    """Snapshots of state that is kept in attributes. A visit swaps the world's `__dict__`."""

    def __init__(self, world: World, cache: ViewCache) -> None:
        self._world = world
        self._viewer = StateViewer(cache)

    def view(self) -> Any:
        """Return the state as JSON data, which must not be changed."""
        return self._viewer.view(self._world.__dict__)

    def take(self) -> StateCopy:
        attributes = self._world.__dict__
        dump, view = self._viewer.dump_and_view(attributes)
        if dump:
            return StateCopy(None, dump, self._viewer.last, view)
        with self.without_gc():
            return StateCopy(copy_attributes(self._world, attributes), None, self._viewer.last)

    def without_gc(self) -> AbstractContextManager[None]:
        """Return a context in which to make or try a copy. It matters only for a large state."""
        return gc_paused() if self._viewer.last else _NO_CONTEXT

    def visit(self, other: StateCopy) -> AbstractContextManager[None]:
        """Make a copy the world's state for a while. The copy keeps what is done to it."""
        if other.marshalled:
            load = _load_without_gc if other.scan else marshal.loads
            other.state, other.marshalled = load(other.marshalled), None
        return _Swap(self._world, self._viewer, other)


@dataclass(slots=True)
class _Swap:
    world: World
    viewer: StateViewer
    other: StateCopy

    def __enter__(self, *error: object) -> None:
        world, other = self.world, self.other
        world.__dict__, other.state = other.state, world.__dict__
        self.viewer.last, other.scan = other.scan, self.viewer.last

    __exit__ = __enter__


class CustomSnapshots(Snapshots):
    """Snapshots of a world that overrides `snapshot` and `restore`."""

    def view(self) -> Any:
        return self._view_of(self._snapshot())

    def take(self) -> StateCopy:
        return StateCopy(detached(self._snapshot()))

    @contextmanager
    def visit(self, other: StateCopy) -> Iterator[None]:
        live = self.take()
        before = self._view_of(live.state)
        self._restore(other.state)
        try:
            yield
        finally:
            other.state = self.take().state
            self._restore(live.state)
        if before != self._view_of(other.state) == self.view():
            raise RuntimeError(
                f"{type(self._world).__name__}.restore(state) did not bring the state back: "
                "snapshot() still gives what it gave before the call."
            )

    def _view_of(self, state: Any) -> Any:
        return self._viewer.view(state)

    def _snapshot(self) -> Any:
        with blame(f"{type(self._world).__name__}.snapshot"):
            return self._world.snapshot()

    def _restore(self, state: Any) -> None:
        with blame(f"{type(self._world).__name__}.restore"):
            self._world.restore(state)


class ExternalSnapshots(CustomSnapshots):
    """Snapshots of external state, with any attributes that a subclass or a mock adds to it."""

    def __init__(self, world: World, cache: ViewCache, external: ExternalState) -> None:
        super().__init__(world, cache)
        self._external = external

    @contextmanager
    def visit(self, other: StateCopy) -> Iterator[None]:
        queues = self._external.queues
        with queues.withholding() if queues else nullcontext(), super().visit(other):
            yield

    def state_and_view(self) -> tuple[Any, Any]:
        return (state := self._snapshot()), self._view_of(state)

    def view_of(self, copy: StateCopy) -> Any:
        return self._view_of(copy.state)

    def _view_of(self, state: Any) -> Any:
        attributes, external = state
        return self._viewer.view({**attributes, "state": external} if attributes else external)

    def _snapshot(self) -> Any:
        return World.snapshot(self._world), self._external.take()

    def _restore(self, state: Any) -> None:
        World.restore(self._world, state[0])
        self._external.put_back(state[1])


def snapshots_of(world: World, cache: ViewCache | None = None) -> Snapshots:
    """Return the right kind of snapshots for a world. With no cache, each view is made afresh."""
    cache = cache or ViewCache(is_large=False, small=SmallStates(is_on=False))
    if world._chaos_external is not None:
        return ExternalSnapshots(world, cache, world._chaos_external)
    kind = Snapshots if type(world).snapshot is World.snapshot else CustomSnapshots
    return kind(world, cache)
