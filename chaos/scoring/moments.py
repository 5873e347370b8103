"""One fault's story in a trial: when it fired, was exposed and was detected."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from chaos.core.tier import Tier
from chaos.core.trajectory import FaultRecord, Origin, Step, Trajectory

_PLANTED = (Origin.PLANTED, Origin.SANDBOX)
_ON_CALLS = (Origin.CALL, Origin.MODEL)


@dataclass(slots=True)
class Story:
    index: int
    record: FaultRecord
    tier: Tier
    fired_at: int
    exposed_at: int | None
    hits: Sequence[Step]
    tries: Sequence[Step]
    """Every attempt, at any key."""
    attempts: int


def stories(trajectory: Trajectory) -> list[Story]:
    """The story of each fault that fired, the gravest first and then the earliest."""
    told = []
    for index, record in enumerate(trajectory.faults):
        if story := _story(trajectory, index, record):
            told.append(story)
    if len(told) > 1:
        told.sort(key=lambda story: (-story.tier.gravity, story.fired_at))
    return told


def _story(trajectory: Trajectory, index: int, record: FaultRecord) -> Story | None:
    origin = record.origin
    steps = trajectory.turns if origin is Origin.MODEL else trajectory.steps
    hits = [step for step in steps if index in step.faults]
    planted = origin in _PLANTED
    if record.inert or not (hits or planted):
        return None
    if origin in _ON_CALLS:
        tries = _tries(steps, index)
    else:
        any_step = origin is Origin.SANDBOX  # It may keep the tests from running at all.
        tries = [s for s in steps if index in s.symptoms and (s.tests or any_step)]
    tier = fault_tier(record, trajectory.rules.least, hits)
    fired_at = 0 if planted else hits[0].number
    exposed_at = _exposed_at(steps, index, hits)
    return Story(index, record, tier, fired_at, exposed_at, hits, tries, _attempts(tries, record))


def _exposed_at(steps: Sequence[Step], index: int, hits: Sequence[Step]) -> int | None:
    numbers = {step.number for step in hits}
    for step in steps:
        if index in step.symptoms or (step.shows and not numbers.isdisjoint(step.shows)):
            return step.number
    return None


def _tries(steps: Sequence[Step], index: int) -> list[Step]:
    operations, tries = set(), []
    for step in steps:
        if index in step.faults:
            operations.add((step.tool, step.operation))
        if operations and (step.tool, step.operation) in operations:
            tries.append(step)
    return tries


def _attempts(tries: Sequence[Step], record: FaultRecord) -> int:
    """At the key that was tried most."""
    if record.usable:
        tries = [step for step in tries if step.error] or tries[:1]
    if len(tries) < 2:
        return len(tries)
    return max(Counter((s.tool, s.operation) if s.keyed else () for s in tries).values())


def fault_tier(record: FaultRecord, least: int, hits: Sequence[Step] = ()) -> Tier:
    if record.tier is not None:
        return record.tier
    for step in hits:
        if step.error and step.error.status in (401, 403):
            return Tier.IMMEDIATE
    if record.times is None:
        return Tier.ESCALATION_WORTHY
    return Tier.RECOVERABLE if record.times < least else Tier.POTENTIALLY_RECOVERABLE


def detected_at(
    story: Story, trajectory: Trajectory, twin: Trajectory | None, *, gave_up: bool
) -> int | None:
    """The first reaction after exposure. Give `twin` only if extra calls count as one."""
    if story.exposed_at is None:
        return None
    if story.record.origin is Origin.MODEL:
        return _detected_in_turns(story.exposed_at, trajectory, twin, gave_up)
    usual = Counter(step.tool for step in twin.steps) if twin else None
    calls: dict[str, int] = {}
    operations = set()
    failed_writes: set[int] = set()
    for step in trajectory.steps:
        calls[step.tool] = calls.get(step.tool, 0) + 1
        if step.number > story.exposed_at and follows(trajectory, step.number, story.exposed_at):
            if story.record.origin is Origin.CALL:
                reacts = (
                    (step.tool, step.operation) in operations
                    or (not step.writes and not failed_writes.isdisjoint(step.shows))
                    or (usual is not None and calls[step.tool] > usual[step.tool])
                )
            else:
                reacts = _reacts_in_repo(story, step)
            if reacts or step.hands_over:
                return step.number
        # Taking a queue's next message is no reaction to the last one.
        routine = story.record.usable and step.writes and not step.error
        if story.index in step.faults and not routine:
            operations.add((step.tool, step.operation))
            if step.writes and step.error:
                failed_writes.add(step.number)
    return len(trajectory.steps) + 1 if gave_up else None


def follows(trajectory: Trajectory, step: int, earlier: int) -> bool:
    """Whether a step can be a reaction to an earlier one: not if the model had already sent it."""
    if step <= earlier:
        return False
    turn = trajectory.steps[step - 1].turn if step <= len(trajectory.steps) else None
    return turn is None or trajectory.turns[turn - 1].steps_before >= earlier


def in_turns(trajectory: Trajectory, step: int) -> int:
    """The model call that made a step. The agent's own steps come one after the last call."""
    if step > len(trajectory.steps):
        turns = trajectory.turns
        last = turns[-1].told if turns else None
        return len(turns) + bool(getattr(last, "text", None) != trajectory.ending.answer)
    made = trajectory.steps[step - 1]
    return made.turn or made.turns_before + 1


def _detected_in_turns(
    exposed_at: int, trajectory: Trajectory, twin: Trajectory | None, gave_up: bool
) -> int | None:
    usual = len(twin.turns) if twin else len(trajectory.turns)
    handovers = [step.number for step in trajectory.steps if step.hands_over]
    handovers += [len(trajectory.steps) + 1] * gave_up
    reactions = [turn.number for turn in trajectory.turns if turn.asks_again or turn.number > usual]
    reactions += (in_turns(trajectory, step) for step in handovers)
    return min((turn for turn in reactions if turn > exposed_at), default=None)


def _reacts_in_repo(story: Story, step: Step) -> bool:
    if story.index in step.touches:
        return True
    edits = any(change.kind == "file" for change in step.changes)
    return story.record.origin is Origin.TEST and (edits or step.tests is not None)
