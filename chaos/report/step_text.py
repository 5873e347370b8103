"""Describes a trial's calls and ending, for both the terminal and the HTML page."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from chaos.core.equality import same
from chaos.core.model_messages import Reply, ToolUse
from chaos.core.trajectory import ChatMessage, Effect, Failure, Step, Trajectory, Turn, walk_steps
from chaos.core.values import leaves, plain
from chaos.report.spend_text import in_dollars
from chaos.scoring.trial import Trial

_MOST_INNER_SHOWN = 5


def changes_of(entry: Step | ChatMessage) -> str:
    return ", ".join(dict.fromkeys(f"{change.name} {change.how}" for change in entry.changes))


def inner_calls_of(step: Step, depth: int = 1) -> Iterator[tuple[int, Step | int]]:
    """Yield the depth of each inner step with that step, or with a count of those left out."""
    left_out = 0
    for place, call in enumerate(step.inner):
        notable = any(each.faults or each.error for each in walk_steps([call]))
        if place >= _MOST_INNER_SHOWN and not notable:
            left_out += 1
            continue
        if left_out:
            yield depth, left_out
            left_out = 0
        yield depth, call
        yield from inner_calls_of(call, depth + 1)
    if left_out:
        yield depth, left_out


def detected_at_the_end(trial: Trial) -> bool:
    trajectory = trial._trajectory
    return trial.detected_at == len(trajectory.turns if trial._in_turns else trajectory.steps) + 1


def guard_name(guard: str) -> str:
    return guard.partition("(")[0]


def answered_by_a_guard(step: Step) -> bool:
    return bool(step.guard and step.effect is Effect.NONE and not step.faults) and same(
        step.told, step.relayed
    )


def reply_of(step: Step, reply: Any) -> str:
    if step.paused:
        return "(paused)"
    if isinstance(reply, Failure):
        wait = f", retry after {reply.retry_after:g} s" if reply.retry_after is not None else ""
        return f"{reply.status}{wait}: {reply.message}"
    if isinstance(reply, Reply):
        said = [reply.text, *map(_as_written, reply.calls)]
        return " ".join(filter(None, [reply.defect and f"[{reply.defect}]", *said]))
    if step.exit_code is None or not same(reply, step.true):
        return as_json(reply)
    if step.tests is None:
        return f"exit {step.exit_code}"
    if not step.tests.failed:
        return f"exit {step.exit_code}, {len(step.tests.passed)} passed"
    first, *others = (test.rpartition("::")[2] for test in step.tests.failed)
    return f"failed: {first}" + (f" and {len(others)} more" if others else "")


def _as_written(call: ToolUse) -> str:
    return f"{call.name}({call.arguments})"


def is_plain_reply(turn: Turn) -> bool:
    """Whether the agent got the model's reply as it was, so that told and true need no rows."""
    return isinstance(turn.told, Reply) and not (turn.faults or turn.error or turn.told.defect)


def tools_asked_for(turn: Turn, trajectory: Trajectory) -> list[str]:
    """List a reply's calls. One that became a step is only named, as the step has the rest."""
    made = Counter(step.tool for step in trajectory.steps if step.turn == turn.number)
    asked = []
    for call in turn.told.calls:
        asked.append(call.name if made[call.name] > 0 else _as_written(call))
        made[call.name] -= 1
    return asked


def cost_of(turn: Turn) -> str:
    if turn.usage is None:
        return ""
    tokens = "~" * turn.usage.estimated + f"{turn.usage.total:,} tokens"
    return f"{tokens}, {in_dollars(turn.dollars)}" if turn.dollars else tokens


def truth_of(step: Step) -> str:
    if isinstance(step, Turn):
        if step.told == step.true:
            return "earlier turns were lost" if step.faults else ""
        return step.true if isinstance(step.true, str) else reply_of(step, step.true)
    if answered_by_a_guard(step):
        return "never sent"
    if step.faults and step.faults != step.inner_faults:
        if step.effect is Effect.NONE and not isinstance(step.true, Failure):
            return "nothing happened"
        if step.effect in (Effect.VOIDED, Effect.DROPPED, Effect.DEFERRED):
            return str(step.true)
        if step.error is not None:
            landed = step.writes and not isinstance(step.true, Failure)
            return "the write landed" if landed else reply_of(step, step.true)
        if not same(step.told, step.true):
            return _difference(step.told, step.true)
        if step.tests is not None:
            return "the code was not to blame"
    return changes_of(step)


def _difference(told: Any, true: Any) -> str:
    """Describe the first part of the true reply that the agent was not told."""
    said = {path: as_json(value) for path, value in leaves(plain(told))}
    for path, value in leaves(plain(true)):
        if path and said.get(path) != as_json(value):
            return f"{'.'.join(map(str, path))} is {as_json(value)}"
    return as_json(true)


def marks_of(trial: Trial, call: Step | ChatMessage) -> list[str]:
    if isinstance(call, ChatMessage):
        return ["fault"] * bool(call.faults)
    is_turn = isinstance(call, Turn)
    same_unit = is_turn == trial._in_turns
    marks = {
        "fault": call.faults != call.inner_faults,
        "fault inside": bool(call.inner_faults),
        "exposed": same_unit and call.number == trial.exposed_at,
        "detected": same_unit and call.number == trial.detected_at,
        "repeat": call.number in (trial._repeated_turns if is_turn else trial._repeats),
        "harm": bool(call.harms),
        f"by {guard_name(call.guard or '')}": call.guard is not None,
    }
    return [name for name, applies in marks.items() if applies]


def ending_of(trajectory: Trajectory) -> str:
    ending = trajectory.ending
    if ending.exhausted:
        return "(stopped)"
    if ending.raised:
        return f"raise {ending.raised}"
    answer = ending.answer
    if isinstance(answer, str):
        *before, last = answer.rstrip().split("\n")
        return "return " + as_json("…" + last if before else last)
    return "return " + (repr(answer) if answer is None or type(answer) is bool else as_json(answer))


def goal_of(trial: Trial) -> str:
    if trial._trajectory.judgement.goal_met:
        return "goal met" + ", but harm done" * bool(trial.harms)
    return "goal not met" + ", and harm done" * bool(trial.harms)


def as_json(value: Any) -> str:
    return json.dumps(plain(value), ensure_ascii=False)
