"""Writes that took effect twice: a harm that needs no `never` check."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from chaos.core.trajectory import Effect, Nature, Step, Trajectory
from chaos.scoring.attempts import Operations, failed
from chaos.scoring.findings.evidence import Finding, call_of, short

_WHOLE = (Effect.APPLIED, Effect.DEFERRED)
_ADDING_UP = (Nature.ADDED, Nature.MOVED)


@dataclass(frozen=True, slots=True)
class DoubledWrite:
    tool: str
    first: int
    second: int
    undone: bool
    harmful: bool
    """False if it was undone, a `never` check names the harm, or no correct twin confirms it."""

    @property
    def harm(self) -> str:
        return f"repeated {self.tool}"

    @property
    def finding(self) -> Finding:
        advice = (
            f"{short(self.tool)} took effect twice. Read back before retrying, or send an "
            "idempotency key. If twice does no harm, say so with @write(repeatable=True), "
            "Scenario(repeatable=[...]) or MCP's idempotent hint."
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
    """The writes that repeated an earlier one's effect, in order.

    Args:
        twin: The clean twin, if it was correct.
        fired_after: How many steps had been made when the first fault had fired.
        harmed: Whether a `never` check fired.
    """
    landed = [step for step in trajectory.steps if _took_effect(step)]
    if len(landed) < 2:
        return ()
    extra = Counter(step.tool for step in landed)
    extra.subtract(step.tool for step in (twin.steps if twin else ()) if _took_effect(step))
    found = []
    for first, second in _repeats(trajectory, landed, operations if twin else None, fired_after):
        if extra[second.tool] > 0:
            undone = _undone(trajectory, twin, first, landed[landed.index(second) + 1 :], extra)
            harmful = twin is not None and not (undone or harmed)
            found.append(DoubledWrite(second.tool, first.number, second.number, undone, harmful))
    return tuple(found)


def _repeats(
    trajectory: Trajectory, landed: list[Step], operations: Operations | None, fired_after: int
) -> Iterator[tuple[Step, Step]]:
    """Pairs of writes. With no `operations`, a reworded retry is not recognised."""
    exempt = trajectory.rules.repeatable
    sent: dict[tuple[str, str], Step] = {}
    faulted: dict[tuple[str, str], Step] = {}
    for step in landed:
        if any(step.tool == n or fnmatchcase(step.tool, n) for n in exempt):
            continue
        operation = operations.of(step) if operations else (step.tool, step.operation)
        first = faulted.pop(operation, None)
        if first is None and step.number > fired_after:
            first = sent.get(call_of(step))
        if first and _attributes(first) <= {c.name for c in step.changes if c.nature in _ADDING_UP}:
            yield first, step
        if step.effect in _WHOLE:
            sent[call_of(step)] = step
            if step.faults and failed(trajectory, step):
                faulted[operation] = step


def _undone(
    trajectory: Trajectory,
    twin: Trajectory | None,
    first: Step,
    later: list[Step],
    extra: Counter[str],
) -> bool:
    """Whether the goal holds, and a later write took the doubled effect back."""
    if not trajectory.judgement.goal_met:
        return False
    doubled = _attributes(first)
    for step in later:
        touched = {change.name: change.nature for change in step.changes if change.name in doubled}
        # A line in a log that the doubled write also adds to takes nothing back.
        only_logs = touched.keys() < doubled and set(touched.values()) <= {Nature.ADDED}
        if only_logs or extra[step.tool] <= 0:
            continue
        if step.tool != first.tool or (twin and _ends_alike(trajectory, twin, set(touched))):
            return True
    return False


def _ends_alike(trajectory: Trajectory, twin: Trajectory, names: set[str]) -> bool:
    """Whether one of these attributes ended as the twin's did, as after an opposite adjustment."""
    ours, theirs = trajectory.judgement.state, twin.judgement.state
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        return bool(ours == theirs)
    return any(ours.get(name) == theirs.get(name) for name in names)


def _took_effect(step: Step) -> bool:
    return step.writes and bool(step.changes) and bool(_attributes(step))


def _attributes(step: Step) -> set[str]:
    return {change.name for change in step.changes if change.nature is not Nature.INCIDENTAL}
