"""A fault's progress through one trial: which calls it has matched, and which it has changed."""

from collections.abc import Generator
from dataclasses import replace
from types import GeneratorType
from typing import Any

from chaos.core.actions import Action
from chaos.core.fault import ModelFault, ToolFault
from chaos.core.seeding import derive
from chaos.core.trajectory import FaultRecord


class ActiveFault:
    def __init__(self, index: int, fault: ToolFault | ModelFault, seed: int) -> None:
        self.index = index
        self.fault = fault
        self.hits = self.idle = 0
        self.only_retold: tuple[int, ...] = ()
        """The steps of which it changed nothing but the reply."""
        self.instructs = False
        """Whether it has planted an instruction."""
        self.due_after = 0
        """The last step that it matched and let pass because of `on`."""
        self._seed = seed
        self._times = fault.times if isinstance(fault.times, int) else None
        self._matches = 0
        self._occurrences: dict[tuple[str, ...], int] = {}

    @property
    def used_up(self) -> bool:
        return self._times is not None and self.hits >= self._times

    @property
    def before_its_turn(self) -> bool:
        return self._matches < self.fault.on

    def select(self, *call: str) -> tuple[object, ...] | None:
        """Count a matching call. If the fault is to be tried on it, gives the call's seed."""
        self._matches += 1
        self._occurrences[call] = nth = self._occurrences.get(call, 0) + 1
        if self.before_its_turn or self.used_up:
            return None
        seed = (self._seed, self.index, *call, nth)
        chance = self.fault.probability
        return None if chance < 1 and derive("hit", *seed) / 2**32 >= chance else seed

    def fire(self, call: Any, *, visibly: bool = False) -> None:
        """Note on a step or a turn that this fault changed it."""
        if self.index not in call.faults:
            call.faults += (self.index,)
            self.hits += 1
        if visibly and self.index not in call.symptoms:
            call.symptoms += (self.index,)

    def lose_reply(self, step: Any) -> None:
        """The agent got an error instead, so a change to the reply alone has made no difference."""
        if step.number in self.only_retold:
            step.faults = tuple(index for index in step.faults if index != self.index)
            step.symptoms = tuple(index for index in step.symptoms if index != self.index)
            self.hits -= 1

    def script(self, call: Any) -> Generator[object, Any, Any]:
        """`inject` as a generator, whether or not it yields."""
        script = self.fault.inject(call)
        if isinstance(script, GeneratorType):
            return (yield from script)
        return (yield script) if isinstance(script, Action) else script

    def misuse(self, yielded: object) -> TypeError:
        return TypeError(
            f"{type(self.fault).__name__}.inject yielded {yielded!r:.80}. It must yield one "
            "of the call's actions, such as call.proceed()."
        )

    def record(self) -> FaultRecord:
        record = self.fault._record
        if self.idle or self.instructs:
            return replace(record, idle_calls=self.idle, instructs=self.instructs)
        return record
