"""One trial as a timeline, with what the agent was told beside what was true."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from chaos.core.redaction import redact_trajectories
from chaos.core.trajectory import ChatMessage, Step, Turn
from chaos.report.step_text import (
    answered_by_a_guard,
    as_json,
    changes_of,
    cost_of,
    detected_at_the_end,
    ending_of,
    goal_of,
    guard_name,
    inner_calls_of,
    is_plain_reply,
    marks_of,
    reply_of,
    tools_asked_for,
    truth_of,
)
from chaos.report.text_layout import clip, columns, printable
from chaos.report.timeline_entries import HandOff, agent_names, entries_of
from chaos.report.verdict_explanation import advise
from chaos.scoring.trial import Trial

Row = tuple[str, ...]
"""A number with a call, told, true and marks, or a number with a line of prose."""

_CALL, _TOLD, _TRUE = 48, 36, 36
_PROSE, _NAME, _SAID = 100, 24, 64
_ENDS = 6


def timeline(trial: Trial, title: str = "Trial") -> list[str]:
    trajectory, twin = redact_trajectories(trial._trajectory, trial._twin)
    trial = replace(trial, _record=trajectory, _twin_record=twin)
    faults = " and ".join(fault.text for fault in trajectory.faults)
    heading = f"{title} {trial.index}: {trial.outcome} "
    heading += f"under {printable(faults)}" if faults else "with no fault"
    if trajectory.fixes:
        heading += ", with " + printable(" and ".join(clip(fix, 60) for fix in trajectory.fixes))
    rows: list[Row] = [("#", "call", "told", "true", "")]
    if trial.fired_at == 0:
        rows.append(("0", "(before the start)", "", "the repo was broken", "◀ fault"))
    rows += _entry_rows(trial)
    last = len(trajectory.steps) + 1
    ending = (clip(ending_of(trajectory), _CALL), "", goal_of(trial))
    if guard := trajectory.ending.guard:
        withheld = clip(f"(return {as_json(trajectory.ending.withheld)})", _CALL)
        rows.append(("", withheld, "", "", f"◀ withheld by {guard_name(guard)}"))
    rows.append((str(last), *ending, "◀ detected" if detected_at_the_end(trial) else ""))
    own = [f"The model's own account, which nothing has checked: {trial.debrief}"]
    notes = [*advise(trial), *own * bool(trial.debrief)]
    crash = traceback_lines(trial.traceback or "")
    return [heading, *_table(rows), *map(printable, notes), *crash]


def traceback_lines(traceback: str) -> list[str]:
    return [printable(line) for line in traceback.expandtabs(4).splitlines()]


def _entry_rows(trial: Trial) -> Iterator[Row]:
    trajectory = trial._trajectory
    names = agent_names(trajectory)
    for entry in entries_of(trial, ends=_ENDS, whole=3 * _ENDS):
        if isinstance(entry, int):
            yield ("", f"… {entry} more", "", "", "")
        elif isinstance(entry, HandOff):
            yield ("", clip(f"{entry.kind}: {entry.sender} → {entry.receiver}", _PROSE))
        elif isinstance(entry, ChatMessage):
            said = f"{entry.role}: {as_json(entry.text)}"
            if trajectory.turns and not entry.faults:
                yield ("", clip(said, _PROSE))
            else:
                changed = clip(changes_of(entry), _TRUE)
                yield ("", clip(said, _CALL), "", changed, _marks(trial, entry))
        elif isinstance(entry, Turn):
            yield _turn_row(trial, entry, clip(names[entry.speaker.number], _NAME))
        else:
            yield (str(entry.number), _call(entry, _CALL), *_replies(entry), _marks(trial, entry))
            yield from _inner_rows(entry)
            if entry.relayed_by and not answered_by_a_guard(entry):
                relayed = clip(reply_of(entry, entry.relayed), _TOLD)
                yield ("", f"({guard_name(entry.relayed_by)} tells the agent)", relayed, "", "")


def _turn_row(trial: Trial, turn: Turn, name: str) -> Row:
    number, marks = f"m{turn.number}", _marks(trial, turn)
    cost = f" [{spent}]" if (spent := cost_of(turn)) else ""
    if not is_plain_reply(turn):
        return (number, name + cost, *_replies(turn), marks)
    asked = clip(", ".join(tools_asked_for(turn, trial._trajectory)), _CALL)
    text = turn.told.text.strip()
    said = clip(as_json(text), _SAID) if text else ""
    did = [f"says {said}"] * bool(said) + [f"asks for {asked}"] * bool(asked)
    return (number, f"{name} {' and '.join(did) or 'says nothing'}{cost}  {marks}")


def _inner_rows(step: Step) -> Iterator[Row]:
    for depth, call in inner_calls_of(step):
        indent = "  " * depth
        if isinstance(call, int):
            yield ("", f"{indent}… {call} more", "", "", "")
            continue
        text = indent + _call(call, max(_CALL - len(indent), 8))
        yield ("", text, *_replies(call), "◀ fault" * bool(call.faults))


def _call(step: Step, width: int) -> str:
    values = ", ".join(clip(as_json(value), 24) for value in step.args.values())
    return clip(f"{step.tool}({values})", width)


def _replies(call: Step) -> tuple[str, str]:
    return clip(reply_of(call, call.told), _TOLD), clip(truth_of(call), _TRUE)


def _marks(trial: Trial, entry: Step | ChatMessage) -> str:
    marks = marks_of(trial, entry)
    return "◀ " + ", ".join(marks) if marks else ""


def _table(rows: Sequence[Row]) -> list[str]:
    """Align the rows. One of prose runs on across the columns, and does not widen them."""
    aligned = columns([row if len(row) > 2 else (row[0], "", "", "", "") for row in rows], "  ")
    start = aligned[0].index("call")
    return [
        line if len(row) > 2 else (line.ljust(start) + row[1]).rstrip()
        for row, line in zip(rows, aligned, strict=True)
    ]
