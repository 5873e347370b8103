"""Finding the reads that reveal a faulted write.

A counterfactual is a copy of the state in which the write went the other way: applied if it was
lost, absent if it was applied behind an error. A read reveals the write if it replies differently
there.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from chaos.backends.snapshots import Snapshots, StateCopy
from chaos.core.calls import PendingStep, failure
from chaos.core.equality import same
from chaos.core.errors import ToolError
from chaos.core.seeding import SeededSources, SourcesState
from chaos.core.tool import Tool, is_wait_tool
from chaos.core.trajectory import Effect, Failure
from chaos.core.values import leaves, plain


@dataclass(slots=True)
class RepeatableCall:
    """A call on the world that can be repeated with the same ids, fake data and time."""

    run: Callable[[], Any]
    mark: SourcesState


@dataclass(slots=True)
class StepNotes:
    """What is kept about a step for the counterfactuals, until the step ends.

    Attributes:
        mark: The position of the seeded sources when the tool first ran.
        before: The state before a write that a fault targets.
        as_asked: The state that an altered write would have left, had it not been altered.
        view_as_asked: The view of that state.
        if_applied: The state that a voided or deferred write would have left.
        in_order: The state had a held message been delivered before this step.
        shows: The numbers of the faulted writes that this step's reply reveals.
    """

    mark: SourcesState | None = None
    before: StateCopy | None = None
    as_asked: StateCopy | None = None
    view_as_asked: Any = None
    if_applied: StateCopy | None = None
    in_order: StateCopy | None = None
    shows: Sequence[int] = ()


@dataclass(slots=True)
class _Counterfactual:
    write: PendingStep
    copy: StateCopy
    # Later writes, which are applied to the copy only when a read needs it.
    pending: list[RepeatableCall] = field(default_factory=list)
    shown: bool = False


class Counterfactuals:
    """A trial's counterfactuals, by the step number of their write."""

    def __init__(self, snapshots: Snapshots, sources: SeededSources) -> None:
        self._snapshots = snapshots
        self._sources = sources
        self.by_step: dict[int, _Counterfactual] = {}

    def add(self, write: PendingStep, copy: StateCopy, pending: list[RepeatableCall]) -> None:
        self.by_step[write.number] = _Counterfactual(write, copy, pending)

    def add_write(self, write: PendingStep, notes: StepNotes, as_asked: Callable[[], Any]) -> None:
        """Keep the state in which a faulted write that has just ended went the other way."""
        if write.effect is Effect.NONE and not isinstance(write.true, Failure):
            call = RepeatableCall(as_asked, self._sources.unused(write.number))
            self.add(write, self._snapshots.take(), [call])
            if write.error is None:
                write.effect, write.true = Effect.VOIDED, "nothing changed"
        elif notes.if_applied and write.effect is not Effect.APPLIED:
            self.add(write, notes.if_applied, [])
        elif notes.before and notes.mark and write.effect in (Effect.DROPPED, Effect.ALTERED):
            pending = [] if notes.as_asked else [RepeatableCall(as_asked, notes.mark)]
            self.add(write, notes.as_asked or notes.before, pending)
        elif notes.before and write.error:
            self.add(write, notes.before, [])

    def drop(self, write: PendingStep) -> None:
        self.by_step.pop(write.number, None)

    def mark_shown(self, numbers: Sequence[int]) -> None:
        for number in numbers:
            if number in self.by_step:
                self.by_step[number].shown = True

    def supersede(self, write: PendingStep) -> None:
        """Drop the counterfactuals of writes that a read revealed and that `write` retries."""
        for each in list(self.by_step.values()):
            if each.shown and (each.write.name, each.write.operation) == (
                write.name,
                write.operation,
            ):
                self.drop(each.write)

    def repeat(self, call: RepeatableCall) -> None:
        """Queue a call to be applied to every counterfactual."""
        for each in self.by_step.values():
            each.pending.append(call)

    def follow(self, call: RepeatableCall, answer: Any) -> list[int]:
        """Repeat a write in each counterfactual, and return the faulted messages it reveals."""
        queued = {n: w for n, w in self.by_step.items() if w.write.tool and w.write.tool.delivery}
        for number in self.by_step.keys() - queued.keys():
            self.by_step[number].pending.append(call)
        return self._shown(queued, call, answer, False)

    def shown_by(self, call: RepeatableCall, answer: Any, *, read: bool) -> list[int]:
        """Return the writes in whose counterfactual the call does not give `answer`."""
        return self._shown(self.by_step, call, answer, read)

    def _shown(
        self, by_step: dict[int, _Counterfactual], call: RepeatableCall, real: Any, read: bool
    ) -> list[int]:
        shown = []
        for number, each in by_step.items():
            with self._snapshots.visit(each.copy):
                for earlier in each.pending:
                    with suppress(Exception):
                        self._sources.repeat(earlier.mark, earlier.run)
                each.pending.clear()
                before = None if read else self._snapshots.take()
                other = self.ask(call)
                if real == other if type(real) is Failure else same(real, other):
                    continue
                if before is None:
                    again = self.ask(call)
                else:
                    with self._snapshots.visit(before):
                        again = self.ask(call)
            if differs(real, other, again):
                shown.append(number)
        return shown

    def ask(self, call: RepeatableCall) -> Any:
        """Repeat a call without using up an id, and return its reply or failure."""
        try:
            return self._sources.repeat(call.mark, call.run)
        except ToolError as error:
            return failure(error)
        except Exception as error:
            return repr(error)


def differs(real: Any, other: Any, again: Any) -> bool:
    """Whether two unequal replies differ by more than `other` does when it is asked for `again`.

    A request id from uuid4(), say, differs every time and shows nothing.
    """
    return same(other, again) or bool(_differing_paths(real, other) - _volatile_paths(other, again))


def _differing_paths(one: Any, other: Any) -> set[tuple[Any, ...]]:
    return {path for path, _ in _leaves_by_path(one).items() ^ _leaves_by_path(other).items()}


def _volatile_paths(one: Any, again: Any) -> set[tuple[Any, ...]]:
    return (
        _differing_paths(one, again) & _leaves_by_path(one).keys() & _leaves_by_path(again).keys()
    )


def _leaves_by_path(answer: Any) -> dict[tuple[Any, ...], str]:
    return {path: repr(value) for path, value in leaves(plain(answer))}


_MOST_CALLS_PER_TOOL = 20


def plausible_reads(
    tools: Iterable[Tool], write: PendingStep, steps: Sequence[PendingStep]
) -> Iterator[tuple[Tool, dict[str, Any]]]:
    """Yield calls of each read tool, built from arguments that the agent has already used."""
    used = [item for step in (write, *steps) for item in step.args.items()]
    for tool in tools:
        if tool.writes or is_wait_tool(tool.name):
            continue
        required = tool.schema.get("required", [])
        choices = [
            [value for known, value in used if known == name] or list(write.args.values())
            for name in required
        ]
        for values in itertools.islice(itertools.product(*choices), _MOST_CALLS_PER_TOOL):
            yield tool, dict(zip(required, values, strict=True))
