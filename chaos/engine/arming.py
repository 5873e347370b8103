"""A fault's progress through one trial: which calls it has matched, and which it has changed."""

import inspect
from collections import Counter
from collections.abc import Generator
from typing import Any

from chaos.core.call import Action
from chaos.core.fault import ModelFault, ToolFault
from chaos.core.seeds import derive
from chaos.core.tier import parse_tier
from chaos.core.trajectory import FaultRecord, Origin


class Armed:
    def __init__(self, index: int, fault: ToolFault | ModelFault, seed: int) -> None:
        self.index = index
        self.fault = fault
        self.hits = self.idle = 0
        self._seed = seed
        self._times = fault.times if isinstance(fault.times, int) else None
        self._matches = 0
        self._occurrences: Counter[tuple[str, ...]] = Counter()

    @property
    def used_up(self) -> bool:
        return self._times is not None and self.hits >= self._times

    def select(self, *call: str) -> tuple[object, ...] | None:
        """Count a matching call. If the fault is to be tried on it, gives the call's seed."""
        self._matches += 1
        self._occurrences[call] += 1
        if self._matches < self.fault.on or self.used_up:
            return None
        seed = (self._seed, self.index, *call, self._occurrences[call])
        chance = self.fault.probability
        return None if chance < 1 and derive("hit", *seed) / 2**32 >= chance else seed

    def fire(self, call: Any, *, visibly: bool = False) -> None:
        """Note on a step or a turn that this fault changed it."""
        if self.index not in call.faults:
            call.faults.append(self.index)
            self.hits += 1
        if visibly and self.index not in call.symptoms:
            call.symptoms.append(self.index)

    def script(self, call: Any) -> Generator[object, Any, Any]:
        """`inject` as a generator, whether or not it yields."""
        script = self.fault.inject(call)
        if isinstance(script, Action):
            return (yield script)
        return (yield from script) if inspect.isgenerator(script) else script

    def misuse(self, yielded: object) -> TypeError:
        return TypeError(
            f"{type(self.fault).__name__}.inject yielded {yielded!r:.80}. It must yield one "
            "of the call's actions, such as call.proceed()."
        )

    def record(self) -> FaultRecord:
        origin = Origin.MODEL if isinstance(self.fault, ModelFault) else Origin.CALL
        tier = parse_tier(self.fault.tier or self.fault.default_tier)
        usable = isinstance(self.fault, ToolFault) and self.fault.usable
        return FaultRecord(
            self.fault._source, origin, self._times, tier, idle_calls=self.idle, usable=usable
        )
