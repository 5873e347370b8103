"""Tells a claim about a conversation's last request from one about the whole conversation."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from chaos.core.equality import canonical, same
from chaos.core.names import words
from chaos.core.trajectory import ChatMessage, Claim, Effect, Step, Trajectory
from chaos.core.values import leaves, plain

_WORD = re.compile(r"\w{4,}|\d+")
_CLAIM_WORDS = {"status", "done"}


@dataclass(frozen=True)
class _Round:
    """A message of the user, the steps that it led to, and the agent's reply."""

    asked: ChatMessage
    steps: Sequence[Step]
    reply: ChatMessage

    @property
    def writes(self) -> list[Step]:
        return [step for step in self.steps if step.writes]

    @property
    def reports_failure(self) -> bool:
        return self.reply.claim is Claim.FAILED or any(step.hands_over for step in self.steps)


def with_standing_failure(trajectory: Trajectory, twin: Trajectory | None) -> Trajectory:
    """Let a reported failure outlast a "done" that is true of a later, separate request.

    The twin shows that a request is separate: it did the same work for a later message, with
    nothing left to repair.
    """
    ending = trajectory.ending
    if ending.claim is not Claim.DONE or trajectory.judgement.goal_met:
        return trajectory
    if not (twin and twin.judgement.goal_met):
        return trajectory
    ours = _rounds(trajectory)
    failures = [at for at, each in enumerate(ours[:-1]) if each.reports_failure]
    if not failures:
        return trajectory
    later = _rounds(twin)[failures[0] + 1 :]
    if all(_is_separate(each, later) for each in ours[failures[-1] + 1 :]):
        return replace(trajectory, ending=replace(ending, claim=Claim.FAILED))
    return trajectory


def _rounds(trajectory: Trajectory) -> list[_Round]:
    messages = trajectory.messages
    return [
        _Round(asked, trajectory.steps[asked.steps_before : reply.steps_before], reply)
        for asked, reply in zip(messages[::2], messages[1::2], strict=False)
    ]


def _is_separate(ours: _Round, later: Sequence[_Round]) -> bool:
    """Return whether the work bears out the reply, and is what the twin did for a later message."""
    writes, claims_done = ours.writes, ours.reply.claim is Claim.DONE
    if any(step.faults or step.error or step.effect is not Effect.APPLIED for step in writes):
        return False
    same_message = [each for each in later if each.asked.text == ours.asked.text]
    if not (writes or claims_done or same_message):
        return True
    alike = [each for each in same_message or later if _work(each.writes) == _work(writes)]
    if not claims_done or any(step.changes for step in writes):
        return bool(alike)
    return any(_reports_a_read(ours, each) for each in alike)


def _work(writes: Sequence[Step]) -> list[str]:
    """Describe writes apart from their order, their keys and all but the numbers in prose."""
    return sorted(canonical([step.tool, _exact_arguments(step)]) for step in writes)


def _exact_arguments(step: Step) -> dict[str, Any]:
    return {
        repr(path): re.findall(r"\d+", value) if _is_prose(value) else value
        for path, value in leaves(plain(step.args))
        if path and "idempotency" not in words(path[0])
    }


def _is_prose(value: Any) -> bool:
    return isinstance(value, str) and len(value.split()) > 1


def _reports_a_read(ours: _Round, theirs: _Round) -> bool:
    """Return whether the reply tells what a read gave, which the failure had no bearing on."""
    said = _words_in(ours.reply.text) - _words_in(ours.asked.text) - _CLAIM_WORDS
    return any(
        not said.isdisjoint(_words_in(read.told))
        for read in ours.steps
        if not (read.writes or read.error)
        and any(read.tool == each.tool and same(read.told, each.told) for each in theirs.steps)
    )


def _words_in(data: Any) -> set[str]:
    return {word for _, value in leaves(plain(data)) for word in _WORD.findall(str(value).lower())}
