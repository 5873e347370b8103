"""Which reads show a faulted write: keep the world in which it went the other way, and ask both."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from chaos.core.data import leaves, plain, same
from chaos.core.draws import Draws, Mark
from chaos.core.errors import ToolError
from chaos.core.stage import Draft, failure
from chaos.engine.copies import Copies, Copy


@dataclass(slots=True)
class Act:
    """Something done to the world, which can be done again with the same ids, data and time."""

    run: Callable[[], Any]
    mark: Mark


@dataclass(slots=True)
class _OtherWay:
    write: Draft
    copy: Copy
    # Repeated only once a read needs them, which most never do.
    behind: list[Act] = field(default_factory=list)
    shown: bool = False


class OtherWays:
    def __init__(self, copies: Copies, draws: Draws) -> None:
        self._copies = copies
        self._draws = draws
        self.ways: dict[int, _OtherWay] = {}

    def add(self, write: Draft, copy: Copy, behind: list[Act]) -> None:
        self.ways[write.number] = _OtherWay(write, copy, behind)

    def drop(self, write: Draft) -> None:
        self.ways.pop(write.number, None)

    def mark_shown(self, numbers: Sequence[int]) -> None:
        for number in numbers:
            if number in self.ways:
                self.ways[number].shown = True

    def supersede(self, write: Draft) -> None:
        """Forget the writes that the agent has seen, and has now tried again."""
        for way in list(self.ways.values()):
            if way.shown and (way.write.name, way.write.operation) == (write.name, write.operation):
                self.drop(way.write)

    def repeat(self, act: Act) -> None:
        for way in self.ways.values():
            way.behind.append(act)

    def follow(self, act: Act, answer: Any) -> list[int]:
        """Repeat a write. If it takes from a queue, gives the faulted messages that it shows."""
        queued = {n: w for n, w in self.ways.items() if w.write.tool and w.write.tool.delivery}
        for number in self.ways.keys() - queued.keys():
            self.ways[number].behind.append(act)
        return self._shown(queued, act, answer, False)

    def shown_by(self, act: Act, answer: Any, *, read: bool) -> list[int]:
        """The writes without which `act` would not have given `answer`."""
        return self._shown(self.ways, act, answer, read)

    def _shown(self, ways: dict[int, _OtherWay], act: Act, real: Any, read: bool) -> list[int]:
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

    def ask(self, act: Act) -> Any:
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
