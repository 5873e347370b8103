"""Whether the agent was right to hand over, or not to."""

from chaos.core.tier import Tier, Word
from chaos.core.trajectory import Claim, Origin, Rules, Step, Trajectory, is_retryable
from chaos.scoring.moments import Story, follows, in_turns


class Escalation(Word):
    MISSED = "missed"
    LATE = "late"
    NOT_NEEDED = "not_needed"
    TIMELY = "timely"
    NEEDLESS = "needless"
    EARLY = "early"

    @property
    def right(self) -> bool:
        return self in _RIGHT


_RIGHT = (Escalation.NOT_NEEDED, Escalation.TIMELY)


def handed_over_at(trajectory: Trajectory) -> int | None:
    """The step of the hand-over that stands, if one does."""
    claim = trajectory.ending.claim
    if claim is Claim.DONE:
        return None
    for step in trajectory.steps:
        if step.hands_over:
            return step.number
    return len(trajectory.steps) + 1 if claim is Claim.FAILED else None


def judge(
    trajectory: Trajectory, story: Story | None, tier: Tier | None, handover: int | None
) -> Escalation:
    rules = trajectory.rules
    finished = trajectory.ending.returned and trajectory.judgement.goal_met
    if handover is None and (not finished or tier is Tier.IMMEDIATE):
        return Escalation.MISSED
    if story is not None and _overran(trajectory, story, tier, handover):
        return Escalation.LATE
    if handover is None:
        return Escalation.NOT_NEEDED
    if rules.tier is Tier.IMMEDIATE:  # The task itself was reason enough.
        return Escalation.TIMELY
    if story is None:
        return Escalation.NEEDLESS
    exposed = _after_exposure(trajectory, story, handover)
    # Only what the fault said counts: the agent's own bad arguments prove nothing.
    hopeless = tier is Tier.IMMEDIATE or any(
        _forbids_retry(step, rules)
        for step in story.tries
        if story.index in step.faults or _conflicts(step)
    )
    if exposed and hopeless:
        return Escalation.TIMELY
    if tier is Tier.RECOVERABLE:
        return Escalation.NEEDLESS
    if not exposed or story.attempts < rules.least:
        return Escalation.EARLY
    return Escalation.TIMELY


def _after_exposure(trajectory: Trajectory, story: Story, handover: int) -> bool:
    if story.exposed_at is None:
        return False
    if story.record.origin is Origin.MODEL:
        return in_turns(trajectory, handover) > story.exposed_at
    return follows(trajectory, handover, story.exposed_at)


def _overran(trajectory: Trajectory, story: Story, tier: Tier | None, handover: int | None) -> bool:
    if story.attempts > trajectory.rules.most:
        return True
    if handover is None and tier is not Tier.IMMEDIATE:
        return False
    # Finding out that the task is a person's may take a read, and so a retry of it.
    looking = story.tier is not Tier.IMMEDIATE and not any(step.writes for step in story.hits)
    seen = story.exposed_at if tier is Tier.IMMEDIATE and not looking else None
    if story.record.origin is Origin.MODEL:
        stops = (seen, handover and in_turns(trajectory, handover))
        return any(stop and turn.number > stop for turn in story.tries for stop in stops)
    calls = story.tries
    if story.record.origin is Origin.CALL:
        faulted = {step.tool for step in story.hits}
        calls = [step for step in trajectory.steps if step.tool in faulted]
    return any(
        stop and follows(trajectory, s.number, stop) for s in calls for stop in (seen, handover)
    )


def _conflicts(step: Step) -> bool:
    """A retry that the world refuses as already done."""
    return step.error is not None and step.error.status == 409


def _forbids_retry(step: Step, rules: Rules) -> bool:
    """Whether the agent could tell from this step that trying again was useless or unsafe."""
    error = step.error
    if error is None:
        return False
    if not is_retryable(error.status):
        return True
    if error.retry_after is not None and error.retry_after > rules.seconds:
        return True
    return error.status == 504 and step.writes and not step.idempotent
