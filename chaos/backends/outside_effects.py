"""Keeps a call that the harness repeats or undoes from doubling an effect outside the snapshot."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NoReturn, Protocol

from chaos.backends.inferred_exposure import seems_to_show
from chaos.backends.likeness import alike
from chaos.backends.tool_invocation import NotRepeatable
from chaos.core.calls import PendingStep, RunningTool
from chaos.core.tool import Tool
from chaos.scoring.metric import Inconclusive

EFFECT_WATCHER = "_chaos_effect_watcher"
"""On the function of a tool that is the user's code in this process: its `EffectWatcher`."""

OnOutput = Callable[[RunningTool | None, str, bool], None]
"""Takes the tool that is about to do something, what that is, and whether it surely is a write."""


class EffectWatcher(Protocol):
    def memory(self) -> dict[str, Any]:
        """Summarise the variables that the tool can reach, by path."""

    def watching_output(self, on_output: OnOutput) -> AbstractContextManager[object]:
        """During the block, report what the test's own code is about to write, send or start."""


class OutsideEffects:
    def __init__(self, tools: Mapping[str, Tool], unrepeatable: set[str]) -> None:
        """`unrepeatable` has the reads that were seen to have an effect, in the whole run."""
        found = {name: getattr(tool.function, EFFECT_WATCHER, None) for name, tool in tools.items()}
        self._watchers: dict[str, EffectWatcher] = {n: each for n, each in found.items() if each}
        self._unrepeatable = unrepeatable
        self._left_behind: dict[PendingStep, str] = {}

    @contextmanager
    def observing_read(self, name: str, was_alone: Callable[[], bool]) -> Iterator[None]:
        """Surround a read, to learn whether it changes a variable."""
        watcher = None if name in self._unrepeatable else self._watchers.get(name)
        before = watcher.memory() if watcher else {}
        try:
            yield
        finally:
            if watcher and was_alone() and _changed(before, watcher.memory()):
                self._unrepeatable.add(name)

    def check_repeatable(self, name: str, scope: RunningTool) -> None:
        if name in self._unrepeatable:
            _end_repetition(scope)

    @contextmanager
    def repeating_read(self, name: str, scope: RunningTool) -> Iterator[None]:
        """Surround a read's repetition, and end it before it can write anything."""
        self.check_repeatable(name, scope)
        if (watcher := self._watchers.get(name)) is None:
            yield
            return

        def on_output(tool: RunningTool | None, what: str, writes: bool) -> None:
            if writes and tool is scope:
                _end_repetition(scope)

        with watcher.watching_output(on_output), self.observing_read(name, lambda: True):
            yield
        self.check_repeatable(name, scope)

    @contextmanager
    def undoing_write(self, step: PendingStep, *, has_queues: bool) -> Iterator[Callable[[], None]]:
        """Surround a visit that runs a write. Yield what to call before and after the write."""
        if (watcher := self._watchers.get(step.name)) is None:
            yield lambda: None
            return
        outputs: list[set[str]] = [set()]
        before = watcher.memory()

        def on_output(tool: RunningTool | None, what: str, writes: bool) -> None:
            if writes or not has_queues:  # A client talks to its broker, though nothing is queued.
                outputs[-1].add(what)

        with watcher.watching_output(on_output):
            yield lambda: outputs.append(set())
        # What the hooks write to or talk to is in the snapshot.
        left = sorted(outputs[1] - outputs[0] - outputs[2])
        left += (f"changed {path}" for path in _changed(before, watcher.memory()))
        if left:
            self._left_behind[step] = left[0]

    def check_first_run(self, write: PendingStep) -> None:
        """Raise if this write would do again what an undone one has left behind."""
        for first, effect in self._left_behind.items():
            is_retry = alike(first.args, write.args) or seems_to_show(write, first)
            if first.undone and first is not write and first.name == write.name and is_retry:
                raise Inconclusive(
                    f"{first.name} was run and undone at step {first.number} to learn its reply, "
                    f"as no twin had made that call. It also {effect:.200}, which restore= does "
                    f"not undo, so step {write.number} was stopped before it could do that twice. "
                    "Put that in the snapshot, run with twins, or give the fault reply=."
                )


def _changed(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """A variable that is set for the first time, such as a connection, has not changed."""
    return [path for path, value in before.items() if after.get(path, value) not in (value,)]


def _end_repetition(scope: RunningTool) -> NoReturn:
    scope.is_spoiled = True
    raise NotRepeatable
