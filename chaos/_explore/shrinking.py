"""Collects a search's failures, shrinks each to its fewest faults, and merges duplicates."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from chaos.core.fault import Fault
from chaos.core.trajectory import RESTARTED, Effect, Step, walk_steps
from chaos.scoring.trial import Trial

Faults = tuple[Fault, ...]


@dataclass
class FoundFailure:
    faults: Faults
    trial: Trial
    found_at: int
    also: list[Faults] = field(default_factory=list)


class FailureSet:
    def __init__(self, attempt: Callable[[Faults], Trial | None]) -> None:
        self._attempt = attempt
        self._known: dict[object, FoundFailure] = {}

    def __len__(self) -> int:
        return len(self._known)

    def __iter__(self) -> Iterator[FoundFailure]:
        return iter(self._known.values())

    def add(self, faults: Faults, trial: Trial, found_at: int) -> None:
        if _signature(trial) not in self._known:
            faults, trial = self._shrink(faults, trial)
        known = self._known.setdefault(_signature(trial), FoundFailure(faults, trial, found_at))
        if faults != known.faults and faults not in known.also:
            known.also.append(faults)

    def _shrink(self, faults: Faults, trial: Trial) -> tuple[Faults, Trial]:
        for fewer in _smaller_plans(faults):
            other = self._attempt(fewer)
            if other is None or other.ok or not other._fired:
                continue
            if _verdict(other) == _verdict(trial):
                return self._shrink(fewer, other)
        return faults, trial


def _smaller_plans(faults: tuple[Any, ...]) -> Iterator[Faults]:
    """Yield the plan without each fault in turn.

    Removing a fault can remove a retry, so also yield it with the later faults one call earlier.
    """
    for index in range(len(faults)) if len(faults) > 1 else ():
        before, after = faults[:index], faults[index + 1 :]
        yield (*before, *after)
        yield (*before, *(replace(fault, on=max(fault.on - 1, 1)) for fault in after))


def _verdict(trial: Trial) -> object:
    return trial.outcome, trial.escalation, tuple(trial.harms)


def _signature(trial: Trial) -> object:
    """Return a key that is equal for failures that probably have the same fix."""
    hits = [call for call in walk_steps((*trial.steps, *trial.turns)) if call.faults]
    if trial.error:  # The exception's type and location.
        return trial.error.partition(":")[0], trial.error.rpartition(" (")[2], hits[-1].tool
    return _verdict(trial), tuple(dict.fromkeys(map(_failure_mode, hits)))


def _failure_mode(call: Step) -> object:
    """Classify a faulted call by how the agent must handle it.

    A raised error and an error inside a reply differ, as they are handled in different places.
    """
    landed = call.writes and call.effect is Effect.APPLIED
    return call.tool, landed, call.error == RESTARTED, call.error is None, bool(call.symptoms)
