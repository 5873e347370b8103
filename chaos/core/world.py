"""The world: state that an agent's tools read and write."""

import dataclasses
import functools
from collections.abc import Callable
from contextvars import ContextVar
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar, Self

from chaos.core import validation
from chaos.core.clock import Clock
from chaos.core.external_state import ExternalState
from chaos.core.seeding import SeededSources
from chaos.core.tool import DECLARATION, RESERVED_TOOLS, Tool
from chaos.core.world_copy import copy_attributes

if TYPE_CHECKING:
    from faker import Faker

next_sources: ContextVar[SeededSources | None] = ContextVar("next_sources", default=None)
"""The trial's sources, while a factory makes its world."""
_RESERVED_METHODS = ("setup", "snapshot", "restore", "fake", "next_id", "now", "base_url")


class World:
    """Subclass it, make the state in `setup()`, and mark tools with `@read` and `@write`.

    Worlds combine by inheritance. Every base's `setup()` runs once, with or without `super()`.
    """

    # Slots keep the harness's own values out of `vars(world)`, which is the state.
    __slots__ = ("__dict__", "__weakref__", "_chaos_is_set_up", "_chaos_setups", "_chaos_sources")

    base_url: str | None = None
    """The host whose HTTP traffic the `http=` routes answer, such as "https://billing.test"."""

    _chaos_tools: ClassVar[dict[str, Tool]] = {}
    _chaos_external: ClassVar[ExternalState | None] = None
    _chaos_sources: SeededSources
    _chaos_is_set_up: bool
    _chaos_setups: set[type] | None

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        world = super().__new__(cls)
        world._chaos_sources = next_sources.get() or SeededSources(0, Clock(0))
        world._chaos_is_set_up = False
        world._chaos_setups = None
        return world

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._chaos_tools = _collect_tools(cls)
        if "setup" in vars(cls):
            validation.function(f"{cls.__name__}.setup", cls.setup, "self")
            cls.setup = _run_once(cls, cls.setup)  # type: ignore[method-assign,assignment]

    def setup(self) -> None:
        """Make the state, as attributes. It runs afresh for every trial."""

    @property
    def fake(self) -> "Faker":
        """A Faker seeded for this trial."""
        return self._chaos_sources.fake

    @property
    def now(self) -> datetime:
        """The trial's clock, in UTC."""
        return self._chaos_sources.now

    def next_id(self) -> int:
        """Return 1, then 2, and so on. A voided write's id is not given out again."""
        return self._chaos_sources.next_id()

    def snapshot(self) -> Any:
        """Return a copy of the state. Override it, with `restore`, for state kept elsewhere."""
        return copy_attributes(self, vars(self))

    def restore(self, state: Any) -> None:
        """Return the world to a state that `snapshot` gave."""
        attributes = copy_attributes(self, state)
        vars(self).clear()
        vars(self).update(attributes)


def _run_once(cls: type, setup: Callable[[Any], None]) -> Callable[[World], None]:
    code = getattr(setup, "__code__", None)
    names = {*code.co_names, *code.co_freevars} if code else set()
    calls_its_bases = "setup" in names and not names.isdisjoint(
        {"super", *(base.__name__ for base in cls.__mro__[1:])}
    )

    @functools.wraps(setup)
    def once(world: World) -> None:
        outer = world._chaos_setups
        done = world._chaos_setups = {World, object} if outer is None else outer
        try:
            if cls not in done:
                done.add(cls)
                if not calls_its_bases:
                    super(cls, world).setup()  # type: ignore[arg-type]
                setup(world)
            if outer is None and not done.issuperset(bases := type(world).__mro__):
                for base in bases:
                    if base not in done and issubclass(base, World) and "setup" in vars(base):
                        base.setup(world)
        finally:
            world._chaos_setups, world._chaos_is_set_up = outer, True

    return once


def _collect_tools(cls: type) -> dict[str, Tool]:
    declared: dict[str, Tool] = {}
    for base in reversed(cls.__mro__):
        for attribute, value in vars(base).items():
            tool = getattr(value, DECLARATION, None)
            if isinstance(tool, Tool):
                # `value` may be another decorator's wrapper around the declared function.
                declared[attribute] = _with_function(tool, value)
            elif attribute in declared and callable(value):
                declared[attribute] = _with_function(declared[attribute], value)
            else:
                declared.pop(attribute, None)
    tools: dict[str, Tool] = {}
    for attribute, tool in declared.items():
        _check_tool(cls, attribute, tool, tools)
        tools[tool.name] = tool
    return tools


def _with_function(tool: Tool, function: Callable[..., Any]) -> Tool:
    return tool if tool.function is function else dataclasses.replace(tool, function=function)


def _check_tool(cls: type, attribute: str, tool: Tool, others: dict[str, Tool]) -> None:
    where = f"{cls.__name__}.{attribute}"
    if attribute in _RESERVED_METHODS:
        raise ValueError(
            f"{where} cannot be a tool, as {attribute!r} is reserved by World. Rename the method; "
            f"name={attribute!r} keeps the name that the agent sees."
        )
    if tool.name in RESERVED_TOOLS:
        raise ValueError(
            f"{where} cannot be a tool named {tool.name!r}, which is reserved for the agent's own "
            "use. Rename it, and list it in handover_tools= if it calls a person."
        )
    if tool.name in others:
        raise ValueError(f"{where} is a second tool named {tool.name!r}. Give one a name=.")
    for other in others.values():
        if tool.http and other.http and tool.http.shape == other.http.shape:
            raise ValueError(f"{where} and {other.name} share the route {tool.http}. Change one.")
    if tool.delivery is not None and not callable(getattr(cls, tool.delivery, None)):
        raise ValueError(f"delivery= of {where} names {tool.delivery!r}, which is not a method.")
