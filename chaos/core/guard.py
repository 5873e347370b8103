"""`Fix` and `Guard`, the base classes of fixes, and the actions that a guard can yield."""

import copy
import fnmatch
import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from chaos.core import fault_serialization, validation
from chaos.core.actions import Action, Proceed, ToolInfo, Wait
from chaos.core.calls import PendingStep
from chaos.core.tool import DECLARATION, Tool
from chaos.core.trajectory import Failure

_FUNCTION = re.compile(r"<function (?:\S+\.)?(\S+) at 0x\w+>")


@dataclass(frozen=True, repr=False)
class Fix:
    """A small frozen value that keeps no state between trials. Its `repr` is its name."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # @dataclass leaves a class's own __repr__ alone, but would replace an inherited one.
        cls.__repr__ = cls.__repr__  # type: ignore[method-assign]

    def __repr__(self) -> str:
        return _FUNCTION.sub(r"\1", fault_serialization.source(self))


class GuardToolInfo(ToolInfo):
    """A tool, as a guard sees it: `writes`, `description` and `schema`."""

    @property
    def description(self) -> str:
        return self._tool.description


@dataclass(frozen=True, slots=True)
class PastCall:
    """One of the agent's finished calls.

    Attributes:
        args: As the tool last got them.
        reply: The tool's own, before any guard changed it.
        error: The failure that the agent was told of, with `status` and `message`.
        reached: False if a guard answered or refused, and the tool was never called.
    """

    tool: str
    args: dict[str, Any]
    writes: bool
    reply: Any
    error: Failure | None
    reached: bool
    _checkpoint: int | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Send(Action):
    tool: str
    args: Mapping[str, Any]


class MakeCheckpoint(Action):
    pass


@dataclass(frozen=True)
class RestoreCheckpoint(Action):
    checkpoint: int | None


@dataclass(frozen=True, kw_only=True)
class GuardContext:
    """What a harness knows of a trial. Each method makes an action to `yield`.

    Attributes:
        tools: The declaration of each of the world's tools, by name.
        history: The agent's calls so far, with those from before the guard began to act.
    """

    task: str
    tools: Mapping[str, GuardToolInfo]
    history: Sequence[PastCall]

    def send(self, tool: str, args: Mapping[str, Any] | None = None) -> Action:
        """Make a call of the guard's own, past any other guard. Yields its reply, or raises."""
        return Send(tool, args or {})

    def sleep(self, seconds: float) -> Action:
        """Wait on the trial's clock, which takes no real time."""
        validation.seconds("seconds", seconds)
        return Wait(seconds)

    def checkpoint(self) -> Action:
        """In a repo, yields a mark of the files and packages as they are now."""
        return MakeCheckpoint()

    def restore(self, to: int | PastCall) -> Action:
        """In a repo, go back to a checkpoint, or to just after an earlier call. It is a step."""
        return RestoreCheckpoint(to._checkpoint if isinstance(to, PastCall) else to)


@dataclass(frozen=True, kw_only=True)
class GuardedCall(GuardContext):
    """One of the agent's calls, on its way to the tool."""

    tool: str
    args: dict[str, Any]
    writes: bool
    _steps: Sequence[PendingStep] = field(default=(), repr=False, compare=False)
    """The steps that this call has led to so far, with their ground truth."""

    def proceed(self, args: Mapping[str, Any] | None = None) -> Action:
        """Pass the call on, with other arguments if given. Yields its reply, or raises."""
        return Proceed(self.args if args is None else args, 1)


@dataclass(frozen=True)
class Guard(Fix):
    """Code between an agent and its tools. Subclass it as a frozen dataclass, and write `handle`.

    A method under `@chaos.read` is offered to the agent as one more tool.

    Attributes:
        tools: The names, or globs, of the tools that it stands before.
    """

    tools: str | Sequence[str] = "*"

    def __post_init__(self) -> None:
        names = validation.texts("tools", self.tools)
        if not isinstance(self.tools, str):
            object.__setattr__(self, "tools", names)

    @property
    def state(self) -> dict[Any, Any]:
        """The guard's own notes, which start empty in each trial."""
        if "_state" not in vars(self):
            raise AttributeError("A guard has state only during a trial.")
        notes: dict[Any, Any] = vars(self)["_state"]
        return notes

    def check(self, tools: Mapping[str, GuardToolInfo], *, in_repo: bool) -> None:
        """Raise `ValueError` if the guard cannot work with these tools. Asked before any trial."""

    def handle(self, call: GuardedCall) -> Any:
        """Yield `call`'s actions; then return the reply to give, or raise a `ToolError`.

        Returning None lets the last `proceed` stand, or passes the call on if there was none.
        """

    def review(self, answer: Any, work: GuardContext) -> Any:
        """Once the agent has returned: give another answer, raise `GiveUp`, or return None."""

    def _covers(self, tool: str) -> bool:
        names = validation.texts("tools", self.tools)
        return any(tool == name or fnmatch.fnmatchcase(tool, name) for name in names)

    def _for_a_trial(self) -> Self:
        fresh = copy.copy(self)
        vars(fresh)["_state"] = {}
        return fresh

    def _own_tools(self) -> list[Tool]:
        methods = inspect.getmembers(type(self), lambda each: hasattr(each, DECLARATION))
        return [getattr(method, DECLARATION) for _, method in methods]
