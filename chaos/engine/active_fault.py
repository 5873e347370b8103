"""Decides which calls a fault is tried on, and whether it fired, for tools and models alike."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

from chaos.core.actions import Action
from chaos.core.calls import PendingStep, Work
from chaos.core.errors import ToolError
from chaos.core.fault import ModelFault, ToolFault
from chaos.core.seeding import derive
from chaos.core.trajectory import FaultRecord
from chaos.engine.generator_driver import drive

NO_REPLY: Any = object()
CallSeed = tuple[object, ...]


class ActiveFault:
    """A fault's counters in one trial.

    Attributes:
        index: The fault's place in the run.
        hits: How many calls it has changed.
        idle: How many calls it was tried on and did not change.
        reply_only: The steps in which it changed nothing but the reply.
        instructs: Whether it has planted an instruction.
        last_spared: The last step that it matched and let pass because of `on`.
    """

    def __init__(self, index: int, fault: ToolFault | ModelFault, seed: int) -> None:
        self.index = index
        self.fault = fault
        self.needs: str = getattr(fault, "needs", "any")
        self.hits = self.idle = self.last_spared = self._matches = 0
        self.reply_only: tuple[PendingStep, ...] = ()
        self.instructs = False
        self._seed = seed
        self._occurrences: dict[tuple[str, ...], int] = {}

    @cached_property
    def for_guards(self) -> "ActiveFault":
        """The same fault with counters of its own, for the calls that guards add."""
        return ActiveFault(self.index, self.fault, self._seed)

    @property
    def used_up(self) -> bool:
        return isinstance(self.fault.times, int) and self.hits >= self.fault.times

    @property
    def is_early(self) -> bool:
        return self._matches < self.fault.on

    def select(self, *call: str) -> CallSeed | None:
        """Count a matching call. Return its seed if the fault is to be tried on it."""
        self._matches += 1
        self._occurrences[call] = nth = self._occurrences.get(call, 0) + 1
        if self.is_early or self.used_up:
            return None
        seed = (self._seed, self.index, *call, nth)
        chance = self.fault.probability
        return None if chance < 1 and derive("hit", *seed) / 2**32 >= chance else seed

    def put_back(self, *call: str, fired: bool) -> None:
        """Undo `select` and any injection, for a call that paused or that the provider failed."""
        self._matches -= 1
        self._occurrences[call] -= 1
        self.hits -= fired

    def fire(self, record: Any, *, visibly: bool = False) -> None:
        """Note on a step or a turn in progress that this fault changed it."""
        if self.index not in record.faults:
            record.faults += (self.index,)
            self.hits += 1
        if visibly and self.index not in record.symptoms:
            record.symptoms += (self.index,)

    def unfire_if_reply_only(self, step: PendingStep) -> None:
        """The agent got an error, so a change to the reply alone has made no difference."""
        if step in self.reply_only and self.index in step.faults:
            step.faults = tuple(index for index in step.faults if index != self.index)
            step.symptoms = tuple(index for index in step.symptoms if index != self.index)
            self.hits -= 1

    def record(self) -> FaultRecord:
        record = self.fault._record
        if self.idle or self.instructs:
            return replace(record, idle_calls=self.idle, instructs=self.instructs)
        return record


class FaultInjection(ABC):
    """One fault's script, run on one call. The fault has fired only if it made a difference.

    Attributes:
        reply: The reply of the last action that had one, which the script may have changed.
        genuine: What the layers below answered, before the script could touch it.
        error_below: The error of the layers below. Passing it on is not the fault's doing.
    """

    ACTIONS: ClassVar[tuple[type[Action], ...]]

    def __init__(self, active: ActiveFault, record: Any) -> None:
        self.active = active
        self.record = record
        self.reply = self.genuine = NO_REPLY
        self.error_below: ToolError | None = None

    def run(self, call: Any) -> Work:
        active, record = self.active, self.record
        try:
            try:
                given = yield from drive(
                    active.fault, "inject", (call,), self.perform, self.ACTIONS
                )
            except ToolError as error:
                if error is not self.error_below:
                    active.fire(record, visibly=True)
                raise
            if given is None and self.reply is NO_REPLY:
                return (yield from self.pass_on())
            told = self.reply if given is None else given
            if self.changed_reply(told):
                active.fire(record, visibly=not getattr(active.fault, "believable", False))
            return told
        finally:
            active.idle += active.index not in record.faults

    @abstractmethod
    def perform(self, action: Any) -> Work:
        """Carry out one action, as `drive` asks."""

    @abstractmethod
    def pass_on(self) -> Work:
        """Send the call, unchanged, to the layers below."""

    @abstractmethod
    def changed_reply(self, told: Any) -> bool:
        """Return whether `told`, the script's final reply, differs from the genuine one."""
