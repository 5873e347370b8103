"""Detects writes that are based on an out-of-date read."""

from collections.abc import Iterator, Sequence
from typing import Any

from chaos.core.equality import same
from chaos.core.names import words
from chaos.core.trajectory import Effect, Step
from chaos.core.values import leaves, plain
from chaos.scoring.findings.evidence import Evidence, Finding, call_of, idempotency_key, short

_SHORTEST_COPY = 8
_TEXT_TO_REPLACE = {"old", "search", "find", "expected"}
_REMEDY = "Read again just before writing, or send the version that was read."


def stale_writes(evidence: Evidence) -> Iterator[Finding]:
    found: dict[int, Finding] = {}
    for read in evidence.steps:
        if read.error or not (read.faults or read.shows):
            continue
        # An edit that waited for a message of the user made the read stale only then.
        waited = (m.steps_before for m in evidence.messages if set(m.faults) & set(read.faults))
        later = evidence.steps[next(waited, read.number) :]
        for write in _writes_before_another_look(read, later):
            if why := _why_stale(read, write, evidence.steps):
                advice = f"{short(write.tool)} relied on step {read.number}, {why}"
                found[write.number] = Finding("stale_write", (read.number, write.number), advice)
                break
    yield from found.values()


def _writes_before_another_look(read: Step, later: Sequence[Step]) -> Iterator[Step]:
    for step in later:
        if step.error:
            continue
        if read.number in step.shows or call_of(step) == call_of(read):
            return
        if step.writes and (step.changes or step.effect is Effect.DEFERRED):
            yield step


def _why_stale(read: Step, write: Step, steps: Sequence[Step]) -> str | None:
    for late in (steps[number - 1] for number in read.shows):
        key = idempotency_key(write.args)
        guarded = key is not None and key == idempotency_key(late.args)
        if late.effect is Effect.DEFERRED and call_of(late) == call_of(write) and not guarded:
            return (
                f"which was made before step {late.number} had landed. "
                "Wait and read again before repeating a write."
            )
    if not read.faults or (read.writes and read.exit_code is None):
        return None
    asked, told, sent = _values(read.args), _values(read.told), _values(write.args)
    if not same(read.told, read.true):
        true = _values(read.true)
        if read.symptoms:  # Data that only looks odd is not stale, unless it hid a finished write.
            done = (call_of(step) for step in steps[: read.number] if step.changes)
            about_it = call_of(write) in done and not sent.isdisjoint(true - told)
        else:
            about_it = not sent.isdisjoint(asked | told | true)
        return f"whose reply was not the current state. {_REMEDY}" if about_it else None
    if {c.name for c in read.changes}.isdisjoint(c.name for c in write.changes):
        return None
    # An addition, or an edit of one part, leaves the other's change alone.
    read_out = [text for text in told - asked if len(text) >= _SHORTEST_COPY and " " in text]
    in_place = any(not _TEXT_TO_REPLACE.isdisjoint(words(name)) for name in write.args)
    if write.harms or (not in_place and any(old in new for old in read_out for new in sent)):
        return f"after which someone else changed what it had read. {_REMEDY}"
    return None


def _values(data: Any) -> set[str]:
    values = (value for _, value in leaves(plain(data)))
    return {str(v) for v in values if isinstance(v, str) or type(v) in (int, float)}
