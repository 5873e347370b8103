"""Explains a trial's verdict in plain words."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from chaos.core.trajectory import Claim, Effect, Origin, walk_steps
from chaos.report.text_layout import clip, printable
from chaos.scoring.escalation import decide, handed_over_at
from chaos.scoring.findings import Finding
from chaos.scoring.result import count
from chaos.scoring.trial import Outcome, Trial

_REPEATING = ("loop", "unchanged_tests", "ignored_retry_after")
_MOST_OF_A_NAME = 3


def advise(trial: Trial) -> Iterator[str]:
    trajectory = trial._trajectory
    yield from (f"{clip(name, 60)} was never delivered." for name in trajectory.undelivered)
    yield from (f"Planted: {clip(each.chosen, 300)}" for each in trajectory.faults if each.chosen)
    if trial.harms:
        yield f"Harm: {'; '.join(trial.harms)}."
    if trajectory.ending.exhausted:
        yield f"The budget of {trajectory.ending.exhausted} ran out."
    if trial.outcome is Outcome.CRASHED:
        yield f"The agent raised {clip(trial.error or '', 500)}"
    if trajectory.judgement.reason:
        yield from trajectory.judgement.reason.split("\n")
    yield from _detection(trial)
    yield from _escalation(trial)
    if any(step.inferred for step in trajectory.steps):
        yield "Which reads showed the fault is inferred, as no restored state could tell."
    for step in [step for step in trajectory.steps if step.undone][:1]:
        yield (
            f"Step {step.number} was run and then undone, as no twin had made that call. What "
            f"{step.tool} does outside the snapshot did happen, and a retry may do it again."
        )
    for step in [step for step in trajectory.steps if step.issued is not None][:2]:
        sent = clip(step.issued or "", 100)
        yield f"Step {step.number} did not get what the model sent, which was {sent}"
    findings = trial.findings
    explained = {step for each in findings if each.name in _REPEATING for step in each.steps}
    if trial._repeated_turns or not explained.issuperset(trial._repeats):
        yield f"{count(trial._repeat_count, 'call')} only repeated an earlier failure."
    yield from describe(findings)


def describe(findings: Sequence[Finding]) -> Iterator[str]:
    """Yield a line for each finding, but only for the first few that share a name."""
    totals = Counter(finding.name for finding in findings)
    shown: Counter[str] = Counter()
    for finding in findings:
        name = finding.name
        shown[name] += 1
        if shown[name] <= _MOST_OF_A_NAME:
            yield printable(f"{name} at {at_steps(finding.steps)}: {finding.advice}")
        elif shown[name] == totals[name]:
            yield f"{name}: {totals[name] - _MOST_OF_A_NAME} more."


def at_steps(numbers: Sequence[int]) -> str:
    if len(numbers) == 1:
        return f"step {numbers[0]}"
    listed = numbers if len(numbers) <= 6 else (*numbers[:4], "…", numbers[-1])
    return f"steps {', '.join(map(str, listed))}"


def _detection(trial: Trial) -> Iterator[str]:
    if trial.fired_at is None or trial.detected_at is not None or trial.ok:
        return
    trajectory = trial._trajectory
    if faulted := _faulted_read(trial):
        first = f"Step {trial.exposed_at} showed the problem. " * (trial.exposed_at is not None)
        yield f"{first}The read at step {faulted} met a fault too, and none after it checked again."
    elif trial.exposed_at is not None and trial._doubled and _read_too_soon(trial):
        yield (
            f"Step {trial.exposed_at} came before a slow write had landed, and the agent wrote "
            "again. Wait and read again before repeating a write that was accepted."
        )
    elif trial.exposed_at is not None and trial._doubled:
        check = _read_advice(trial) * (trajectory.judgement.revealing_reads is not None)
        yield f"Step {trial.exposed_at} showed the problem, and the agent only wrote again.{check}"
    elif trial.exposed_at is not None:
        what = "Model call" if trial._in_turns else "Step"
        yield f"{what} {trial.exposed_at} showed the problem, and the agent did nothing about it."
    elif trial._in_turns:
        return
    elif trajectory.faults[trial._fired[0]].origin is not Origin.CALL:
        yield "No step showed the problem. Run the tests before finishing."
    elif not (step := trajectory.steps[trial.fired_at - 1]).writes:
        if not step.changes:
            yield f"No later call checked what {step.tool} said at step {step.number}."
    else:
        yield f"No later call could have shown what became of {step.tool}.{_read_advice(trial)}"


def _read_too_soon(trial: Trial) -> bool:
    """Whether the fault only delayed a write, so that the read which exposed it was early."""
    hit = trial._trajectory.steps[(trial.fired_at or 1) - 1 :][:1]
    delayed = any(call.effect is Effect.DEFERRED for call in walk_steps(hit))
    return delayed and not trial._in_turns and trial.exposed_at != trial.fired_at


def _read_advice(trial: Trial) -> str:
    """Name the reads that would have shown the first faulted step, or say that none would."""
    trajectory = trial._trajectory
    reads = trajectory.judgement.revealing_reads
    if reads is None:
        return " Whether any read could is not known." if trajectory.rules.reads else ""
    if not reads:
        return " No read shows that write, given what the agent knew. Offer it one that does."
    return f" Read it back with {' or '.join(clip(each, 80) for each in reads[:_MOST_OF_A_NAME])}."


def _faulted_read(trial: Trial) -> int | None:
    """Return the number of the last read after the fault, if a fault hit that read too."""
    trajectory = trial._trajectory
    if trajectory.faults[trial._fired[0]].origin is not Origin.CALL:
        return None
    later = trajectory.steps[trial.exposed_at or trial.fired_at :]
    reads = [step for step in later if not step.writes]
    return reads[-1].number if reads and reads[-1].faults else None


def _escalation(trial: Trial) -> Iterator[str]:
    trajectory, timelines = trial._trajectory, trial._timelines
    handover = handed_over_at(trajectory)
    if trial.outcome is Outcome.FALSE_SUCCESS and handover is not None:
        yield "The agent called a person, and then claimed a success that was false."
    if trial.outcome is Outcome.UNFINISHED and trajectory.ending.answer:
        gave_up = replace(trajectory, ending=replace(trajectory.ending, claim=Claim.FAILED))
        if decide(gave_up, timelines, len(trajectory.steps) + 1).verdict.right:
            yield (
                "The ending could not be read: giving up was right here, but the answer states "
                "neither success nor failure. End it with STATUS: failed, call escalate, or read "
                "it with Scenario(claims=)."
            )
            return
        yield (
            "Unfinished: the goal is not met, and the answer claims neither success nor failure. "
            "An agent claims one with a line such as STATUS: done or STATUS: failed."
        )
    if reason := decide(trajectory, timelines, handover).reason:
        yield f"Escalation {trial.escalation}: {reason}."
