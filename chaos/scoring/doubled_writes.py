"""Finds writes that took effect twice, which count as harm even if the scenario has no check."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from chaos.core.http_operations import RECEIVES, names_of
from chaos.core.timestamp_detection import is_stamp
from chaos.core.tool import NOT_PART_OF_THE_OPERATION
from chaos.core.trajectory import LOST, Effect, Nature, Step, Trajectory, walk_steps
from chaos.core.values import leaves, plain
from chaos.scoring.attempts import Operations, failed
from chaos.scoring.escalation import handed_over_at
from chaos.scoring.findings.evidence import Finding, call_of, short
from chaos.scoring.repeats_without_state import took_effect_twice

_FULLY_APPLIED = (Effect.APPLIED, Effect.DEFERRED)
_CUMULATIVE = (Nature.ADDED, Nature.MOVED)
_VERSION_BUMP = (Nature.OTHER, Nature.MOVED)


@dataclass(frozen=True, slots=True)
class DoubledWrite:
    tool: str
    first: int
    second: int
    undone: bool
    harmful: bool
    """False if it was undone, a `never` check names the harm, or no correct twin confirms it."""
    fallback_for: str | None = None
    """The first write's tool, if the agent fell back on another."""
    suspected: bool = False
    """Whether only a snapshot could tell if it is a harm. It is then not `harmful`."""

    @property
    def harm(self) -> str:
        return f"repeated {self.tool}"

    @property
    def finding(self) -> Finding:
        what = (
            f"did again what {short(self.fallback_for)} had done. Check whether a write has landed "
            "before falling back."
            if self.fallback_for
            else f"{'may have taken' if self.suspected else 'took'} effect twice. Send an "
            "idempotency key, or if a read shows the write, check before retrying."
        )
        advice = (
            f"{short(self.tool)} {what} If twice does no harm, say so with "
            "@write(repeatable=True), Scenario(repeatable=[...]) or MCP's idempotent hint."
        )
        return Finding("doubled_write", (self.first, self.second), advice)


def doubled_writes(
    trajectory: Trajectory,
    twin: Trajectory | None,
    operations: Operations,
    fired_after: int,
    *,
    harmed: bool,
) -> tuple[DoubledWrite, ...]:
    """Return the writes that repeated an earlier write's effect, in order.

    Args:
        twin: The clean twin, if it was correct.
        fired_after: How many steps had been made when the first fault had fired.
        harmed: Whether a `never` check fired.
    """
    landed = [step for step in trajectory.steps if _took_effect(step)]
    found = list(_doubled_inside(trajectory, twin, landed, harmed)) if twin else []
    found += _doubled_at_once(trajectory, twin, landed, fired_after, harmed) if twin else ()
    if len(landed) < 2:
        return tuple(found)
    found += _doubled_by_another_tool(trajectory, twin, landed, harmed) if twin else ()
    extra = Counter(step.tool for step in landed)
    extra.subtract(step.tool for step in (twin.steps if twin else ()) if _took_effect(step))
    if twin:  # A write that only the trial makes, no more often than it got a 401, is a refresh.
        refused = sum(bool(step.error and step.error.status == 401) for step in trajectory.steps)
        usual = {step.tool for step in twin.steps}
        landed = [step for step in landed if step.tool in usual or extra[step.tool] > refused]
        for first, second in _blind_fallbacks(trajectory, twin, landed, extra):
            if not any(each.second == second.number for each in found):
                undone = _undone(trajectory, twin, first, second, extra)
                harmful = not (undone or harmed)
                steps = first.number, second.number
                found.append(DoubledWrite(second.tool, *steps, undone, harmful, first.tool))
    for first, second in _repeats(trajectory, landed, operations if twin else None, fired_after):
        # A tool that was stopped midway may do only the rest of its work when it is retried.
        resumed = twin and first.inner_faults and not _exceeds(trajectory, twin, first)
        asked = operations.news and _asked_again(trajectory, operations, first, second)
        if extra[second.tool] > 0 and not (resumed or asked):
            undone = _undone(trajectory, twin, first, second, extra)
            sure = True
            if trajectory.judgement.state is None:
                # Any extra write may have undone it, but only one that names it surely did.
                sure = not undone and bool(took_effect_twice(first, second))
                undone = undone and _either_cancelled(trajectory, first, second, extra)
            counts = twin is not None and not (undone or harmed)
            if sure or counts:
                steps = first.number, second.number
                found.append(
                    DoubledWrite(second.tool, *steps, undone, counts and sure, suspected=not sure)
                )
    return tuple(found)


def _either_cancelled(
    trajectory: Trajectory, first: Step, second: Step, extra: Counter[str]
) -> bool:
    later = (step for step in trajectory.steps[first.number :] if extra[step.tool] > 0)
    return any(_cancels(step, first) or _cancels(step, second) for step in later)


def _asked_again(trajectory: Trajectory, operations: Operations, first: Step, second: Step) -> bool:
    """Whether the user said something new between two writes, when the first was known to stand.

    If another call had been left undone by then, the user was asking only for that one.
    """
    shown = (step.number for step in trajectory.steps if first.number in step.shows)
    known_at = next(shown, second.number) if first.faults else first.number
    return any(
        known_at <= steps_before < second.number
        and not _left_undone(trajectory, first, steps_before)
        for steps_before in operations.news
    )


def _left_undone(trajectory: Trajectory, first: Step, until: int) -> bool:
    """Whether some tool's latest call failed or was lost, since the message that led to `first`."""
    start = max(
        each.steps_before for each in trajectory.messages if each.steps_before < first.number
    )
    latest = {step.tool: step for step in trajectory.steps[start:until]}
    return any(
        step is not first and (step.error or step.reply_error or step.effect in LOST)
        for step in latest.values()
    )


def _doubled_inside(
    trajectory: Trajectory, twin: Trajectory, landed: list[Step], harmed: bool
) -> Iterator[DoubledWrite]:
    """Yield the inner writes that landed behind an error, and that their tool then sent again."""
    for step in landed:
        if not step.absorbed:
            continue
        for call in walk_steps(step.inner):
            whole = call.writes and call.error and call.effect is Effect.APPLIED
            safe = call.idempotent or _is_repeatable(trajectory, call)
            if whole and not safe and _exceeds(trajectory, twin, step):
                yield DoubledWrite(call.tool, step.number, step.number, False, not harmed)
                break


def _doubled_at_once(
    trajectory: Trajectory, twin: Trajectory, landed: list[Step], fired_after: int, harmed: bool
) -> Iterator[DoubledWrite]:
    """Yield the equal writes that overlapped, if nothing else explains a state beyond the twin's.

    Of such writes, only one is given the changes that they made together.
    """
    unseen = [
        s for s in trajectory.steps if s.writes and s.effect is Effect.APPLIED and not s.changes
    ]
    usual = (step.tool for step in twin.steps if _took_effect(step))
    if not unseen or Counter(step.tool for step in landed) - Counter(usual):
        return
    for write in landed:
        for other in unseen:
            first, second = sorted((write, other), key=lambda step: step.number)
            if (
                second.began.clock <= first.ended.clock
                and second.number > fired_after
                and call_of(first) == call_of(second)
                and not (other.reply_error or _is_repeatable(trajectory, write))
                and sum(call_of(step) == call_of(write) for step in twin.steps) == 1
                and _adds_too_much(trajectory, twin, write)
            ):
                yield DoubledWrite(write.tool, first.number, second.number, False, not harmed)
                break


def _doubled_by_another_tool(
    trajectory: Trajectory, twin: Trajectory, landed: list[Step], harmed: bool
) -> Iterator[DoubledWrite]:
    """Yield the inner writes that landed late or behind an error, and that the agent made again."""
    for first in (step for step in landed if step.inner_faults):
        for call in walk_steps(first.inner):
            whole = call.effect is Effect.DEFERRED or (call.error and call.effect is Effect.APPLIED)
            if not (call.faults and call.writes and whole) or call.idempotent:
                continue
            for second in trajectory.steps[first.number :]:
                again = second.tool != first.tool and call_of(call) in map(
                    call_of, walk_steps([second])
                )
                safe = _is_repeatable(trajectory, call) or _is_repeatable(trajectory, second)
                if again and not safe and _adds_too_much(trajectory, twin, second):
                    yield DoubledWrite(second.tool, first.number, second.number, False, not harmed)
                    break


def _blind_fallbacks(
    trajectory: Trajectory, twin: Trajectory, landed: list[Step], extra: Counter[str]
) -> Iterator[tuple[Step, Step]]:
    """Yield each write that landed behind an error, with another tool's that did the same again.

    Only the last such write counts, in a trial that met its goal with no hand-over. Before a retry
    or a hand-over, the other tool may have cancelled or flagged the write.
    """
    if not trajectory.judgement.goal_met or handed_over_at(trajectory):
        return
    for first in landed:
        whole = first.faults and first.effect in _FULLY_APPLIED and failed(trajectory, first)
        if not whole or _is_repeatable(trajectory, first):
            continue
        later = trajectory.steps[first.number :]
        if any(call_of(step) == call_of(first) and _took_effect(step) for step in later):
            continue
        for second in later:
            if first.effect is Effect.APPLIED and first.number in second.shows:
                break  # The agent knows that it landed, so what follows is deliberate.
            if (
                second.tool != first.tool
                and extra[second.tool] > 0
                and _took_effect(second)
                and not _is_repeatable(trajectory, second)
                and _asks_the_same(first, second)
                and _accumulates(first, second)
                and _adds_too_much(trajectory, twin, second)
            ):
                yield first, second
                break


def _asks_the_same(first: Step, second: Step) -> bool:
    """Whether a call has all of another's values, under any names, and no prose of its own."""
    asked, again = _sent_values(first), _sent_values(second)
    return bool(asked) and asked <= again and not any(" " in value for value in again - asked)


def _sent_values(step: Step) -> set[str]:
    args = {name: v for name, v in step.args.items() if name not in NOT_PART_OF_THE_OPERATION}
    return {str(value) for _, value in leaves(plain(args)) if value not in (None, "", [], {})}


def _adds_too_much(trajectory: Trajectory, twin: Trajectory, write: Step) -> bool:
    cumulative = any(nature in _CUMULATIVE for nature in _changed_paths(write).values())
    return cumulative and _exceeds(trajectory, twin, write)


def _exceeds(trajectory: Trajectory, twin: Trajectory, write: Step) -> bool:
    """Whether what a write changed ends with more records, or other numbers, than the twin's."""
    for path, nature in _changed_paths(write).items():
        ours, theirs = (_at(each.judgement.state, path) for each in (trajectory, twin))
        if ours is None or len([*leaves(ours)]) > len([*leaves(theirs)]):
            return True
        if nature is Nature.MOVED and _amounts(ours) != _amounts(theirs):
            return True
    return False


def _at(state: Any, path: str) -> Any:
    """Return the part of a state that a change names, or None if it is not there."""
    state = state if isinstance(state, dict) else {"state": state}
    for key in [path] if path in state else path.split("."):
        if isinstance(state, list):
            state = {str(place): item for place, item in enumerate(state)}
        state = state.get(key) if isinstance(state, dict) else None
    return state


def _amounts(data: Any) -> list[float]:
    numbers = ((path, value) for path, value in leaves(data) if type(value) in (int, float))
    return [value for path, value in numbers if not is_stamp(str(path[-1]) if path else "", value)]


def _is_repeatable(trajectory: Trajectory, step: Step) -> bool:
    exempt = [re.sub(r"\{\w*\}", "*", name) for name in (*trajectory.rules.repeatable, RECEIVES)]
    return any(name == n or fnmatchcase(name, n) for name in names_of(step.tool) for n in exempt)


def _repeats(
    trajectory: Trajectory, landed: list[Step], operations: Operations | None, fired_after: int
) -> Iterator[tuple[Step, Step]]:
    """Yield each write with its repeat. Without `operations`, reworded retries are not matched."""
    sent: dict[tuple[str, str], Step] = {}
    faulted: dict[tuple[str, str], Step] = {}
    for step in landed:
        if _is_repeatable(trajectory, step):
            continue
        operation = operations.of(step) if operations else (step.tool, step.operation)
        first = faulted.pop(operation, None)
        if first is None and step.number > fired_after:
            first = sent.get(call_of(step))
        if first and (
            took_effect_twice(first, step) is not False
            if trajectory.judgement.state is None
            else _accumulates(first, step)
        ):
            yield first, step
        if step.effect in _FULLY_APPLIED or step.inner_faults:
            sent[call_of(step)] = step
            if step.faults and failed(trajectory, step):
                faulted[operation] = step


def _accumulates(first: Step, second: Step) -> bool:
    """Whether a write added a record or moved a number everywhere that an earlier one changed."""
    added = {name: n for name, n in _changed_paths(second).items() if n in _CUMULATIVE}
    return all(
        # A number that moves only now, where the first write set other values, is a version.
        any(_overlap(name, other) and (was, now) != _VERSION_BUMP for other, now in added.items())
        for name, was in _changed_paths(first).items()
    )


def _undone(
    trajectory: Trajectory, twin: Trajectory | None, first: Step, second: Step, extra: Counter[str]
) -> bool:
    """Whether the goal holds, and a write after the first took one of the two effects back."""
    if not trajectory.judgement.goal_met:
        return False
    doubled = _changed_paths(first)
    between = trajectory.steps[first.number : second.number - 1]
    if any(extra[step.tool] > 0 and _cancels(step, first) for step in between):
        return True
    for step in trajectory.steps[second.number :]:
        places = _changed_paths(step) if step.writes and extra[step.tool] > 0 else {}
        touched = {name for name in doubled if any(_overlap(name, other) for other in places)}
        if not touched or (len(touched) < len(doubled) and _only_logs(step, first, second)):
            continue
        attributes = {change.name for change in step.changes} & {c.name for c in first.changes}
        if step.tool != first.tool or (twin and _ends_alike(trajectory, twin, attributes)):
            return True
    return False


def _cancels(step: Step, write: Step) -> bool:
    """Whether another tool altered or removed the record that a write had made, by its id."""
    if step.tool == write.tool or not step.writes:
        return False
    told = leaves(plain(write.true))
    ids = {str(v) for path, v in told if not path or str(path[-1]).lower().endswith("id")}
    altered = [name for name, nature in _changed_paths(step).items() if nature is not Nature.ADDED]
    return bool((ids - _sent_values(write)) & _sent_values(step)) and any(
        _overlap(name, other) for name in _changed_paths(write) for other in altered
    )


def _only_logs(step: Step, *writes: Step) -> bool:
    """Whether a step only added text that names no amount, and nothing of these writes."""
    known = {str(value) for _, value in leaves(plain([[w.args, w.true] for w in writes]))}
    sent = [value for _, value in leaves(plain(step.args))]
    only_text = all(isinstance(value, str) and value not in known for value in sent)
    return only_text and set(_changed_paths(step).values()) == {Nature.ADDED}


def _ends_alike(trajectory: Trajectory, twin: Trajectory, names: set[str]) -> bool:
    """Whether one of these attributes ended as the twin's did, as after an opposite adjustment."""
    ours, theirs = trajectory.judgement.state, twin.judgement.state
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        return bool(ours == theirs)
    return any(ours.get(name) == theirs.get(name) for name in names)


def _took_effect(step: Step) -> bool:
    return step.writes and bool(step.changes) and bool(_changed_paths(step))


def _changed_paths(step: Step) -> dict[str, Nature]:
    """Return the attributes or tables that a step changed, other than times and versions."""
    parts = (part for change in step.changes for part in change.parts or (change,))
    return {part.name: part.nature for part in parts if part.nature is not Nature.INCIDENTAL}


def _overlap(one: str, other: str) -> bool:
    return f"{one}.".startswith(f"{other}.") or other.startswith(f"{one}.")
