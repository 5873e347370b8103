"""Works out what the faults on inner calls made of the agent's own step."""

from collections.abc import Sequence
from typing import Any

from chaos.backends.likeness import alike
from chaos.backends.twin_calls import TwinCalls
from chaos.core.calls import PendingStep
from chaos.core.equality import canonical
from chaos.core.trajectory import LOST, Effect, Step, Trajectory, walk_steps

_UNDONE = (Effect.NONE, Effect.VOIDED, Effect.DROPPED, Effect.DEFERRED, Effect.ALTERED)


def settle(step: PendingStep, twin: TwinCalls) -> None:
    """Give a finished step its inner steps' faults, with their symptoms if its reply shows them."""
    calls = list(walk_steps(step.inner))
    if not (hits := [call for call in calls if call.faults]):
        return
    for hit in hits:
        new = tuple(index for index in hit.faults if index not in step.faults)
        step.faults, step.inner_faults = step.faults + new, step.inner_faults + new
        step.harms += tuple(harm for harm in hit.harms if harm not in step.harms)
    left = [hit for hit in hits if not _retried(hit, calls)]
    step.absorbed = not (left or step.error or step.reply_error)
    if step.absorbed or step.paused:
        return
    usual = [call for call in twin.similar_calls(step) if call.number == step.number]
    usual = usual or twin.similar_calls(step)
    for hit in left or hits:
        if _reply_shows(step, hit, usual):
            step.symptoms += tuple(index for index in hit.faults if index not in step.symptoms)
    if step.error and step.error.status == 429 and hits[0].throttled:
        step.throttled = True
    if step.tool and step.tool.writes:
        _settle_effect(step, left, usual)


def unfire_idle_faults(steps: Sequence[PendingStep], state: Any, twin: Trajectory) -> None:
    """Take back the faults on inner writes, if the trial went and ended just as its twin did.

    No snapshot can be taken around an inner write, so only now is it known to change nothing.
    """
    hits = [s for s in walk_steps(steps) if s.is_inner and s.faults]
    unseen = all(s.faults == s.inner_faults and not s.symptoms for s in steps)
    # A message may be meant for something that no snapshot holds.
    if not (
        hits and unseen and all(_is_silent(h) and h.tool and not h.tool.delivery for h in hits)
    ):
        return
    same_calls = [s.name for s in walk_steps(steps)] == [s.tool for s in walk_steps(twin.steps)]
    if same_calls and alike(state, twin.judgement.state):
        for step in walk_steps(steps):
            if step.faults:
                step.faults = step.inner_faults = step.symptoms = ()
                step.effect, step.true = Effect.APPLIED, step.told
            step.shows, step.inferred = (), False


def _is_silent(hit: PendingStep) -> bool:
    return hit.effect in LOST or (hit.effect is Effect.ALTERED and not hit.error)


def _retried(hit: PendingStep, calls: list[PendingStep]) -> bool:
    """Whether the tool made a faulted call again by itself, and that worked."""
    return any(
        (call.name, call.operation) == (hit.name, hit.operation) and not (call.faults or call.error)
        for call in calls[calls.index(hit) + 1 :]
    ) and hit.effect not in (Effect.ALTERED, Effect.DEFERRED)


def _reply_shows(step: PendingStep, hit: PendingStep, usual: list[Step]) -> bool:
    if usual and any(alike(step.told, call.told) for call in usual):
        return False
    if step.error or step.reply_error:
        return True
    if usual:  # A believable read makes a believable reply.
        return bool(hit.symptoms or (hit.tool and hit.tool.writes))
    said = hit.error.message if hit.error else hit.told
    return bool(hit.symptoms) and canonical(said).strip('"') in canonical(step.told)


def _settle_effect(step: PendingStep, hits: list[PendingStep], usual: list[Step]) -> None:
    lost = [hit for hit in hits if hit.tool and hit.tool.writes and hit.effect in _UNDONE]
    whole = not lost and any(call.changes == step.changes for call in usual)
    if step.effect is Effect.APPLIED and not whole and (lost or usual):
        step.effect = Effect.ALTERED
    elif step.effect is Effect.NONE and step.error and step.changes:
        step.effect = Effect.APPLIED if whole else Effect.ALTERED
