"""What a goal may be told of its trial: the first state, and the calls."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from chaos.core.trajectory import Step


@dataclass(frozen=True)
class History:
    """The third argument of a goal that takes one.

    Attributes:
        first_state: A copy of the state before the agent started: of `world.state` if the world
            has `snapshot=` or `state=`, and otherwise of `world.snapshot()`.
        calls: The steps that the world carried out as asked, whatever the agent was told.
        steps: Every step, also those that were lost, altered or refused.
    """

    first_state: Any
    calls: tuple[Step, ...] = ()
    steps: tuple[Step, ...] = ()


def takes_history(goal: Callable[..., object]) -> bool:
    """Whether a goal needs a third argument. One that has a default is the goal's own."""
    try:
        parameters = inspect.signature(goal).parameters.values()
    except (TypeError, ValueError):
        return False
    positional = (p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))
    return sum(each.default is each.empty for each in positional) == 3
