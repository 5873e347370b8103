"""Building the `History` that a goal of three arguments is given."""

from collections.abc import Callable, Sequence
from typing import Any

from chaos.core.calls import PendingStep
from chaos.core.copying import deep_copy
from chaos.core.errors import blame
from chaos.core.history import History
from chaos.core.tool import RESERVED_TOOLS
from chaos.core.trajectory import LOST, Effect, walk_steps
from chaos.core.world import World


def copy_state(world: World) -> Any:
    """Return a copy of the state that later writes cannot change."""
    external = world._chaos_external
    with blame("copying the first state for the goal"):
        if external is None:
            return deep_copy(world.snapshot(), {id(world): world})
        return deep_copy(external.take(), {}) if external.snapshot else World.snapshot(world)


def history_of(
    first_state: Any, steps: Sequence[PendingStep], was_refused: Callable[[PendingStep], bool]
) -> History:
    """`was_refused` finds the refusals that a step's effect does not show, such as error text."""
    frozen = [(step, step.freeze()) for step in steps]
    calls = (done for step, done in frozen if _ran_as_asked(step) and not was_refused(step))
    return History(first_state, tuple(calls), tuple(done for _, done in frozen))


def _ran_as_asked(step: PendingStep) -> bool:
    if step.name in RESERVED_TOOLS or step.paused:
        return False
    inner = () if step.absorbed else walk_steps(step.inner)
    if any(each.effect in (*LOST, Effect.ALTERED) for each in inner):
        return False
    return step.effect in (Effect.APPLIED, Effect.DEFERRED)
