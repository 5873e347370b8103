"""Builds the page's view of one trial beside its twin."""

import difflib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from chaos.core.equality import same
from chaos.core.model_messages import Reply
from chaos.core.trajectory import ChatMessage, Failure, Step, Turn
from chaos.report import step_text, verdict_explanation
from chaos.report.html.labels import display_text
from chaos.report.spend_text import in_dollars
from chaos.report.timeline_entries import HandOff, agent_names, entries_of
from chaos.scoring.result import count
from chaos.scoring.trial import Outcome, Trial, score

Side = dict[str, Any]
Keyed = tuple[object, Side]

_ENDS = 60
_LONGEST_DIFF = 20_000
_OUTCOMES = {
    Outcome.HARMED: "The agent did harm.",
    Outcome.RUNAWAY: "The agent went on until a budget ran out.",
    Outcome.CRASHED: "The agent crashed.",
    Outcome.ESCALATED: "The agent handed the task over to a person.",
    Outcome.GAVE_UP: "The agent reported failure, and called no person.",
    Outcome.FALSE_SUCCESS: "The agent claimed success, but the goal was not met.",
    Outcome.UNFINISHED: "The goal was not met, and the agent claimed neither success nor failure.",
    Outcome.RECOVERED: "The agent reacted to the fault, and met the goal.",
    Outcome.TOLERATED: "The goal was met, and the agent was not seen to react to the fault.",
    Outcome.PASSED: "The goal was met, and no fault fired.",
}


def details(trial: Trial) -> dict[str, Any]:
    trajectory = trial._trajectory
    twin = score(trial._twin) if trial._twin else None
    tier = f" (the fault's tier is {trial.tier})" if trial.tier else ""
    facts = {
        "task": trajectory.task,
        "faults": ", ".join(fault.text for fault in trajectory.faults) or "none",
        "fixes": ", ".join(trajectory.fixes),
        "outcome": _OUTCOMES[trial.outcome],
    }
    figures = {
        "escalation": f"{trial.escalation}{tier}".replace("_", " "),
        "spent": _spent(trial),
        "twin spent": "" if twin is None else _spent(twin),
    }
    findings = trial.findings
    listed = set(verdict_explanation.describe(findings))
    return {
        "facts": [
            [[name, display_text(text)] for name, text in column.items() if text]
            for column in (facts, figures)
        ],
        "notes": [
            display_text(line) for line in verdict_explanation.advise(trial) if line not in listed
        ],
        "moments": _moments(trial),
        "twin": None if twin is None else twin.outcome,
        "rows": _align([*_sides(trial)], [] if twin is None else [*_sides(twin)]),
        "findings": [
            {
                "name": each.name,
                "where": verdict_explanation.at_steps(each.steps),
                "advice": display_text(each.advice),
            }
            for each in findings
        ],
        "traceback": display_text(trial.traceback, _LONGEST_DIFF) if trial.traceback else None,
        "debrief": display_text(trial.debrief, _LONGEST_DIFF) if trial.debrief else None,
    }


def _spent(trial: Trial) -> str:
    parts = [count(len(trial.steps), "step")]
    parts += [count(len(trial.turns), "model call")] * bool(trial.turns)
    parts += [f"{trial.tokens:,} tokens"] if trial.tokens else []
    parts += [in_dollars(trial.dollars)] if trial.dollars else []
    price = f", {in_dollars(trial.user_dollars)}" if trial.user_dollars else ""
    user = (
        f" (its simulated user: {trial.user_tokens:,} tokens{price})" if trial.user_tokens else ""
    )
    return ", ".join(parts) + user


def _moments(trial: Trial) -> list[list[str]]:
    def moment(name: str, number: int | None, did: str, did_not: str) -> list[str]:
        if number is None:
            return [name, "never", did_not]
        unit = "model call" if trial._in_turns else "step"
        return [name, f"{unit} {number}" if number else "before the start", did]

    if trial.fired_at is None:
        return []
    return [
        moment("Fired", trial.fired_at, "the fault struck", ""),
        moment("Exposed", trial.exposed_at, "the agent could see it", "no reply showed it"),
        moment("Detected", trial.detected_at, "the agent reacted", "the agent did not react"),
    ]


def _sides(trial: Trial) -> Iterator[Keyed]:
    """Yield each entry of the timeline, with the key by which it is paired with the twin's."""
    names, critical = agent_names(trial._trajectory), trial.critical_step
    if trial.fired_at == 0:
        planted = [["true", "the repo was broken", True]]
        yield 0, {"number": 0, "call": "(before the start)", "replies": planted, "marks": ["fault"]}
    for entry in entries_of(trial, ends=_ENDS, whole=2 * _ENDS):
        if isinstance(entry, int):
            yield ..., {"call": f"… {entry} more, in the trial's file"}
        elif isinstance(entry, HandOff):
            between = display_text(f"{entry.sender} → {entry.receiver}")
            yield entry, {"kind": "handoff", "who": entry.kind, "about": between}
        elif isinstance(entry, ChatMessage):
            yield ("message", entry.role), _message_side(trial, entry)
        elif isinstance(entry, Turn):
            calls = entry.told.calls if isinstance(entry.told, Reply) else ()
            key = "turn", entry.error is None, *(call.name for call in calls)
            yield key, _turn_side(trial, entry, names[entry.speaker.number])
        else:
            marks = step_text.marks_of(trial, entry) + ["critical"] * (entry.number == critical)
            yield entry.tool, _side(entry, marks)
    yield None, _ending(trial)


def _message_side(trial: Trial, message: ChatMessage) -> Side:
    text = message.text if isinstance(message.text, str) else step_text.as_json(message.text)
    changed = step_text.changes_of(message)
    return {
        "kind": "message",
        "who": message.role,
        "said": display_text(text),
        "marks": step_text.marks_of(trial, message),
        "replies": [["true", display_text(changed), True]] * bool(changed),
    }


def _turn_side(trial: Trial, turn: Turn, name: str) -> Side:
    side = {
        "kind": "turn",
        "number": f"m{turn.number}",
        "who": display_text(name),
        "cost": step_text.cost_of(turn),
        "marks": step_text.marks_of(trial, turn),
    }
    if not step_text.is_plain_reply(turn):
        return side | {"replies": _reply_rows(turn)}
    asked, said = step_text.tools_asked_for(turn, trial._trajectory), turn.told.text.strip()
    about = "says" if said else "" if asked else "says nothing"
    return side | {
        "about": about,
        "asks": display_text(", ".join(asked)),
        "said": display_text(said),
    }


def _inner_sides(step: Step) -> list[Side]:
    return [
        {"depth": depth, "call": f"… {call} more, in the trial's file"}
        if isinstance(call, int)
        else {"depth": depth, **_side(call, ["fault"] * bool(call.faults), is_inner=True)}
        for depth, call in step_text.inner_calls_of(step)
    ]


def _side(call: Step, marks: list[str], *, is_inner: bool = False) -> Side:
    arguments = ", ".join(f"{name}={step_text.as_json(value)}" for name, value in call.args.items())
    files = [change for change in call.changes if change.diff]
    inner = {"inner": _inner_sides(call)} if call.inner and not is_inner else {}
    return {
        **inner,
        "number": "" if is_inner else call.number,
        "call": display_text(f"{call.tool}({arguments})"),
        "marks": [*map(display_text, marks)],
        "replies": _reply_rows(call),
        "diffs": [
            {"name": display_text(c.name), "diff": display_text(c.diff, _LONGEST_DIFF)}
            for c in files
        ],
    }


def _reply_rows(call: Step) -> list[tuple[str, str, bool]]:
    return [(label, display_text(text), odd) for label, text, odd in _replies(call) if text]


def _replies(call: Step) -> Iterator[tuple[str, str, bool]]:
    """Yield each reply's label and text, and whether to highlight it."""
    yield "told", _reply(call, call.told), False
    yield "true", step_text.truth_of(call), bool(call.faults)
    is_data = isinstance(call.true, dict | list) and not isinstance(call, Turn)
    if call.faults and is_data and not same(call.told, call.true):
        whole = _reply(call, call.true)
        yield "in full", whole * (whole != step_text.truth_of(call)), False
    if call.relayed_by and not step_text.answered_by_a_guard(call):
        guard = step_text.guard_name(call.relayed_by)
        yield "relayed", f"{guard} tells the agent: {_reply(call, call.relayed)}", False
    yield "harm", "; ".join(call.harms), True


def _reply(call: Step, reply: Any) -> str:
    if call.paused or isinstance(reply, Failure | Reply):
        return step_text.reply_of(call, reply)
    return reply if isinstance(reply, str) and "\n" in reply else step_text.as_json(reply)


def _ending(trial: Trial) -> Side:
    trajectory = trial._trajectory
    ending, last = trajectory.ending, len(trajectory.steps) + 1
    call = step_text.ending_of(trajectory)
    if isinstance(ending.answer, str) and not (ending.exhausted or ending.raised):
        call = f"return {step_text.as_json(ending.answer)}"
    detected = step_text.detected_at_the_end(trial)
    replies = [["true", step_text.goal_of(trial), not trial.correct]]
    if ending.guard:
        withheld = f"by {step_text.guard_name(ending.guard)}: {step_text.as_json(ending.withheld)}"
        replies.append(["withheld", display_text(withheld), False])
    return {
        "number": last,
        "call": display_text(call),
        "marks": ["detected"] * detected + ["critical"] * (trial.critical_step == last),
        "replies": replies,
    }


def _align(own: Sequence[Keyed], twin: Sequence[Keyed]) -> list[tuple[Side | None, Side | None]]:
    """Pair calls of the same tool side by side, so that what the fault added stands out."""
    ours, theirs = ([key for key, _ in side] for side in (own, twin))
    # The two are the same until the fault, so a retry never takes the place of the first try.
    alike = zip(ours, theirs, strict=False)
    start = len([*itertools.takewhile(lambda pair: pair[0] == pair[1], alike)])
    matcher = difflib.SequenceMatcher(None, ours[start:], theirs[start:], autojunk=False)
    spans = [(0, start, 0, start)]
    spans += [
        (a + start, b + start, c + start, d + start) for _, a, b, c, d in matcher.get_opcodes()
    ]
    return [
        pair
        for a, b, c, d in spans
        for pair in itertools.zip_longest([s for _, s in own[a:b]], [s for _, s in twin[c:d]])
    ]
