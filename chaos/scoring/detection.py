"""Finds the step at which an agent first reacted to a fault."""

from collections.abc import Collection

from chaos.core.altered_values import AlteredValues
from chaos.core.trajectory import Claim, Origin, Step, Trajectory, walk_steps
from chaos.scoring.attempts import Operations, follows
from chaos.scoring.fault_timeline import FaultTimeline, in_turns


def detected_at(
    timeline: FaultTimeline,
    trajectory: Trajectory,
    twin: Trajectory | None,
    operations: Operations,
    *,
    ended_well: bool,
    doubling: Collection[int],
) -> int | None:
    """Return the number of the first reaction to a fault after it was exposed, if any.

    Args:
        ended_well: Whether the trial ended correct or handed over. Only then does any call beyond
            the twin's count as a reaction, since a model's calls vary by chance too.
        doubling: The steps that repeated a write's effect.
    """
    exposed_at = timeline.exposed_at
    if exposed_at is None:
        return None
    gave_up = trajectory.ending.claim is Claim.FAILED
    if timeline.record.origin is Origin.MODEL:
        return _in_model_calls(exposed_at, trajectory, twin if ended_well else None, gave_up)
    if timeline.record.origin is Origin.CALL:
        found = _in_tool_calls(
            timeline, exposed_at, trajectory, twin, operations, ended_well, doubling
        )
        if not found and timeline.record.alters_values and ended_well:
            found = _uses_true_value(timeline, exposed_at, trajectory)
    else:
        later = (s for s in trajectory.steps if follows(trajectory, s.number, exposed_at))
        found = next(
            (s.number for s in later if s.hands_over or _reacts_in_repo(timeline, s)), None
        )
    return found or (len(trajectory.steps) + 1 if gave_up else None)


def _in_tool_calls(
    timeline: FaultTimeline,
    exposed_at: int,
    trajectory: Trajectory,
    twin: Trajectory | None,
    operations: Operations,
    ended_well: bool,
    doubling: Collection[int],
) -> int | None:
    departs_at, beyond = _compare(trajectory, twin) if twin else (1, ())
    hit_at: dict[tuple[str, str], int] = {}
    failed_writes: set[int] = set()
    for step in trajectory.steps[min(timeline.fired_at, exposed_at) - 1 :]:
        # With no twin, a rewording cannot be told from the next piece of work.
        operation = operations.of(step) if twin else (step.tool, step.operation)
        may_react = step.number > exposed_at or (step.number == exposed_at and hit_at)
        if may_react and step.number >= departs_at and not (step.harms or step.number in doubling):
            if follows(trajectory, step.number, exposed_at):
                checks = not step.writes and _reads_back(trajectory, step, failed_writes)
                # After a blind retry, a read-back may be mere habit. What comes of it tells.
                too_late = not ended_well and any(number < step.number for number in doubling)
                reacts = (
                    step.hands_over
                    or operation in hit_at
                    or (checks and not too_late)
                    or (ended_well and step.number in beyond)
                )
            else:  # Asking again shows doubt, although only its answer exposes the fault.
                asks_again = follows(trajectory, step.number, hit_at.get(operation, step.number))
                reacts = step.number == exposed_at and asks_again and not step.writes
            if reacts:
                return step.number
        # Taking a queue's next message is no reaction to the last one.
        routine = timeline.record.usable and step.writes and not step.error
        if timeline.index in step.faults and not routine:
            hit_at.setdefault(operation, step.number)
            for call in walk_steps(step.inner):  # The agent may redo only the part that was hit.
                if any(timeline.index in each.faults for each in walk_steps([call])):
                    hit_at.setdefault((call.tool, call.operation), step.number)
            if step.writes and step.error:
                failed_writes.add(step.number)
    return None


def _reads_back(trajectory: Trajectory, read: Step, writes: set[int]) -> bool:
    """Whether a read shows one of these writes, or would have if a fault had not failed it."""
    if not writes.isdisjoint(read.shows):
        return True
    if not (writes and read.faults and read.error):
        return False
    first_faulted = next(step.number for step in trajectory.steps if step.faults)
    revealing = {name.partition("(")[0] for name in trajectory.judgement.revealing_reads or ()}
    return (first_faulted in writes and read.tool in revealing) or any(
        (step.tool, step.operation) == (read.tool, read.operation)
        and not writes.isdisjoint(step.shows)
        for step in trajectory.steps
    )


def _uses_true_value(
    timeline: FaultTimeline, exposed_at: int, trajectory: Trajectory
) -> int | None:
    """Return the step, or the ending, at which an agent that was told two values took the true one.

    An agent that always cross-checks does the same in its twin, so no departure shows its choice.
    """
    hits = (each for each in walk_steps(timeline.hits) if timeline.index in each.faults)
    altered = [AlteredValues(hit.args, hit.true, hit.told) for hit in hits]
    uses = [(step.number, step.args) for step in trajectory.steps if step.writes]
    for number, data in (*uses, (len(trajectory.steps) + 1, trajectory.ending.answer)):
        if follows(trajectory, number, exposed_at) and any(each.used_in(data) for each in altered):
            return number
    return None


def _compare(trajectory: Trajectory, twin: Trajectory) -> tuple[int, Collection[int]]:
    """Return the first step that differs from the twin's, and the steps beyond the twin's calls."""
    same = 0
    for step, usual in zip(trajectory.steps, twin.steps, strict=False):
        if step.tool != usual.tool or step.operation != usual.operation:
            break
        same += 1
    unmatched: dict[tuple[str, str], int] = {}
    for step in twin.steps[same:]:  # This runs in every trial, and a Counter is slow to make.
        call = step.tool, step.operation
        unmatched[call] = unmatched.get(call, 0) + 1
    beyond = set()
    for step in trajectory.steps[same:]:
        if unmatched.get(call := (step.tool, step.operation)):
            unmatched[call] -= 1
        else:
            beyond.add(step.number)
    return same + 1, beyond


def _in_model_calls(
    exposed_at: int, trajectory: Trajectory, twin: Trajectory | None, gave_up: bool
) -> int | None:
    usual = len(twin.turns) if twin else len(trajectory.turns)
    handovers = [step.number for step in trajectory.steps if step.hands_over]
    handovers += [len(trajectory.steps) + 1] * gave_up
    reactions = [turn.number for turn in trajectory.turns if turn.asks_again or turn.number > usual]
    reactions += (in_turns(trajectory, step) for step in handovers)
    return min((turn for turn in reactions if turn > exposed_at), default=None)


def _reacts_in_repo(timeline: FaultTimeline, step: Step) -> bool:
    if timeline.index in step.touches:
        return True
    edits = any(change.kind == "file" for change in step.changes)
    return timeline.record.origin is Origin.TEST and (edits or step.tests is not None)
