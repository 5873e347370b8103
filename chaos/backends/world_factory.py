"""Creating a fresh world for each trial of a run."""

from collections.abc import Mapping
from typing import Any

from chaos.backends.isolation_check import IsolationCheck
from chaos.backends.snapshots import Snapshots, snapshots_of
from chaos.backends.state_json_cache import ViewCache, gc_paused
from chaos.backends.twin_writes import TwinWrites
from chaos.core.error_replies import ErrorReader, holds_error
from chaos.core.errors import blame, note_blame
from chaos.core.history import takes_history
from chaos.core.scenario import Scenario
from chaos.core.seeding import SeededSources
from chaos.core.trajectory import Failure
from chaos.core.values import texts_in
from chaos.core.world import World
from chaos.core.world_source import WorldSource


class WorldFactory:
    """Creates a run's worlds, and holds what all of them have in common."""

    def __init__(self, scenario: Scenario, source: WorldSource) -> None:
        self.scenario = scenario
        self.goal_takes_history = takes_history(scenario.goal)
        self.kind = kind = source.kind
        self._source = source
        self.isolation = IsolationCheck(kind)
        self.twin_writes = TwinWrites()
        self.unrepeatable_reads: set[str] = set()
        self._views = ViewCache()
        self.changes_between = self._views.small.changes
        self._errors = ErrorReader(scenario.is_error)
        external = kind._chaos_external
        self.blocking = external is not None or any(t.is_async for t in kind._chaos_tools.values())
        urls = (vars(each).get("base_url") for each in kind.__mro__)
        self._urls = tuple({url: None for url in urls if isinstance(url, str)})
        # `World.__new__` would make seeded sources, only for them to be replaced.
        self._new = super(World, kind).__new__ if kind.__new__ is World.__new__ else kind.__new__

    def make(self, sources: SeededSources) -> World:
        if self._views.is_large and self.kind._chaos_external is None:
            with gc_paused():
                return self._set_up(sources)
        return self._set_up(sources)

    def _set_up(self, sources: SeededSources) -> World:
        kind = self.kind
        world = self._source.build(sources) if self._source.builds_instances else None
        if world is not None and world._chaos_is_set_up:
            return world
        try:
            if world is None:
                world = self._new(kind)
                world._chaos_sources, world._chaos_setups = sources, None
                kind.__init__(world)
            world.setup()
        except Exception as error:
            note_blame(error, f"the set-up of {kind.__name__}")
            raise
        return world

    def snapshots(self, world: World) -> Snapshots:
        """Return the snapshots of a new trial's world, after checking that it can be copied."""
        snapshots = snapshots_of(world, self._views)
        if type(snapshots) is Snapshots:
            self.isolation.add(world)
        return snapshots

    def read_error(self, reply: Any, args: Mapping[str, Any], view: Any) -> Failure | None:
        """Return the error that a reply reports, unless it only echoes the arguments or state."""
        if self.scenario.is_error is not None:
            return self._errors.read(reply, None)
        if not holds_error(reply, None):  # Only the few that look like errors need the state.
            return None
        return self._errors.read(reply, [args, [*texts_in(view)]])

    def task(self, world: World) -> str:
        task = self.scenario.task
        if isinstance(task, str):
            return task
        with blame("the scenario's task"):
            text = task(world)
            if not isinstance(text, str):
                raise TypeError(f"The task must give text, not {text!r:.200}.")
        return text

    def base_urls(self, world: World) -> tuple[str, ...]:
        """Return the world's base URL, and those of the worlds that it inherits from."""
        own = world.base_url
        return tuple(dict.fromkeys((own, *self._urls))) if isinstance(own, str) else self._urls
