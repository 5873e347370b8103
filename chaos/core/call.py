"""What a tool fault is given, and the actions that it can yield."""

import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from chaos.core import checks
from chaos.core.errors import ToolError
from chaos.core.seeds import derive


class Action:
    """Something that a fault yields for the engine to do."""


@dataclass(frozen=True)
class Proceed(Action):
    args: Mapping[str, Any]
    deliveries: int


@dataclass(frozen=True)
class Pretend(Action):
    lands_in: float | None
    reply: Any = None


@dataclass(frozen=True)
class Wait(Action):
    seconds: float


@dataclass(frozen=True)
class Edit(Action):
    function: Callable[[Any], object]


@dataclass(frozen=True)
class Advertise(Action):
    renamed: Mapping[str, str] | None


@dataclass(frozen=True)
class Harm(Action):
    name: str


@dataclass(frozen=True)
class Forbid(Action):
    name: str
    check: Callable[[Any], object]


@dataclass(frozen=True)
class Raise(Action):
    exception: BaseException
    error: ToolError


class Restart(Action):
    pass


class Call:
    """One call of a tool, as a fault sees it. Each method makes an action to `yield`.

    Attributes:
        tool: The tool's name.
        args: A copy of the arguments as they were sent.
        writes: Whether the tool is a write.
    """

    def __init__(
        self, tool: str, args: dict[str, Any], writes: bool, seed: tuple[object, ...]
    ) -> None:
        self.tool = tool
        self.writes = writes
        self.args = args
        self._seed = seed
        self._random: random.Random | None = None

    @property
    def random(self) -> random.Random:
        """A generator that depends only on the trial's seed and on this call."""
        if self._random is None:
            self._random = random.Random(derive(*self._seed))
        return self._random

    def proceed(self, args: Mapping[str, Any] | None = None, *, deliveries: int = 1) -> Action:
        """Run the tool, with other arguments if given. Yields its reply, or raises its error.

        A queue's delivery step runs `deliveries` times. A tool that declares none is one
        delivery as a whole.
        """
        checks.whole("deliveries", deliveries, least=0)
        return Proceed(self.args if args is None else args, deliveries)

    def pretend(self, reply: Any = None) -> Action:
        """Yields the reply that the tool would give, and leaves the world as it is.

        A world that cannot be restored is not asked. It yields `reply`, or else the twin's.
        """
        return Pretend(None, reply)

    def defer(self, seconds: float) -> Action:
        """As `pretend`, but the write lands `seconds` later."""
        checks.seconds("seconds", seconds)
        return Pretend(seconds)

    def wait(self, seconds: float) -> Action:
        """Really wait, without holding up the agent's other calls."""
        checks.seconds("seconds", seconds)
        return Wait(seconds)

    def change(self, edit: Callable[[Any], object]) -> Action:
        """Call `edit(world)`, or `edit(repo)`, behind the agent's back. Yields its result."""
        return Edit(edit)

    def withdraw(self) -> Action:
        """Take this tool away from the next call on."""
        return Advertise(None)

    def rename(self, parameter: str, to: str) -> Action:
        """Give a parameter of this tool another name from the next call on."""
        return Advertise({parameter: to})

    def harm(self, name: str) -> Action:
        """Record a harm, as a `never` check would."""
        return Harm(name)

    def forbid(self, name: str, check: Callable[[Any], object]) -> Action:
        """Add a `never` check, of the world or the repo, for the rest of the trial."""
        return Forbid(name, check)

    def throw(self, exception: BaseException, *, as_error: ToolError) -> Action:
        """Fail with any exception. The record, and HTTP on loopback, get the `ToolError`."""
        return Raise(exception, as_error)

    def restart(self) -> Action:
        """Stop the agent with no reply, and call it again with the same task."""
        return Restart()
