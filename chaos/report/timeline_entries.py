"""Puts a trial's steps, model turns, hand-offs and messages in order, and shortens a long trial."""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from chaos.core.trajectory import ChatMessage, Step, Trajectory, Turn
from chaos.report.step_text import marks_of
from chaos.scoring.trial import Trial


@dataclass(frozen=True)
class HandOff:
    """The task passes from one agent to another, or to a person."""

    kind: str
    sender: str
    receiver: str


Entry = Step | ChatMessage | HandOff


def entries_of(trial: Trial, *, ends: int, whole: int) -> list[Entry | int]:
    """Return the timeline's entries. A number stands for that many that are left out.

    Of more than `whole` entries, `ends` are kept at each end, and the key ones between. A trial
    with a model gets twice the room, so that its turns do not crowd out its steps.
    """
    entries = [*_in_order(trial)]
    room = 2 if trial._trajectory.turns else 1
    if len(entries) <= whole * room:
        return [*entries]
    kept = {*range(ends * room), *range(len(entries) - ends * room, len(entries))}
    kept |= {*_key_places(trial, entries)}
    asked_by = {each.turn for at in kept if type(each := entries[at]) is Step}
    kept |= {
        at for at, each in enumerate(entries) if type(each) is Turn and each.number in asked_by
    }
    shown: list[Entry | int] = []
    for is_kept, places in itertools.groupby(range(len(entries)), kept.__contains__):
        stretch = [entries[at] for at in places]
        shown += stretch if is_kept else [len(stretch)]
    return shown


def agent_names(trajectory: Trajectory) -> dict[int, str]:
    """Return what to call each agent, by its number. An only agent is just the model."""
    speakers = [turn.speaker for turn in trajectory.turns]
    numbers = {each.number for each in speakers}
    if len(numbers) == 1:
        return dict.fromkeys(numbers, "model")
    names = {number: f"agent {number}" for number in numbers}
    return names | {each.number: each.name for each in reversed(speakers) if each.name}


def _in_order(trial: Trial) -> Iterator[Entry]:
    trajectory = trial._trajectory
    messages, steps = trajectory.messages, trial.steps
    if messages and messages[-1].role == "agent" and not trajectory.ending.exhausted:
        messages = messages[: -1 if trajectory.ending.returned else None]  # The ending shows it.
    if between := {fault for message in messages for fault in message.faults}:
        steps = [_without_faults(step, between) for step in steps]
    names = agent_names(trajectory)
    agent_at = {turn.number: names[turn.speaker.number] for turn in trajectory.turns}
    records: list[Step | ChatMessage] = [*steps, *trajectory.turns, *messages]
    for each in sorted(records, key=_place):
        if isinstance(each, Turn) and each.speaker.handed_off and each.number - 1 in agent_at:
            yield HandOff("hand-off", agent_at[each.number - 1], agent_at[each.number])
        yield each
        if type(each) is Step and each.hands_over and names:
            sender = agent_at.get(each.turn or 0) if len(names) > 1 else None
            yield HandOff("hand-over", sender or "the agent", "a person")


def _place(entry: Step | ChatMessage) -> tuple[int, float]:
    if isinstance(entry, ChatMessage):
        return entry.steps_before, entry.turns_before + 0.5
    return (entry.steps_before, entry.number) if isinstance(entry, Turn) else (entry.number, 0)


def _without_faults(step: Step, between: set[int]) -> Step:
    """Leave out the faults that are shown at the message with which they struck."""
    if between.isdisjoint(step.faults):
        return step
    return replace(
        step,
        faults=tuple(each for each in step.faults if each not in between),
        inner_faults=tuple(each for each in step.inner_faults if each not in between),
        changes=step.changes if step.writes else (),
    )


def _key_places(trial: Trial, entries: Sequence[Entry]) -> Iterator[int]:
    """Yield the place of the critical step, and of the first entry with each mark or hand-off."""
    critical = trial.critical_step
    seen: set[Hashable] = set()
    for at, entry in enumerate(entries):
        news: set[Hashable] = {entry} if isinstance(entry, HandOff) else {*marks_of(trial, entry)}
        if news - seen or (type(entry) is Step and entry.number == critical):
            yield at
        seen |= news
