"""A scenario that is set up once, for trials that each depend on how earlier ones went."""

import contextvars
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from chaos.core.fault import Fault
from chaos.core.scenario import Scenario
from chaos.core.trajectory import Trajectory
from chaos.engine.options import Options
from chaos.engine.planning import Plays, aim, make_plan
from chaos.engine.play import Past, Plan, Play
from chaos.engine.pool import Pool, free_the_loop
from chaos.repo.scenario import RepoScenario
from chaos.scoring.trial import Trial, score

if TYPE_CHECKING:
    from chaos.llm.cassette import Exchange


@dataclass(frozen=True)
class Order:
    name: str
    """What a recording keeps it under."""
    seed: int
    faults: Sequence[Fault] = ()
    past: Past = field(default_factory=Past)
    index: int = 0
    changes: Mapping[str, Any] = field(default_factory=dict)
    """To the plan, such as another agent."""
    never_a_twin: bool = False
    """It is a trial even if it has no fault, as in `run`."""


@dataclass(frozen=True)
class Played:
    trial: Trial
    exchanges: "Sequence[Exchange]"


class Rig:
    def __init__(self, scenario: Scenario | RepoScenario, plan: Plan, concurrency: int) -> None:
        self.concurrency = concurrency
        self.twin_first = plan.twin_first
        self._scenario = scenario
        self._plan = plan

    def play(
        self, orders: Sequence[Order], ended: Callable[[Play, Trajectory], None] | None = None
    ) -> list[Played]:
        """`ended` hears of each as it ends, even if a later one is cut short."""
        __tracebackhide__ = True
        plays = [self._play(order) for order in orders]
        kept: dict[Play, Trajectory] = {}

        def keep(play: Play, trajectory: Trajectory) -> None:
            kept[play] = trajectory
            if ended:
                ended(play, trajectory)

        if plays:
            pool = Pool(min(self.concurrency, len(plays)))
            pool.play(iter(plays), keep)
            pool.warn_of_abandoned()
        return [
            Played(score(kept[play], order.past.twin), play.exchanges)
            for order, play in zip(orders, plays, strict=True)
        ]

    def _play(self, order: Order) -> Play:
        aims, model_faults = aim(self._scenario, order.faults)
        plan = replace(self._plan, faults=order.faults, aims=aims, model_faults=model_faults)
        plan = replace(plan, **order.changes)
        faulted = bool(order.faults) or order.never_a_twin
        return Play(
            plan, order.index, order.seed, faulted=faulted, past=order.past, name=order.name
        )


@contextmanager
def set_up(
    agent: Callable[..., Any],
    scenario: Scenario | RepoScenario,
    options: Options,
    planted: Sequence[Fault] = (),
    *,
    most_trials: int,
) -> Iterator[Rig]:
    """The repo faults among `planted` are in every trial that has any fault."""
    options.host.play_alone("a gate, exploration or rescue")
    free_the_loop()
    with ExitStack() as cleanup:
        plan = make_plan(
            agent,
            scenario,
            planted,
            options=options,
            plays=Plays(most_trials, options.concurrency),
            context=contextvars.copy_context(),
            loop=None,
            cleanup=cleanup,
        )
        yield Rig(scenario, plan, options.concurrency)
