"""Which reads show a faulted write: keep the world in which it went the other way, and ask both."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

from chaos.core.data import leaves, plain
from chaos.core.draws import Draws, Mark
from chaos.core.errors import ToolError
from chaos.core.stage import Draft, failure
from chaos.engine.copies import Copies, Copy


@dataclass(frozen=True, slots=True)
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
        self._ways: dict[int, _OtherWay] = {}

    def __bool__(self) -> bool:
        return bool(self._ways)

    def add(self, write: Draft, copy: Copy, behind: list[Act]) -> None:
        self._ways[write.number] = _OtherWay(write, copy, behind)

    def drop(self, write: Draft) -> None:
        self._ways.pop(write.number, None)

    def mark_shown(self, numbers: list[int]) -> None:
        for number in numbers:
            if number in self._ways:
                self._ways[number].shown = True

    def supersede(self, write: Draft) -> None:
        """Forget the writes that the agent has seen, and has now tried again."""
        for way in list(self._ways.values()):
            if way.shown and (way.write.name, way.write.operation) == (write.name, write.operation):
                self.drop(way.write)

    def repeat(self, act: Act) -> None:
        for way in self._ways.values():
            way.behind.append(act)

    def follow(self, act: Act, answer: Any) -> list[int]:
        """Repeat a write. If it takes from a queue, gives the faulted messages that it shows."""
        queued = {n: w for n, w in self._ways.items() if w.write.tool and w.write.tool.delivery}
        for number in self._ways.keys() - queued.keys():
            self._ways[number].behind.append(act)
        return self._shown(queued, act, answer, read=False)

    def shown_by(self, act: Act, answer: Any, *, read: bool) -> list[int]:
        """The writes without which `act` would not have given `answer`."""
        return self._shown(self._ways, act, answer, read=read)

    def _shown(self, ways: dict[int, _OtherWay], act: Act, answer: Any, *, read: bool) -> list[int]:
        real = plain(answer)
        shown = []
        for number, way in ways.items():
            with self._copies.visit(way.copy):
                for earlier in way.behind:
                    with suppress(Exception), self._draws.repeating(earlier.mark):
                        earlier.run()
                way.behind.clear()
                before = None if read else self._copies.take()
                other = self._ask(act)
                if _same(real, other):
                    continue
                with self._copies.visit(before) if before else nullcontext():
                    again = self._ask(act)
            # A request id from uuid4(), say, differs every time and shows nothing.
            if _same(other, again) or _differences(real, other) - _unsteady(other, again):
                shown.append(number)
        return shown

    def _ask(self, act: Act) -> Any:
        try:
            with self._draws.repeating(act.mark):
                return plain(act.run())
        except ToolError as error:
            return plain(failure(error))
        except Exception as error:
            return repr(error)


def _same(one: Any, other: Any) -> bool:
    """Of JSON data. To `==`, 1 and True are the same."""
    return bool(one == other) and (repr(one) == repr(other) or not _differences(one, other))


def _differences(one: Any, other: Any) -> set[tuple[Any, ...]]:
    return {path for path, _ in _facts(one).items() ^ _facts(other).items()}


def _unsteady(one: Any, again: Any) -> set[tuple[Any, ...]]:
    return _differences(one, again) & _facts(one).keys() & _facts(again).keys()


def _facts(data: Any) -> dict[tuple[Any, ...], str]:
    return {path: repr(value) for path, value in leaves(data)}
