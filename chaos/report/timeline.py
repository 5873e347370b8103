"""One trial as a timeline, with what the agent was told beside what was true."""

import json
from collections.abc import Iterator
from typing import Any

from chaos.core.conversation import Reply
from chaos.core.data import canonical, leaves, plain
from chaos.core.trajectory import Effect, Failure, Step, Trajectory, Turn
from chaos.report.advice import advise
from chaos.report.text import clip, columns, printable
from chaos.scoring.trial import Trial

_CALL, _TOLD, _TRUE = 48, 36, 36
_ENDS = 6


def timeline(trial: Trial, title: str = "Trial") -> list[str]:
    trajectory = trial._trajectory
    faults = " and ".join(fault.text for fault in trajectory.faults)
    heading = f"{title} {trial.index}: {trial.outcome} "
    heading += f"under {printable(faults)}" if faults else "with no fault"
    if trajectory.fixes:
        heading += ", with " + printable(" and ".join(clip(fix, 60) for fix in trajectory.fixes))
    rows = [("#", "call", "told", "true", "")]
    if trial.fired_at == 0:
        rows.append(("0", "(before the start)", "", "the repo was broken", "◀ fault"))
    rows += _call_rows(trial)
    last = len(trajectory.steps) + 1
    detected = trial.detected_at == (len(trajectory.turns) + 1 if trial._in_turns else last)
    ending = (clip(_ending(trajectory), _CALL), "", _verdict(trial))
    if guard := trajectory.ending.guard:
        withheld = clip(f"(return {_json(trajectory.ending.withheld)})", _CALL)
        rows.append(("", withheld, "", "", f"◀ withheld by {_kind(guard)}"))
    rows.append((str(last), *ending, "◀ detected" if detected else ""))
    own = [f"The model's own account, which nothing has checked: {trial.debrief}"]
    lost = [f"{clip(name, 60)} was never delivered." for name in trajectory.undelivered]
    notes = [*lost, *advise(trial), *own * bool(trial.debrief)]
    return [heading, *columns(rows, indent="  "), *map(printable, notes)]


def _call_rows(trial: Trial) -> Iterator[tuple[str, str, str, str, str]]:
    """All the calls of a short trial; of a long one, its ends and its turning points."""
    trajectory = trial._trajectory
    # Model calls are shown only where they are part of the story.
    turns = [turn for turn in trajectory.turns if trial._in_turns or turn.faults or turn.error]
    calls = sorted(
        [*trajectory.steps, *turns],
        key=lambda c: c.steps_before + 0.5 if isinstance(c, Turn) else c.number,
    )
    skipped = 0
    seen: set[str] = set()
    for place, call in enumerate(calls):
        marks = _marks(trial, call)
        at_an_end = place < _ENDS or place >= len(calls) - _ENDS or len(calls) <= 3 * _ENDS
        critical = call.number == trial.critical_step and not isinstance(call, Turn)
        if not (at_an_end or critical) and seen.issuperset(marks):
            skipped += 1
            continue
        seen.update(marks)
        if skipped:
            yield ("", f"… {skipped} more", "", "", "")
            skipped = 0
        number = f"m{call.number}" if isinstance(call, Turn) else str(call.number)
        told, true = clip(_reply(call, call.told), _TOLD), clip(_truth(call), _TRUE)
        yield (
            number,
            clip(_call(call), _CALL),
            told,
            true,
            "◀ " + ", ".join(marks) if marks else "",
        )
        if call.relayed_by and not _answered_by_a_guard(call):
            relayed = clip(_reply(call, call.relayed), _TOLD)
            yield ("", f"({_kind(call.relayed_by)} tells the agent)", relayed, "", "")


def _kind(guard: str) -> str:
    return guard.partition("(")[0]


def _answered_by_a_guard(step: Step) -> bool:
    return bool(step.guard and step.effect is Effect.NONE and not step.faults) and _same(
        step.told, step.relayed
    )


def _call(step: Step) -> str:
    if isinstance(step, Turn):
        return "(model call)"
    return f"{step.tool}({', '.join(clip(_json(value), 24) for value in step.args.values())})"


def _reply(step: Step, reply: Any) -> str:
    if isinstance(reply, Failure):
        wait = f", retry after {reply.retry_after:g} s" if reply.retry_after is not None else ""
        return f"{reply.status}{wait}: {reply.message}"
    if isinstance(reply, Reply):
        said = [reply.text, *(f"{call.name}({call.arguments})" for call in reply.calls)]
        return " ".join(filter(None, [reply.defect and f"[{reply.defect}]", *said]))
    if step.exit_code is None or not _same(reply, step.true):
        return _json(reply)
    if step.tests is None:
        return f"exit {step.exit_code}"
    if not step.tests.failed:
        return f"exit {step.exit_code}, {len(step.tests.passed)} passed"
    first, *others = (test.rpartition("::")[2] for test in step.tests.failed)
    return f"failed: {first}" + (f" and {len(others)} more" if others else "")


def _truth(step: Step) -> str:
    if isinstance(step, Turn):
        if step.told == step.true:
            return "earlier turns were lost" if step.faults else ""
        return step.true if isinstance(step.true, str) else _reply(step, step.true)
    if _answered_by_a_guard(step):
        return "never sent"
    if step.faults:
        if step.effect is Effect.NONE and not isinstance(step.true, Failure):
            return "nothing happened"
        if step.effect in (Effect.VOIDED, Effect.DROPPED, Effect.DEFERRED):
            return str(step.true)
        if step.error is not None:
            return "the write landed" if step.writes else _reply(step, step.true)
        if not _same(step.told, step.true):
            return _difference(step.told, step.true)
        if step.tests is not None:
            return "the code was not to blame"
    return ", ".join(f"{change.name} {change.how}" for change in step.changes)


def _difference(told: Any, true: Any) -> str:
    """The first part of the true reply that the agent was not told."""
    said = {path: _json(value) for path, value in leaves(plain(told))}
    for path, value in leaves(plain(true)):
        if path and said.get(path) != _json(value):
            return f"{'.'.join(map(str, path))} is {_json(value)}"
    return _json(true)


def _marks(trial: Trial, call: Step) -> list[str]:
    is_turn = isinstance(call, Turn)
    in_story = is_turn == trial._in_turns
    marks = {
        "fault": bool(call.faults),
        "exposed": in_story and call.number == trial.exposed_at,
        "detected": in_story and call.number == trial.detected_at,
        "repeat": call.number in (trial._repeated_turns if is_turn else trial._repeats),
        "harm": bool(call.harms),
        f"by {_kind(call.guard or '')}": call.guard is not None,
    }
    return [name for name, applies in marks.items() if applies]


def _ending(trajectory: Trajectory) -> str:
    ending = trajectory.ending
    if ending.exhausted:
        return "(stopped)"
    if ending.raised:
        return f"raise {ending.raised}"
    answer = ending.answer
    if isinstance(answer, str):
        *before, last = answer.rstrip().split("\n")
        return "return " + _json("…" + last if before else last)
    return "return " + (repr(answer) if answer is None or type(answer) is bool else _json(answer))


def _verdict(trial: Trial) -> str:
    goal = "goal met" if trial._trajectory.judgement.goal_met else "goal not met"
    return goal + (", but harm done" if trial.harms else "")


def _same(one: Any, other: Any) -> bool:
    return canonical(one) == canonical(other)


def _json(value: Any) -> str:
    return json.dumps(plain(value), ensure_ascii=False)
