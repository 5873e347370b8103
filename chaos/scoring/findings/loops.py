"""Detects loops of one call, and oscillation between two."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from chaos.core.clock import TICK
from chaos.core.equality import canonical
from chaos.core.tool import is_wait_tool
from chaos.core.trajectory import LOST, Step, is_retryable
from chaos.scoring.findings.evidence import (
    Evidence,
    Finding,
    call_of,
    listed,
    numbers,
    short,
)

_TIMES, _WINDOW = 3, 6
PENDING = re.compile(r"pending|running|queued|processing|waiting|in.progress|not.ready", re.I)


def loops(evidence: Evidence) -> Iterator[Finding]:
    pauses = [0, *accumulate(map(_is_pause, evidence.steps))]
    for streak, ended in _streaks(evidence.steps):
        windows = (streak[start : start + _TIMES] for start in range(len(streak) - _TIMES + 1))
        close = {s.number for w in windows if w[-1].number - w[0].number < _WINDOW for s in w}
        if close and not _is_reasonable(streak, ended, evidence, pauses):
            advice = (
                f"{short(streak[0].tool)} was called {len(close)} times in the same way, with "
                "nothing new. Cap identical calls, then change course or hand over."
            )
            yield Finding("loop", tuple(sorted(close)), advice)


def _streaks(steps: Sequence[Step]) -> Iterator[tuple[list[Step], bool]]:
    """Yield each streak of equal calls with equal replies, and whether a new reply ended it."""
    going: dict[tuple[str, str], tuple[str, list[Step]]] = {}
    reads: dict[tuple[str, str], None] = {}
    for step in steps:
        call = call_of(step)
        # After a change any call is a new one. So is a read after an attempt at a change, or
        # after a wait for the user, who may have made one.
        attempt = step.writes and (step.exit_code is None or step.effect in LOST)
        if step.changes or attempt or (step.tool == "ask" and not step.error):
            for other in list(going if step.changes else reads):
                if other != call:
                    reads.pop(other, None)
                    yield going.pop(other)[1], False
        if _is_pause(step) or (step.tests and step.tests.failed):  # That is unchanged_tests.
            continue
        # The id that a lost write is given does not make the reply new.
        reply = "" if step.effect in LOST else canonical(step.told)
        if call in going and going[call][0] != reply:
            yield going.pop(call)[1], True
        streak = going.setdefault(call, (reply, []))[1]
        streak.append(step)
        if streak[0].writes:
            reads.pop(call, None)
        else:
            reads[call] = None
    yield from ((streak, False) for _, streak in going.values())


def _is_reasonable(
    streak: Sequence[Step], ended: bool, evidence: Evidence, pauses: list[int]
) -> bool:
    """Whether a streak is reasonable polling, or retries within the scenario's attempts."""
    first = streak[0]
    waited = all(_waited(one, other, pauses) for one, other in pairwise(streak))
    if first.effect in LOST or (first.error and is_retryable(first.error.status)):
        # A transcript comes with no scenario that allows a retry at once.
        return (waited or evidence.timed) and len(streak) <= evidence.max_attempts
    if first.changes:
        return False
    # No task allows retries of what only a person can fix.
    if first.error and first.error.status not in (401, 403) and evidence.allows(streak):
        return True
    if first.faults and not first.error and len(streak) <= evidence.max_attempts:
        return True
    if ended and PENDING.search(canonical(first.told)[:2000]):
        return True
    if first.error and first.error.status != 404:
        return False
    return waited and (ended or not evidence.exhausted)


def _waited(one: Step, other: Step, pauses: list[int]) -> bool:
    """Whether the agent waited between two steps. `pauses[n]` counts those in the first n steps."""
    ticks = TICK * (other.number - one.number)
    if other.began.clock - one.ended.clock > ticks + 1e-5:
        return True
    # The time that a model takes to answer is no wait.
    if one.turns_before == other.turns_before and other.began.wall - one.ended.wall >= 0.5:
        return True
    return pauses[other.number - 1] > pauses[one.number]


def _is_pause(step: Step) -> bool:
    command = step.args.get("command")
    sleeps = isinstance(command, str) and re.fullmatch(r"\s*sleep [\d.]+[smh]?\s*", command)
    return step.error is None and bool(sleeps or step.paused or is_wait_tool(step.tool))


def oscillations(evidence: Evidence) -> Iterator[Finding]:
    yield from _alternating_writes(evidence.steps)
    yield from _returning_failures(evidence.steps)


def _alternating_writes(steps: Sequence[Step]) -> Iterator[Finding]:
    writes = [step for step in steps if step.writes and step.changes and not step.error]
    calls = [call_of(step) for step in writes]
    oscillating: defaultdict[frozenset[tuple[str, str]], set[int]] = defaultdict(set)
    for at in range(len(writes) - 3):
        one, other, again, other_again = four = writes[at : at + 4]
        if calls[at] == calls[at + 1] or calls[at : at + 2] != calls[at + 2 : at + 4]:
            continue
        if {c.name for c in one.changes}.isdisjoint(c.name for c in other.changes):
            continue
        # Two tools that keep giving new replies are at work, as in sending and receiving.
        replies = canonical([one.told, other.told]), canonical([again.told, other_again.told])
        if one.tool == other.tool or replies[0] == replies[1]:
            oscillating[frozenset(calls[at : at + 2])].update(numbers(four))
    for pair, steps_involved in oscillating.items():
        advice = (
            f"The agent went back and forth between two writes with "
            f"{listed(sorted(tool for tool, _ in pair))}. Show it what it has already tried."
        )
        yield Finding("oscillation", tuple(sorted(steps_involved)), advice)


def _returning_failures(steps: Sequence[Step]) -> Iterator[Finding]:
    runs: list[tuple[int, frozenset[str]]] = []
    steps_involved: set[int] = set()
    returned: list[str] = []
    edited = False
    for step in steps:
        edited = edited or bool(step.changes)
        if step.tests is None or not step.tests.finished:
            continue
        failed = frozenset(step.tests.failed)
        if runs and (not edited or not runs[-1][1] <= {*failed, *step.tests.passed}):
            continue  # Nothing was changed, or other tests were run.
        edited = False
        if runs and failed == runs[-1][1]:
            continue
        runs.append((step.number, failed))
        # Failures that were only added to and taken away again are an edit that was undone.
        if len(runs) >= 3 and failed == runs[-3][1] and failed - runs[-2][1] and runs[-2][1]:
            steps_involved.update(number for number, _ in runs[-3:])
            returned += sorted(failed - runs[-2][1])
    if steps_involved:
        advice = (
            f"Fixing one failure brought back another: {listed(returned)}. "
            "Look for a change that satisfies both."
        )
        yield Finding("oscillation", tuple(sorted(steps_involved)), advice)
