"""Keeps the parts of faults' scripts that wait for a message of the user, and runs them."""

from collections.abc import Callable
from typing import NamedTuple

from chaos.core.calls import PendingStep, Work
from chaos.core.trajectory import Change
from chaos.engine.active_fault import ActiveFault
from chaos.engine.context import TrialContext


class LaterScript(NamedTuple):
    message: int
    active: ActiveFault
    step: PendingStep
    start: Callable[[], Work]


class LaterScripts(list[LaterScript]):
    """What such a script does is recorded on the step that left it, as for a delayed write."""

    __slots__ = ()

    def run(
        self, message: int, context: TrialContext
    ) -> tuple[tuple[int, ...], tuple[Change, ...]]:
        """Run the scripts that wait for this message. Return the faults that fired, and changes."""
        fired: list[int] = []
        changes: list[Change] = []
        for _, active, step, start in [each for each in self if each.message == message]:
            if active.used_up and active.index not in step.faults:
                continue
            outer = context.steps[step.number - 1]
            known = len(outer.changes)
            for wait in start():
                if isinstance(wait, float) and wait > 0:  # A tool of the agent's is still running.
                    context.lock.release()
                    try:
                        context.sleep(wait)
                    finally:
                        context.lock.acquire()
            if active.index in step.faults:
                fired.append(active.index)
                changes += outer.changes[known:]
                if active.index not in outer.faults:
                    outer.faults += (active.index,)
                    outer.inner_faults += (active.index,)
        return tuple(dict.fromkeys(fired)), tuple(changes)
