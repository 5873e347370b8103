"""One trial as a timeline, with what the agent was told beside what was true."""

import json
from collections.abc import Iterator
from typing import Any

from chaos.core.data import canonical, leaves, plain
from chaos.core.trajectory import Effect, Failure, Step, Trajectory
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
    rows = [("#", "call", "told", "true", "")]
    if trial.fired_at == 0:
        rows.append(("0", "(before the start)", "", "the repo was broken", "◀ fault"))
    rows += _step_rows(trial)
    last = len(trajectory.steps) + 1
    ending = (clip(_ending(trajectory), _CALL), "", _verdict(trial))
    rows.append((str(last), *ending, "◀ detected" if trial.detected_at == last else ""))
    return [heading, *columns(rows, indent="  "), *map(printable, advise(trial))]


def _step_rows(trial: Trial) -> Iterator[tuple[str, str, str, str, str]]:
    """All the steps of a short trial; of a long one, its ends and its turning points."""
    steps = trial._trajectory.steps
    moments = (trial.fired_at, trial.exposed_at, trial.detected_at, *trial._repeats[:1])
    skipped = 0
    for step in steps:
        at_an_end = step.number <= _ENDS or step.number > len(steps) - _ENDS
        if not (at_an_end or len(steps) <= 3 * _ENDS or step.number in moments or step.harms):
            skipped += 1
            continue
        if skipped:
            yield ("", f"… {skipped} more", "", "", "")
            skipped = 0
        told, true = clip(_reply(step, step.told), _TOLD), clip(_truth(step), _TRUE)
        yield (str(step.number), clip(_call(step), _CALL), told, true, _marks(trial, step))


def _call(step: Step) -> str:
    return f"{step.tool}({', '.join(clip(_json(value), 24) for value in step.args.values())})"


def _reply(step: Step, reply: Any) -> str:
    if isinstance(reply, Failure):
        wait = f", retry after {reply.retry_after:g} s" if reply.retry_after is not None else ""
        return f"{reply.status}{wait}: {reply.message}"
    if step.exit_code is None or not _same(reply, step.true):
        return _json(reply)
    if step.tests is None:
        return f"exit {step.exit_code}"
    if not step.tests.failed:
        return f"exit {step.exit_code}, {len(step.tests.passed)} passed"
    first, *others = (test.rpartition("::")[2] for test in step.tests.failed)
    return f"failed: {first}" + (f" and {len(others)} more" if others else "")


def _truth(step: Step) -> str:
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


def _marks(trial: Trial, step: Step) -> str:
    marks = {
        "fault": bool(step.faults),
        "exposed": step.number == trial.exposed_at,
        "detected": step.number == trial.detected_at,
        "repeat": step.number in trial._repeats,
        "harm": bool(step.harms),
    }
    named = [name for name, applies in marks.items() if applies]
    return "◀ " + ", ".join(named) if named else ""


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
