"""Keeps a read of the user's own change from being taken to reveal a faulted write."""

from contextlib import suppress
from typing import Any

from chaos.backends.counterfactuals import Counterfactuals, RepeatableCall
from chaos.backends.snapshots import Snapshots, StateCopy
from chaos.core.seeding import SeededSources


class ChatCounterfactuals(Counterfactuals):
    """The user's function cannot be repeated, so a counterfactual lacks what it changes.

    From then on the counterfactual is also compared with a baseline: a copy of the real state that
    lacks the same changes.
    """

    def __init__(self, snapshots: Snapshots, sources: SeededSources) -> None:
        super().__init__(snapshots, sources)
        self._baselines: dict[int, tuple[StateCopy, list[RepeatableCall]]] = {}

    def take_baselines(self) -> dict[int, StateCopy]:
        return {number: self._snapshots.take() for number in self.by_step - self._baselines.keys()}

    def keep_baselines(self, copies: dict[int, StateCopy]) -> None:
        self._baselines |= {number: (copy, []) for number, copy in copies.items()}

    def repeat(self, call: RepeatableCall) -> None:
        super().repeat(call)
        self._queue_for_baselines(call)

    def follow(self, call: RepeatableCall, answer: Any) -> list[int]:
        self._queue_for_baselines(call)
        return super().follow(call, answer)

    def shown_by(self, call: RepeatableCall, answer: Any, *, read: bool) -> list[int]:
        shown = super().shown_by(call, answer, read=read)
        return [number for number in shown if not read or self._shows_anyway(number, call)]

    def _queue_for_baselines(self, call: RepeatableCall) -> None:
        for _, pending in self._baselines.values():
            pending.append(call)

    def _shows_anyway(self, number: int, read: RepeatableCall) -> bool:
        """Whether a read would reveal this write had the user changed nothing."""
        if number not in self._baselines:
            return True
        copy, pending = self._baselines[number]
        with self._snapshots.visit(copy):
            for earlier in pending:
                with suppress(Exception):
                    self._sources.repeat(earlier.mark, earlier.run)
            pending.clear()
            answer = self.ask(read)
        return bool(self._shown({number: self.by_step[number]}, read, answer, True))
