"""What a trial's twin says about a call that cannot be tried on a copy of the state."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from typing import Any

from chaos.backends.likeness import alike
from chaos.core.calls import PendingStep
from chaos.core.equality import same
from chaos.core.trajectory import Effect, Step, Trajectory, walk_steps


class NoBelievableReply(LookupError):
    """Raised when a fault voids a write, and neither it nor the twin supplies a reply."""


class TwinCalls:
    def __init__(self, twin: Trajectory | None) -> None:
        self._steps = twin.steps if twin else ()

    @cached_property
    def _by_tool(self) -> dict[str, list[Step]]:
        calls: dict[str, list[Step]] = {}
        for step in walk_steps(self._steps):
            if not step.paused:
                calls.setdefault(step.tool, []).append(step)
        return calls

    def same_calls(self, step: PendingStep) -> list[Step]:
        return [s for s in self._by_tool.get(step.name, ()) if s.operation == step.operation]

    def similar_calls(self, step: PendingStep) -> list[Step]:
        """Return the calls with a step's arguments, or else with those but for ids and times."""
        calls = self._by_tool.get(step.name, ())
        return self.same_calls(step) or [s for s in calls if alike(s.args, step.args)]

    def pauses(self, tool: str) -> bool:
        return any(step.paused and step.tool == tool for step in self._steps)

    def is_still_to_pause(self, step: PendingStep, made: Sequence[PendingStep]) -> bool:
        """Whether the twin paused more often before this call than the trial has so far."""
        calls = [s for s in walk_steps(self._steps) if s.tool == step.name]
        usual = [s.paused for s in calls if alike(s.args, step.args)]
        own = [s.paused for s in walk_steps(made) if s.name == step.name and s is not step]
        return len([*takewhile(bool, reversed(own))]) < len([*takewhile(bool, usual)])

    def changed_nothing(self, step: PendingStep) -> bool:
        """Whether the twin made this call, and each time the agent's step changed nothing."""
        calls = [call for call in self.similar_calls(step) if not call.error]
        return bool(calls) and not any(self._steps[call.number - 1].changes for call in calls)

    def has_reply(self, step: PendingStep) -> bool:
        return any(not call.error for call in self._most_similar_first(step))

    def reply(self, step: PendingStep) -> Any:
        for call in self._most_similar_first(step):
            if not call.error:
                return call.told
        if step.tool and step.tool.signature.return_annotation in (None, type(None)):
            return None
        why, other_way = "the world cannot be restored", ", or the world snapshot= and restore="
        if step.is_inner:
            why, other_way = "it is called inside another tool, so cannot be run and undone", ""
        raise NoBelievableReply(
            f"There is no believable reply for {step.name}: {why}, and the twin never called it. "
            f"Give the fault reply={other_way}."
        )

    def agrees(self, read: PendingStep, write: PendingStep) -> bool | None:
        """Whether the twin got a read's reply after the same write. None if it never read."""
        if write.effect is Effect.APPLIED and not write.inner_faults:
            return None
        first = next(self._most_similar_first(write), None)
        answers = [
            step.told
            for step in (self._steps[first.number :] if first and not read.faults else ())
            if (step.tool, step.operation) == (read.name, read.operation)
        ]
        # What the outer tool did write has ids of its own.
        equal = alike if write.inner_faults else same
        return any(equal(read.told, answer) for answer in answers) if answers else None

    def _most_similar_first(self, step: PendingStep) -> Iterator[Step]:
        yield from self.similar_calls(step)
        yield from self._by_tool.get(step.name, ())
