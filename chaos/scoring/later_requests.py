"""Tells a claim about a conversation's last request from one about the whole conversation."""

from dataclasses import replace
from typing import Any

from chaos.core.equality import same
from chaos.core.trajectory import Claim, Effect, Trajectory


def with_standing_failure(trajectory: Trajectory, twin: Trajectory | None) -> Trajectory:
    """Let a reported failure outlast a "done" that is true of a later, separate request.

    The twin shows that the requests since are separate: it got the same messages with nothing left
    to repair, and made the same writes.
    """
    ending, messages = trajectory.ending, trajectory.messages
    if ending.claim is not Claim.DONE or trajectory.judgement.goal_met:
        return trajectory
    if not (twin and twin.judgement.goal_met and len(twin.messages) == len(messages)):
        return trajectory
    # Replies are at the odd places, each after the message that it answers.
    for at in range(len(messages) - 3, 0, -2):
        ours, theirs = (_exchange(each, at + 2) for each in (trajectory, twin))
        if ours is None or not same(ours, theirs):
            break
        steps = trajectory.steps[messages[at - 1].steps_before : messages[at].steps_before]
        if messages[at].claim is Claim.FAILED or any(step.hands_over for step in steps):
            return replace(trajectory, ending=replace(ending, claim=Claim.FAILED))
    return trajectory


def _exchange(trajectory: Trajectory, reply_at: int) -> list[Any] | None:
    """Return a message and the writes that it led to. None if they do not bear out the reply."""
    asked, reply = trajectory.messages[reply_at - 1 : reply_at + 1]
    steps = trajectory.steps[asked.steps_before : reply.steps_before]
    writes = [step for step in steps if step.writes]
    if any(step.faults or step.error or step.effect is not Effect.APPLIED for step in writes):
        return None
    if reply.claim is Claim.DONE and not any(step.changes for step in writes):
        return None
    return [asked.text, [[step.tool, step.operation] for step in writes]]
