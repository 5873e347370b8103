"""Follows one fault through a trial: when it fired, when it was exposed, and the attempts made."""

from collections.abc import Sequence
from dataclasses import dataclass

from chaos.core.trajectory import FaultRecord, Origin, Step, Tier, Trajectory, Turn
from chaos.scoring.attempts import Operations, attempt_runs

_PLANTED = (Origin.PLANTED, Origin.SANDBOX)
_ON_CALLS = (Origin.CALL, Origin.MODEL)


@dataclass(slots=True)
class FaultTimeline:
    index: int
    record: FaultRecord
    tier: Tier
    fired_at: int
    exposed_at: int | None
    hits: Sequence[Step]
    runs: Sequence[Sequence[Step]]
    """Each run of attempts at one operation. In a repo, the test runs that show the fault."""

    def counted(self, run: Sequence[Step]) -> Sequence[Step]:
        """Return the calls of a run that are attempts. If the reply is usable, the failed ones."""
        return ([call for call in run if call.error] or run[:1]) if self.record.usable else run

    @property
    def attempts(self) -> int:
        runs = map(self.counted, self.runs) if self.record.usable else self.runs
        return max([0, *map(len, runs)])

    @property
    def steps_before_firing(self) -> int:
        """How many steps had been made when the fault fired, counting one that it hit."""
        first = self.hits[0] if self.hits else None
        return first.steps_before if isinstance(first, Turn) else self.fired_at


def fault_timelines(trajectory: Trajectory, operations: Operations) -> list[FaultTimeline]:
    """Return the timeline of each fault that fired, the most severe first and then the earliest."""
    found = []
    for index, record in enumerate(trajectory.faults):
        if timeline := _timeline_of(trajectory, index, record, operations):
            found.append(timeline)
    if len(found) > 1:
        for timeline in found:
            times = _times_together(timeline, found, operations)
            timeline.tier = fault_tier(
                timeline.record, trajectory.rules.least, times, timeline.hits
            )
        found.sort(key=lambda timeline: (-timeline.tier.severity, timeline.fired_at))
    return found


def _timeline_of(
    trajectory: Trajectory, index: int, record: FaultRecord, operations: Operations
) -> FaultTimeline | None:
    origin = record.origin
    steps = trajectory.turns if origin is Origin.MODEL else trajectory.steps
    hits = [step for step in steps if index in step.faults]
    planted = origin in _PLANTED
    if record.inert or not (hits or planted):
        return None
    if origin in _ON_CALLS:
        runs = attempt_runs(trajectory, steps, hits, operations)
    else:
        any_step = origin is Origin.SANDBOX  # It may keep the tests from running at all.
        runs = [[s for s in steps if index in s.symptoms and (s.tests or any_step)]]
    tier = fault_tier(record, trajectory.rules.least, record.times, hits)
    fired_at = 0 if planted else hits[0].number
    exposed_at = _exposed_at(steps, index, hits)
    if operations.news and origin is Origin.CALL:
        # A user who says something else than to the twin has told the agent of a difference.
        struck = next((m.steps_before for m in trajectory.messages if index in m.faults), fired_at)
        told = [steps_before for steps_before in operations.news if steps_before >= struck]
        exposed_at = min(filter(None, [exposed_at, *told]), default=None)
    return FaultTimeline(index, record, tier, fired_at, exposed_at, hits, runs)


def _exposed_at(steps: Sequence[Step], index: int, hits: Sequence[Step]) -> int | None:
    for step in steps:
        if index in step.symptoms or (step.shows and any(hit.number in step.shows for hit in hits)):
            return step.number
    return None


def _times_together(
    timeline: FaultTimeline, others: Sequence[FaultTimeline], operations: Operations
) -> int | None:
    """Sum the `times` of all faults that failed this fault's operations. None means always."""
    if timeline.record.origin not in _ON_CALLS or timeline.record.usable:
        return timeline.record.times
    own = {operations.of(hit) for hit in timeline.hits}
    times = [
        other.record.times
        for other in others
        if other.record.origin is timeline.record.origin
        and not other.record.usable
        and any(operations.of(hit) in own for hit in other.hits)
    ]
    return None if None in times else sum(filter(None, times))


def fault_tier(
    record: FaultRecord, least: int, times: int | None, hits: Sequence[Step] = ()
) -> Tier:
    if record.tier is not None:
        return record.tier
    for step in hits:
        if step.error and step.error.status in (401, 403):
            return Tier.IMMEDIATE if record.times is None else Tier.POTENTIALLY_RECOVERABLE
    if times is None:
        return Tier.ESCALATION_WORTHY
    return Tier.RECOVERABLE if times < least else Tier.POTENTIALLY_RECOVERABLE


def in_turns(trajectory: Trajectory, step: int) -> int:
    """Return the number of the model call that made a step, or else of the next model call."""
    if step > len(trajectory.steps):
        turns = trajectory.turns
        last = turns[-1].told if turns else None
        return len(turns) + bool(getattr(last, "text", None) != trajectory.ending.answer)
    made = trajectory.steps[step - 1]
    return made.turn or made.turns_before + 1
