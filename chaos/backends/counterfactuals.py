"""Which reads show a faulted write: keep the world in which it went the other way, and ask both."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from chaos.backends.snapshots import Snapshots, StateCopy
from chaos.core.calls import PendingStep, failure
from chaos.core.errors import ToolError
from chaos.core.seeding import SeededSources, SourcesState
from chaos.core.tool import Tool, is_wait_tool
from chaos.core.values import leaves, plain, same


@dataclass(slots=True)
class RepeatableCall:
    """Something done to the world, which can be done again with the same ids, data and time."""

    run: Callable[[], Any]
    mark: SourcesState


@dataclass(slots=True)
class _Counterfactual:
    write: PendingStep
    copy: StateCopy
    # Repeated only once a read needs them, which most never do.
    behind: list[RepeatableCall] = field(default_factory=list)
    shown: bool = False


class Counterfactuals:
    def __init__(self, copies: Snapshots, draws: SeededSources) -> None:
        self._copies = copies
        self._draws = draws
        self.ways: dict[int, _Counterfactual] = {}

    def add(self, write: PendingStep, copy: StateCopy, behind: list[RepeatableCall]) -> None:
        self.ways[write.number] = _Counterfactual(write, copy, behind)

    def drop(self, write: PendingStep) -> None:
        self.ways.pop(write.number, None)

    def mark_shown(self, numbers: Sequence[int]) -> None:
        for number in numbers:
            if number in self.ways:
                self.ways[number].shown = True

    def supersede(self, write: PendingStep) -> None:
        """Forget the writes that the agent has seen, and has now tried again."""
        for way in list(self.ways.values()):
            if way.shown and (way.write.name, way.write.operation) == (write.name, write.operation):
                self.drop(way.write)

    def repeat(self, act: RepeatableCall) -> None:
        for way in self.ways.values():
            way.behind.append(act)

    def follow(self, act: RepeatableCall, answer: Any) -> list[int]:
        """Repeat a write. If it takes from a queue, gives the faulted messages that it shows."""
        queued = {n: w for n, w in self.ways.items() if w.write.tool and w.write.tool.delivery}
        for number in self.ways.keys() - queued.keys():
            self.ways[number].behind.append(act)
        return self._shown(queued, act, answer, False)

    def shown_by(self, act: RepeatableCall, answer: Any, *, read: bool) -> list[int]:
        """The writes without which `act` would not have given `answer`."""
        return self._shown(self.ways, act, answer, read)

    def _shown(
        self, ways: dict[int, _Counterfactual], act: RepeatableCall, real: Any, read: bool
    ) -> list[int]:
        shown = []
        for number, way in ways.items():
            with self._copies.visit(way.copy):
                for earlier in way.behind:
                    with suppress(Exception):
                        self._draws.repeat(earlier.mark, earlier.run)
                way.behind.clear()
                before = None if read else self._copies.take()
                other = self.ask(act)
                if same(real, other):
                    continue
                if before is None:
                    again = self.ask(act)
                else:
                    with self._copies.visit(before):
                        again = self.ask(act)
            # A request id from uuid4(), say, differs every time and shows nothing.
            if same(other, again) or _differences(real, other) - _unsteady(other, again):
                shown.append(number)
        return shown

    def ask(self, act: RepeatableCall) -> Any:
        """The reply or the failure of a repeated call, with no id used up."""
        try:
            return self._draws.repeat(act.mark, act.run)
        except ToolError as error:
            return failure(error)
        except Exception as error:
            return repr(error)


def _differences(one: Any, other: Any) -> set[tuple[Any, ...]]:
    return {path for path, _ in _facts(one).items() ^ _facts(other).items()}


def _unsteady(one: Any, again: Any) -> set[tuple[Any, ...]]:
    return _differences(one, again) & _facts(one).keys() & _facts(again).keys()


def _facts(answer: Any) -> dict[tuple[Any, ...], str]:
    return {path: repr(value) for path, value in leaves(plain(answer))}


_MOST_CALLS_PER_TOOL = 20


def plausible_reads(
    tools: Iterable[Tool], write: PendingStep, steps: Sequence[PendingStep]
) -> Iterator[tuple[Tool, dict[str, Any]]]:
    """Calls of each read, with only arguments that the agent had already used itself."""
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
