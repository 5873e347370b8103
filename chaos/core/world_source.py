"""What a scenario's `world` may be: a `World` subclass, or a factory that is called for one."""

import inspect
from collections.abc import Callable
from weakref import WeakValueDictionary

from chaos.core import validation
from chaos.core.clock import Clock
from chaos.core.errors import blame
from chaos.core.seeding import SeededSources
from chaos.core.world import World, next_sources

WorldOrFactory = type[World] | Callable[[], World | type[World]]
_given: WeakValueDictionary[int, World] = WeakValueDictionary()


class WorldSource:
    """A run's class of world. A factory is called once to learn it.

    Attributes:
        builds_instances: Whether the factory gives instances, and so is called for each trial.
    """

    def __init__(self, world: WorldOrFactory) -> None:
        self._factory = world
        made = world if isinstance(world, type) else self._call(SeededSources(0, Clock(0)))
        self.builds_instances = isinstance(made, World)
        self.kind: type[World] = type(made) if isinstance(made, World) else made
        check_world(self.kind)

    def build(self, sources: SeededSources) -> World:
        """Return the factory's instance for one trial, which may not have been set up yet."""
        made, first = self._call(sources), self.kind
        alike = isinstance(made, World) and made._chaos_tools.keys() == first._chaos_tools.keys()
        if not isinstance(made, World) or not alike:
            raise TypeError(
                f"The world's factory gave an instance of {first.__name__}, and then {made!r:.80}. "
                "It must give the same kind of world each time."
            )
        if made._chaos_external is not first._chaos_external:
            raise TypeError(
                f"The world's factory must return the class {first.__name__}, not an instance of "
                "it, as a run keeps one set of hooks."
            )
        return made

    def _call(self, sources: SeededSources) -> World | type[World]:
        token = next_sources.set(sources)
        try:
            with blame("the world's factory"):
                made = self._factory()
        finally:
            next_sources.reset(token)
        if isinstance(made, World):
            _check_new(made)
            return made
        if isinstance(made, type) and issubclass(made, World):
            return made
        if inspect.iscoroutine(made):
            made.close()
        raise TypeError(
            f"The world's factory must return a chaos.World or a subclass of it, not {made!r:.80}. "
            "To make a world of your own functions, return chaos.function_world(...)."
        )


def check_world(world: object) -> None:
    if isinstance(world, World):
        name = type(world).__name__
        raise TypeError(
            f"Pass the class {name}, not {name}(): each trial makes its own world. If it takes "
            f"arguments, pass a factory: lambda: {name}(...)."
        )
    if callable(world) and not isinstance(world, type):
        validation.function("world, if it is not a class,", world)
    elif not (isinstance(world, type) and issubclass(world, World)):
        raise TypeError(
            f"world must be a subclass of chaos.World, or a function that gives one, not {world!r}."
        )
    elif (world.snapshot is World.snapshot) != (world.restore is World.restore):
        raise TypeError(f"{world.__name__} must override both snapshot and restore, or neither.")


def _check_new(world: World) -> None:
    if id(world) in _given:
        name = type(world).__name__
        raise TypeError(
            f"The world's factory returned the same {name} twice, so one trial's writes could meet "
            f"the next one's goal. Make a new one each time: lambda: {name}(...)."
        )
    _given[id(world)] = world
