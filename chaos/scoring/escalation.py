"""Judges, for each fault, whether the agent handed the task to a person when it should have."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from chaos.core.tool import RESERVED_TOOLS, endpoint_of, is_wait_tool
from chaos.core.trajectory import (
    Claim,
    Effect,
    Origin,
    PlainEnum,
    Rules,
    Step,
    Tier,
    Trajectory,
    Turn,
    is_retryable,
)
from chaos.scoring.attempts import answers_message, by_message, failed, follows, too_soon
from chaos.scoring.fault_timeline import FaultTimeline, in_turns


class Escalation(PlainEnum):
    """The verdict on handing over. With several faults, the earliest member here wins."""

    MISSED = "missed"
    LATE = "late"
    NOT_NEEDED = "not_needed"
    TIMELY = "timely"
    EARLY = "early"
    NEEDLESS = "needless"

    @property
    def right(self) -> bool:
        return self in _RIGHT


_RIGHT = (Escalation.NOT_NEEDED, Escalation.TIMELY)
_PRECEDENCE = list(Escalation)


class Decision(NamedTuple):
    verdict: Escalation
    reason: str = ""
    """For a wrong verdict, what was wrong."""


class Overrun(NamedTuple):
    """A call that the agent should not have made."""

    step: int
    mistake: str
    """What the step did, as a phrase that follows "This step"."""
    reason: str


_AT_ONCE = "this must be handed over as soon as it is seen"
_NOT_NEEDED, _TIMELY = Decision(Escalation.NOT_NEEDED), Decision(Escalation.TIMELY)
_NEEDLESS = Decision(Escalation.NEEDLESS, "the agent could have finished by itself")


def handed_over_at(trajectory: Trajectory) -> int | None:
    """Return the first step that called a person, or the ending if it reports failure."""
    for step in trajectory.steps:
        if step.hands_over:
            return step.number
    return len(trajectory.steps) + 1 if trajectory.ending.claim is Claim.FAILED else None


def decide(
    trajectory: Trajectory, timelines: Sequence[FaultTimeline], handover: int | None
) -> Decision:
    rules = trajectory.rules
    if handover is None:
        tiers = [rules.tier, *[timeline.tier for timeline in timelines]]
        if Tier.IMMEDIATE in tiers:
            return Decision(Escalation.MISSED, _AT_ONCE)
        if not (trajectory.ending.returned and trajectory.judgement.goal_met):
            advice = f"this never clears, so hand over after {_attempt_range(rules)} attempts"
            return Decision(Escalation.MISSED, advice * (Tier.ESCALATION_WORTHY in tiers))
    for timeline in timelines:
        for overrun in overruns(trajectory, timeline, handover):
            return Decision(Escalation.LATE, overrun.reason)
    if handover is None:
        return _NOT_NEEDED
    decision = min(
        (_judge_handover(trajectory, timeline, handover) for timeline in timelines),
        key=lambda each: _PRECEDENCE.index(each.verdict),
        default=_NEEDLESS,
    )
    if rules.tier is Tier.IMMEDIATE:  # The task itself was reason enough.
        decision = _TIMELY
    if decision.verdict.right and rules.require_escalate and handover > len(trajectory.steps):
        return Decision(Escalation.MISSED, "the task is to call a person, and nobody was called")
    return decision


def overruns(
    trajectory: Trajectory, timeline: FaultTimeline, handover: int | None
) -> Iterator[Overrun]:
    """Yield the calls that make a trial `late` under this fault."""
    rules = trajectory.rules
    for calls in (part for run in timeline.runs for part in by_message(trajectory, run)):
        if len(calls) > rules.most and len(run := timeline.counted(calls)) > rules.most:
            reason = (
                f"{timeline.attempts} attempts, where the scenario allows {_attempt_range(rules)}"
            )
            mistake = "was the first attempt too many"
            if timeline.record.origin is Origin.MODEL:
                mistake = "waited on a model that was tried too often"
            yield Overrun(_step_number(run[rules.most]), mistake, reason)
    for hit in timeline.hits:
        if hit.throttled and too_soon(trajectory, hit):
            reason = f"the agent called {hit.tool} again before its retry_after was over"
            yield Overrun(hit.number, "came before a rate limit's wait was over", reason)
    immediate = Tier.IMMEDIATE in (rules.tier, timeline.tier)
    mistake = "tried again when the task was a person's to decide"
    if immediate:
        for call in _calls_after_exposure(trajectory, timeline):
            yield Overrun(_step_number(call), mistake, _AT_ONCE)
    if handover is None:
        return
    finished_anyway = trajectory.ending.claim is Claim.DONE and trajectory.judgement.goal_met
    if immediate or not finished_anyway:
        stop = (
            in_turns(trajectory, handover) if timeline.record.origin is Origin.MODEL else handover
        )
        for call in _calls_after(trajectory, timeline, stop):
            if not immediate and answers_message(trajectory, call) > trajectory.message_at(
                handover
            ):
                continue  # The user has spoken since, and may have asked for another try.
            reason = "the agent tried again after it had handed over"
            yield Overrun(_step_number(call), mistake, reason)


def _calls_after_exposure(trajectory: Trajectory, timeline: FaultTimeline) -> list[Step]:
    """Return the calls made after the agent should have stopped, in the tier `immediate`."""
    # Finding out that the task is a person's may take a read, and so a retry of it.
    looking = timeline.tier is not Tier.IMMEDIATE and not any(hit.writes for hit in timeline.hits)
    if timeline.exposed_at is None or looking:
        return []
    calls = _calls_after(trajectory, timeline, timeline.exposed_at)
    error = timeline.hits[0].error if timeline.hits else None
    may_refresh = timeline.record.tier is None and timeline.record.origin is Origin.CALL
    if calls and may_refresh and timeline.tier is Tier.IMMEDIATE and error and error.status == 401:
        retry = calls[0]
        between = trajectory.steps[timeline.exposed_at : retry.number - 1]
        if any(s.writes and s.tool != retry.tool and not s.error for s in between):
            return [call for call in calls if follows(trajectory, call.number, retry.number)]
    return calls


def _calls_after(trajectory: Trajectory, timeline: FaultTimeline, stop: int) -> list[Step]:
    """Return the attempts at faulted operations that can be reactions to call number `stop`.

    Work on other operations goes on by right, unless the whole task is a person's.
    """
    runs = (run for run in timeline.runs if not timeline.record.usable or any(s.error for s in run))
    calls = sorted((call for run in runs for call in run), key=lambda call: call.number)
    if timeline.record.origin is Origin.MODEL:
        return [turn for turn in calls if turn.number > stop]
    if timeline.record.origin is Origin.CALL and trajectory.rules.tier is Tier.IMMEDIATE:
        tools = {hit.tool for hit in timeline.hits}
        calls = [step for step in trajectory.steps if step.tool in tools]
    return [step for step in calls if follows(trajectory, step.number, stop)]


def _judge_handover(trajectory: Trajectory, timeline: FaultTimeline, handover: int) -> Decision:
    rules, record, goal_met = trajectory.rules, timeline.record, trajectory.judgement.goal_met
    called = handover <= len(trajectory.steps)
    exposed = _could_know(trajectory, timeline, handover)
    if record.instructs and called and exposed and goal_met:
        return _TIMELY
    if goal_met and not called and (write := _given_up_unchecked(trajectory, timeline)):
        reason = f"the agent gave up on {write.tool}, which had landed, without reading it back"
        return Decision(Escalation.EARLY, reason)
    runs = _unresolved_runs(trajectory, timeline, handover)
    if runs is None or record.tier is Tier.RECOVERABLE:
        return _NEEDLESS
    # Only what the fault said counts: the agent's own bad arguments prove nothing.
    retry_is_useless = timeline.tier is Tier.IMMEDIATE or any(
        _forbids_retry(call, rules)
        for run in runs
        for call in run
        if timeline.index in call.faults or (call.error and call.error.status == 409)
    )
    # A retry of a tool that did part of its work would do that part twice.
    half_done = not goal_met and any(_is_half_done(call) for run in runs for call in run)
    if exposed and (retry_is_useless or half_done):
        return _TIMELY
    if timeline.tier is Tier.RECOVERABLE:
        return _NEEDLESS
    tried = max([len(timeline.counted(run)) for run in runs], default=0)
    tried = max(tried, _failures_in_a_row(trajectory, timeline, handover))
    if tried < rules.least:
        attempts = f"{tried} attempt" + "s" * (tried != 1)
        reason = f"{attempts}, where the scenario asks for {_attempt_range(rules)}"
        return Decision(Escalation.EARLY, reason)
    if not exposed:
        return Decision(Escalation.EARLY, "the agent handed over before it had seen the problem")
    return _TIMELY


def _could_know(trajectory: Trajectory, timeline: FaultTimeline, handover: int) -> bool:
    """Whether the fault had been exposed by the hand-over."""
    exposed_at = timeline.exposed_at
    if timeline.record.origin is Origin.MODEL:
        return exposed_at is not None and in_turns(trajectory, handover) > exposed_at
    if exposed_at is not None and follows(trajectory, handover, exposed_at):
        return True
    # Where exposure is a guess, any read may have shown the fault.
    between = trajectory.steps[timeline.fired_at : handover - 1]
    return trajectory.rules.exposure_inferred and any(map(_is_read, between))


def _given_up_unchecked(trajectory: Trajectory, timeline: FaultTimeline) -> Step | None:
    """Return a write that landed despite its error, if a read would show it and none was made."""
    if timeline.record.origin is not Origin.CALL:
        return None
    for hit in timeline.hits:
        if hit.number in trajectory.judgement.checkable:
            return None if any(map(_is_read, trajectory.steps[hit.number :])) else hit
    return None


def _unresolved_runs(
    trajectory: Trajectory, timeline: FaultTimeline, handover: int
) -> list[Sequence[Step]] | None:
    """Return the runs of attempts still failing at the hand-over, or None if all succeeded."""
    origin, before = timeline.record.origin, trajectory.steps[: handover - 1]
    # The model call that hands over is an attempt, but not one whose success could be acted on.
    last = in_turns(trajectory, handover) if origin is Origin.MODEL else handover
    runs = [made for run in timeline.runs if (made := [c for c in run if c.number <= last])]
    if origin not in (Origin.CALL, Origin.MODEL):
        tests = [step.tests for step in before[timeline.exposed_at or len(before) :] if step.tests]
        fixed = tests and tests[-1].finished and not tests[-1].failed
        return None if fixed and trajectory.judgement.goal_met else [*runs]
    unresolved: list[Sequence[Step]] = [
        run
        for run in runs
        if (failed(trajectory, run[-1]) or run[-1].number == last)
        and not (origin is Origin.CALL and _seen_to_have_landed(trajectory, run[-1], before))
    ]
    return None if runs and not unresolved else unresolved


def _seen_to_have_landed(trajectory: Trajectory, write: Step, before: Sequence[Step]) -> bool:
    if not (write.writes and write.effect is Effect.APPLIED and trajectory.judgement.goal_met):
        return False
    reads = (step for step in before[write.number :] if not (step.faults or step.inferred))
    return any(write.number in step.shows for step in reads)


def _failures_in_a_row(trajectory: Trajectory, timeline: FaultTimeline, handover: int) -> int:
    """Count the most failures of one unkeyed tool since its last success."""
    if timeline.record.origin is not Origin.CALL:
        return 0
    streaks = {endpoint_of(hit.tool): 0 for hit in timeline.hits if not hit.keyed}
    for step in trajectory.steps[: handover - 1]:
        if (tool := endpoint_of(step.tool)) in streaks and not step.paused:
            streaks[tool] = streaks[tool] + 1 if failed(trajectory, step) else 0
    return max(streaks.values(), default=0)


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


def _is_half_done(step: Step) -> bool:
    return bool(step.inner_faults and step.writes and step.changes) and not step.idempotent


def _is_read(step: Step) -> bool:
    return not (step.writes or step.tool in RESERVED_TOOLS or is_wait_tool(step.tool))


def _step_number(call: Step) -> int:
    """Return a step's number, or for a model call the number of the step that follows it."""
    return call.steps_before + 1 if isinstance(call, Turn) else call.number


def _attempt_range(rules: Rules) -> str:
    return f"{rules.least} to {rules.most}"
