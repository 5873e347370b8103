"""Finding a goal that cannot fail: it holds although a write was lost, and held from the start."""

from collections.abc import Callable, Sequence

from chaos.backends.goal_history import copy_state
from chaos.backends.snapshots import Snapshots
from chaos.backends.world_factory import WorldFactory
from chaos.core.calls import PendingStep
from chaos.core.clock import Clock
from chaos.core.history import History
from chaos.core.same_as_twin import SameAsTwin
from chaos.core.seeding import SeededSources
from chaos.core.trajectory import LOST, walk_steps
from chaos.core.world import World


def ends_on_a_lost_write(steps: Sequence[PendingStep]) -> bool:
    """Whether a write was lost, and none landed after it."""
    for step in reversed(steps):
        if step.effect in LOST:
            return True
        if step.inner_faults and not step.absorbed:
            return any(each.effect in LOST for each in walk_steps(step.inner))
        if step.changes and step.tool and step.tool.writes:
            break
    return False


def goal_holds_initially(
    worlds: WorldFactory,
    world: World,
    snapshots: Snapshots,
    steps: Sequence[PendingStep],
    seed: int,
) -> bool:
    """Whether the goal holds in a trial's world as it was set up, with an empty answer."""
    goal, external = worlds.scenario.goal, world._chaos_external
    if isinstance(goal, SameAsTwin):
        return False  # `ScenarioChecks.judge` has already checked this.
    if not any(step.changes for step in steps):
        return _holds_with_no_answer(worlds, world)
    if external and not (external.reset or external.restore):
        return False
    left = snapshots.take() if external and external.restore else None
    holds = _holds_with_no_answer(worlds, worlds.make(SeededSources(seed, Clock(seed))))
    if external and left:
        external.put_back(left.state[1])
    return holds


def _holds_with_no_answer(worlds: WorldFactory, world: World) -> bool:
    goal: Callable[..., object] = worlds.scenario.goal
    more = [History(copy_state(world))] if worlds.goal_takes_history else []
    try:
        return bool(goal(world, "", *more))
    except Exception:  # It needs an answer, or a record that only the agent would make.
        return False
