"""The states before and after the writes that really ran in a run's clean trials.

They say what a write would do, so that a trial need not run it to find out.
"""

from collections import deque
from dataclasses import dataclass
from typing import Any

from chaos.backends.likeness import masked
from chaos.backends.snapshots import StateCopy
from chaos.core.calls import PendingStep
from chaos.core.world_copy import detached

_MOST_KEPT = 256


@dataclass(frozen=True, slots=True)
class KeptState:
    """A state as the user's `snapshot=` gave it, and its view."""

    state: Any
    view: Any

    def copy(self) -> StateCopy:
        """Return a copy to visit, as the user's `restore=` may keep what it is given."""
        return StateCopy(detached(self.state))


@dataclass(frozen=True, slots=True)
class KnownWrite:
    tool: str
    operation: str
    before: KeptState
    after: KeptState
    reply: Any


class TwinWrites:
    def __init__(self) -> None:
        self._writes: deque[KnownWrite] = deque(maxlen=_MOST_KEPT)

    def add(self, step: PendingStep, before: KeptState, after: KeptState, reply: Any) -> None:
        if not any(each.before.view == before.view for each in self._of(step)):
            self._writes.append(KnownWrite(step.name, step.operation, before, after, reply))

    def find(self, step: PendingStep, view: Any) -> KnownWrite | None:
        """Return this write as it ran from this state, or from one with other ids and times."""
        writes = self._of(step)
        for each in writes:
            if each.before.view == view:
                return each
        wanted = masked(view) if writes else None
        return next((each for each in writes if masked(each.before.view) == wanted), None)

    def _of(self, step: PendingStep) -> list[KnownWrite]:
        call = step.name, step.operation
        return [each for each in self._writes if (each.tool, each.operation) == call]
