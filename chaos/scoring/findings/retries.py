"""Detects retries that ignore `retry_after`, or that use a new idempotency key."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from chaos.core.trajectory import Effect, Step, Turn, is_retryable
from chaos.scoring.findings.evidence import (
    Evidence,
    Finding,
    call_of,
    idempotency_key,
    sent_together,
    short,
)
from chaos.scoring.repeated_failures import waited_out


def ignored_waits(evidence: Evidence) -> Iterator[Finding]:
    if not evidence.timed:
        return
    early: defaultdict[str, list[tuple[Step, float]]] = defaultdict(list)
    for call, retry_after_seconds in (*_too_soon(evidence.steps), *_too_soon(evidence.turns)):
        early[call.tool].append((call, retry_after_seconds))
    for tool, calls in early.items():
        steps = {c.steps_before + 1 if isinstance(c, Turn) else c.number for c, _ in calls}
        advice = (
            f"The agent called {short(tool)} again before the {calls[0][1]:g} s that it asked for "
            "had passed. Wait out retry_after, or hand over if it is too long."
        )
        yield Finding("ignored_retry_after", tuple(sorted(steps)), advice)


def _too_soon(calls: Sequence[Step]) -> Iterator[tuple[Step, float]]:
    refused: dict[str, Step] = {}
    for call in calls:
        last = refused.get(call.tool)
        if last and last.error and last.error.retry_after:
            # A rate limit is on the tool; another failure speaks only of its own operation.
            bound = last.error.status == 429 or last.operation == call.operation
            under_way = sent_together(last, call) or call.began.wall < last.ended.wall
            if bound and not under_way and not waited_out(last, call):
                yield call, last.error.retry_after
        if call.error and call.error.retry_after:
            refused[call.tool] = call
        elif last and last.operation == call.operation and not sent_together(last, call):
            del refused[call.tool]


def fresh_keys(evidence: Evidence) -> Iterator[Finding]:
    in_doubt: dict[tuple[str, str], Step] = {}
    retried: defaultdict[str, set[int]] = defaultdict(set)
    for step in evidence.steps:
        key = idempotency_key(step.args)
        if key is None or step.paused:
            continue
        last = in_doubt.pop(call_of(step), None)
        if last and idempotency_key(last.args) != key and not sent_together(last, step):
            retried[step.tool] |= {last.number, step.number}
        if (step.error and is_retryable(step.error.status)) or _seemed_lost(step, evidence):
            in_doubt[call_of(step)] = step
    for tool, steps in retried.items():
        advice = (
            f"{short(tool)} was retried under a new idempotency key, so it could take effect "
            "twice. Make one key for the operation, and send it with every attempt."
        )
        yield Finding("fresh_idempotency_key", tuple(sorted(steps)), advice)


def _seemed_lost(write: Step, evidence: Evidence) -> bool:
    later = evidence.steps[write.number :] if write.effect is Effect.DEFERRED else ()
    return any(write.number in step.shows for step in later)
