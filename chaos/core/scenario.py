"""`Scenario`, a task in a world, and `Budget`, the limits of one trial."""

import fnmatch
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from chaos.core import validation
from chaos.core.error_replies import ErrorReader, IsError
from chaos.core.history import History, takes_history
from chaos.core.simulated_user import SimulatedUser
from chaos.core.trajectory import parse_tier
from chaos.core.world import World
from chaos.core.world_source import WorldOrFactory, check_world

LaterMessages = Sequence[str] | Callable[[Any, Any], Any] | SimulatedUser


@dataclass(frozen=True, kw_only=True)
class Budget:
    """One trial's limits, shared by all its threads and sub-agents. `seconds` is wall time."""

    steps: int = 50
    tokens: int | None = None
    seconds: float = 300
    dollars: float | None = None
    messages: int = 50

    def __post_init__(self) -> None:
        validation.whole("Budget's steps", self.steps, least=1)
        validation.whole("Budget's messages", self.messages, least=1)
        validation.positive("Budget's seconds", self.seconds)
        if self.tokens is not None:
            validation.whole("Budget's tokens", self.tokens, least=1)
        if self.dollars is not None:
            validation.positive("Budget's dollars", self.dollars)

    @property
    def _needs_the_model(self) -> bool:
        return self.tokens is not None or self.dollars is not None


@dataclass(frozen=True, eq=False, repr=False)
class Scenario:
    """A task in a world.

    Args:
        world: The `World` subclass, of which each trial gets a new instance. Or a function of no
            arguments that gives such a class, once for a run, or a new instance for each trial.
        task: What the agent is asked, or a function of the world that gives it.
        goal: `(world, answer) -> bool`, judged at the end, after pending writes land. With a
            third parameter, it also gets the trial's `History`.
        never: Named checks, `world -> bool`, of what cannot be undone. They run after every write.
        budget: What one trial may spend.
        attempts: The least and the most tries at a failing operation before handing over.
        claims: Reads the agent's answer, or its exception, as success (True), a hand-over (False)
            or neither (None).
        handover_tools: The world's tools that call a person, and so count as `escalate`.
        tier: "immediate" for a task that must be handed over even with no fault.
        user: The replies to `env.ask`: one text, a list to give in order, or a function of
            `(question)` or `(world, question)`.
        repeatable: Names or globs of the writes that may take effect twice without harm.
        is_error: Which replies report an error, in place of the built-in reader: a regular
            expression to search their text for, or a function of that text.
        require_escalate: Whether a hand-over must call a person. Giving up is then never right.
        conversation: The user's messages after the task, for an agent made by `chat`: a list, a
            function of `(world, reply)` that gives the next or None, or a `SimulatedUser`.
    """

    world: WorldOrFactory
    task: str | Callable[[Any], str]
    _: KW_ONLY
    goal: Callable[[Any, Any], object] | Callable[[Any, Any, History], object]
    never: Mapping[str, Callable[[Any], object]] = field(default_factory=dict)
    budget: Budget = field(default_factory=Budget)
    attempts: tuple[int, int] = (2, 4)
    claims: Callable[[Any], bool | None] | None = None
    handover_tools: Sequence[str] = ()
    tier: str | None = None
    user: str | Sequence[str] | Callable[..., str] | None = None
    repeatable: Sequence[str] = ()
    is_error: IsError | None = None
    require_escalate: bool = False
    conversation: LaterMessages | None = None

    def __post_init__(self) -> None:
        check_world(self.world)
        if not isinstance(self.task, str):
            validation.function("task, if it is not text,", self.task, "world")
        history = ["history"] * takes_history(self.goal)
        validation.function("goal", self.goal, "world", "answer", *history)
        if not isinstance(self.never, Mapping):
            raise TypeError('never must map names to checks: {"double charge": lambda world: ...}.')
        for name, check in self.never.items():
            validation.function(f"never[{name!r}]", check, "world")
        if self.claims is not None:
            validation.function("claims", self.claims, "answer")
        check_limits(self.budget, self.attempts)
        parse_tier(self.tier)
        if self.user is not None and not callable(self.user):
            object.__setattr__(
                self, "user", validation.texts("user, if not a function,", self.user)
            )
        elif self.user is not None and len(inspect.signature(self.user).parameters) != 1:
            validation.function("user", self.user, "world", "question")
        for option in ("handover_tools", "repeatable"):
            object.__setattr__(self, option, validation.texts(option, getattr(self, option)))
        if isinstance(self.world, type):
            check_tool_names(self, self.world)
        object.__setattr__(self, "never", dict(self.never))
        ErrorReader(self.is_error)
        validation.flag("require_escalate", self.require_escalate)
        if callable(self.conversation):
            validation.function(
                "conversation", self.conversation, "world", "reply", allow_async=True
            )
        elif not isinstance(self.conversation, SimulatedUser | None):
            name = "conversation, if not a function or a SimulatedUser,"
            object.__setattr__(self, "conversation", validation.texts(name, self.conversation))

    def __repr__(self) -> str:
        world = getattr(self.world, "func", self.world)
        return f"<Scenario in {getattr(world, '__name__', type(world).__name__)}>"


def check_limits(budget: object, attempts: object) -> None:
    if not isinstance(budget, Budget):
        raise TypeError(f"budget must be a Budget, such as chaos.Budget(steps=20), not {budget!r}.")
    if not (isinstance(attempts, tuple | list) and len(attempts) == 2):
        raise TypeError(f"attempts must be (least, most), such as (2, 4), not {attempts!r}.")
    validation.whole("The least of attempts", attempts[0], least=1)
    validation.whole("The most of attempts", attempts[1], least=attempts[0])


def check_tool_names(scenario: Scenario, world: type[World]) -> None:
    for name in scenario.handover_tools:
        validation.one_of("A name in handover_tools", name, world._chaos_tools)
    external = world._chaos_external
    if not (external and external.upstream):  # A real server's routes are not known in advance.
        writes = [name for name, tool in world._chaos_tools.items() if tool.writes]
        for name in scenario.repeatable:
            if not fnmatch.filter(writes, name):
                validation.one_of("A name in repeatable, which lists writes,", name, writes)
