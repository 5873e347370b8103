"""Making each trial of a run its own world."""

from chaos.backends.isolation_check import IsolationCheck
from chaos.core.error_replies import ErrorReader
from chaos.core.errors import blame
from chaos.core.scenario import Scenario
from chaos.core.seeding import SeededSources
from chaos.core.world import World


class WorldFactory:
    """What is the same for all of them is worked out once."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.kind = kind = scenario.world
        self.sharing = IsolationCheck(kind)
        self.errors = ErrorReader(scenario.is_error)
        outside = kind._chaos_external
        self.server = outside if outside and outside.upstream else None
        self.blocking = outside is not None or any(t.is_async for t in kind._chaos_tools.values())
        urls = (vars(each).get("base_url") for each in kind.__mro__)
        self._urls = tuple({url: None for url in urls if isinstance(url, str)})
        self._setting_up = blame(f"the set-up of {kind.__name__}")

    def make(self, draws: SeededSources) -> World:
        kind = self.kind
        with self._setting_up:
            world: World = kind.__new__(kind)
            world._chaos_sources = draws
            kind.__init__(world)
            world.setup()
        return world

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
        """Worlds that are combined keep their own hosts."""
        own = world.base_url
        return tuple(dict.fromkeys((own, *self._urls))) if isinstance(own, str) else self._urls
