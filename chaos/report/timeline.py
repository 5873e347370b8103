"""One trial as a timeline, with what the agent was told beside what was true."""

from collections.abc import Iterator
from dataclasses import replace

from chaos.core.redaction import redact_trajectories
from chaos.core.trajectory import ChatMessage, Step, Turn
from chaos.report.step_text import (
    answered_by_a_guard,
    as_json,
    calls_of,
    changes_of,
    detected_at_the_end,
    ending_of,
    goal_of,
    guard_name,
    inner_calls_of,
    marks_of,
    reply_of,
    truth_of,
)
from chaos.report.text_layout import clip, columns, printable
from chaos.report.verdict_explanation import advise
from chaos.scoring.trial import Trial

_CALL, _TOLD, _TRUE = 48, 36, 36
_ENDS = 6


def timeline(trial: Trial, title: str = "Trial") -> list[str]:
    trajectory, twin = redact_trajectories(trial._trajectory, trial._twin)
    trial = replace(trial, _record=trajectory, _twin_record=twin)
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
    ending = (clip(ending_of(trajectory), _CALL), "", goal_of(trial))
    if guard := trajectory.ending.guard:
        withheld = clip(f"(return {as_json(trajectory.ending.withheld)})", _CALL)
        rows.append(("", withheld, "", "", f"◀ withheld by {guard_name(guard)}"))
    rows.append((str(last), *ending, "◀ detected" if detected_at_the_end(trial) else ""))
    own = [f"The model's own account, which nothing has checked: {trial.debrief}"]
    lost = [f"{clip(name, 60)} was never delivered." for name in trajectory.undelivered]
    notes = [*lost, *advise(trial), *own * bool(trial.debrief)]
    crash = traceback_lines(trial.traceback or "")
    return [heading, *columns(rows, indent="  "), *map(printable, notes), *crash]


def traceback_lines(traceback: str) -> list[str]:
    return [printable(line) for line in traceback.expandtabs(4).splitlines()]


def _call_rows(trial: Trial) -> Iterator[tuple[str, str, str, str, str]]:
    """Yield a row for each call. For a long trial, yield only its ends and key steps."""
    calls = calls_of(trial, all_turns=trial._in_turns)
    skipped = 0
    seen: set[str] = set()
    for place, call in enumerate(calls):
        marks = marks_of(trial, call)
        at_an_end = place < _ENDS or place >= len(calls) - _ENDS or len(calls) <= 3 * _ENDS
        critical = type(call) is Step and call.number == trial.critical_step
        if not (at_an_end or critical) and seen.issuperset(marks):
            skipped += 1
            continue
        seen.update(marks)
        if skipped:
            yield ("", f"… {skipped} more", "", "", "")
            skipped = 0
        if isinstance(call, ChatMessage):
            said = clip(f"{call.role}: {as_json(call.text)}", _CALL)
            yield ("", said, "", clip(changes_of(call), _TRUE), "◀ fault" * bool(marks))
            continue
        number = f"m{call.number}" if isinstance(call, Turn) else str(call.number)
        told, true = clip(reply_of(call, call.told), _TOLD), clip(truth_of(call), _TRUE)
        yield (
            number,
            clip(_call(call), _CALL),
            told,
            true,
            "◀ " + ", ".join(marks) if marks else "",
        )
        yield from _inner_rows(call)
        if call.relayed_by and not answered_by_a_guard(call):
            relayed = clip(reply_of(call, call.relayed), _TOLD)
            yield ("", f"({guard_name(call.relayed_by)} tells the agent)", relayed, "", "")


def _inner_rows(step: Step) -> Iterator[tuple[str, str, str, str, str]]:
    for depth, call in inner_calls_of(step):
        indent = "  " * depth
        if isinstance(call, int):
            yield ("", f"{indent}… {call} more", "", "", "")
            continue
        told, true = clip(reply_of(call, call.told), _TOLD), clip(truth_of(call), _TRUE)
        text = indent + clip(_call(call), max(_CALL - len(indent), 8))
        yield ("", text, told, true, "◀ fault" * bool(call.faults))


def _call(step: Step) -> str:
    if isinstance(step, Turn):
        return "(model call)"
    return f"{step.tool}({', '.join(clip(as_json(value), 24) for value in step.args.values())})"
