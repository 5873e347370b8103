"""The base classes of faults, and the check of which tools a fault can hit."""

import enum
import fnmatch
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property, partial
from typing import Any, ClassVar, Self

from chaos.core import fault_serialization, validation
from chaos.core.actions import Call, ModelCall, ToolInfo
from chaos.core.agent_tools import EDIT_FROM_TEXT
from chaos.core.brokers import PUBLISH
from chaos.core.copying import clone
from chaos.core.http_operations import RequestPattern
from chaos.core.http_route import READING_METHODS
from chaos.core.tool import Tool
from chaos.core.trajectory import FaultRecord, Origin, parse_tier


class Always(enum.Enum):
    ALWAYS = "ALWAYS"

    def __repr__(self) -> str:
        return "ALWAYS"


@dataclass(frozen=True, repr=False)
class Fault:
    """A small frozen value that keeps no state between trials. Its `repr` is valid Python.

    Attributes:
        tier: The right decision under this fault, if not the default.
        default_tier: Set by a kind of fault whose tier does not follow from `times`.
        family: The heading under which `pytest-chaos faults` lists a kind of fault.
    """

    ALWAYS: ClassVar[Always] = Always.ALWAYS
    default_tier: ClassVar[str | None] = None
    family: ClassVar[str] = "other"

    _: KW_ONLY
    tier: str | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # @dataclass leaves a class's own __repr__ alone, but would replace an inherited one.
        cls.__repr__ = cls.__repr__  # type: ignore[method-assign]

    def __post_init__(self) -> None:
        parse_tier(self.tier)
        times = getattr(self, "times", Always.ALWAYS)
        if times is not Always.ALWAYS:
            validation.whole("times, unless it is faults.ALWAYS,", times, least=1)

    def __repr__(self) -> str:
        return fault_serialization.source(self)

    @cached_property
    def _source(self) -> str:
        return repr(self)

    def to_json(self) -> str:
        """The fault as strict JSON."""
        return fault_serialization.dump(self)

    @classmethod
    def from_json(cls, text: str) -> Self:
        """The fault that `to_json` stored. Nothing that the text names is imported or run."""
        return fault_serialization.load(cls, text, Always.ALWAYS)


@dataclass(frozen=True, kw_only=True)
class _CallFault(Fault):
    """A fault that picks its calls.

    Attributes:
        on: The first matching call to hit, counted from 1.
        times: How many calls to change, or `ALWAYS`.
        probability: The chance of hitting each call that could be hit.
    """

    on: int = 1
    times: int | Always = 1
    probability: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.whole("on", self.on, least=1)
        validation.share("probability", self.probability)

    @cached_property
    def _record(self) -> FaultRecord:
        return FaultRecord(
            self._source,
            Origin.MODEL if isinstance(self, ModelFault) else Origin.CALL,
            self.times if isinstance(self.times, int) else None,
            parse_tier(self.tier or self.default_tier),
            usable=isinstance(self, ToolFault) and self.usable,
            alters_values=isinstance(self, ToolFault) and self.alters_values,
        )


@dataclass(frozen=True)
class ToolFault(_CallFault):
    """A fault on tool calls. Subclass it as a frozen dataclass, and write `inject`.

    Attributes:
        tool: A tool's name, a glob, an HTTP route, or an operation of a real server.
        where: Arguments that a call must have in order to match.
        believable: Set by a kind of fault whose wrong reply looks right, so that the agent is
            exposed to it only by a read that contradicts it.
        alters_values: Set by a believable fault that changes values and keeps the reply's shape,
            so that only a reply that holds a true value contradicts it.
        usable: Set by a kind of fault whose reply can be used as it is, so that a call which
            succeeds is not another attempt.
        needs_twin: Set by a kind of fault that reads `call.twin`, so that twins run first.
        needs_session: Set by a kind of fault that ends MCP sessions, so that `env.mcp_url` declines
            the stateless protocol, and clients fall back to a session.
        needs: Which tools a kind of fault suits: "any"; a "read"; a "write"; an "undoable" write,
            which `pretend` and `defer` need; a "queue", which is an undoable write, by preference
            one that declares its delivery step; a read with a "past", which `recall` needs; or, in
            a repo, an "edit" or a "command".
    """

    believable: ClassVar[bool] = False
    alters_values: ClassVar[bool] = False
    usable: ClassVar[bool] = False
    needs_twin: ClassVar[bool] = False
    needs_session: ClassVar[bool] = False
    needs: ClassVar[str] = "any"

    tool: str = "*"
    _: KW_ONLY
    where: Mapping[str, Any] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.tool, str):
            raise TypeError(f'tool must be a name, such as "charge", not {self.tool!r}.')
        if self.where is not None:
            if not isinstance(self.where, Mapping):
                raise TypeError(f"where must map arguments to values, not {self.where!r}.")
            object.__setattr__(self, "where", clone(dict(self.where)))

    def suits(self, tool: str, tools: Mapping[str, ToolInfo]) -> bool:
        """Whether the fault can hit this one of the world's tools, asked before any trial.

        Raise `ValueError` for a setting that does not fit the world.
        """
        return True

    def inject(self, call: Call) -> Any:
        """Yield `call`'s actions; then return the reply to give, or raise a `ToolError`.

        Returning None gives the reply of the last action that had one.
        """
        raise NotImplementedError(f"{type(self).__name__} must define inject(self, call).")


@dataclass(frozen=True)
class ModelFault(_CallFault):
    """A fault on model calls, which takes no tool name. Subclass it, and write `inject`."""

    family: ClassVar[str] = "model"

    def inject(self, call: ModelCall) -> Any:
        """Yield `call`'s actions; then return the reply to give, or raise a `ToolError`.

        Returning None gives the model's own reply.
        """
        raise NotImplementedError(f"{type(self).__name__} must define inject(self, call).")


@dataclass(frozen=True)
class RepoFault(Fault):
    """A fault in a repo. Subclass it as a frozen dataclass, and write `plant`.

    The harness sees for itself which files and packages were changed, and which tests that broke.
    """

    default_tier: ClassVar[str | None] = "potentially_recoverable"
    family: ClassVar[str] = "repos"

    def plant(self, repo: Any) -> None:
        """Break the sandbox before the agent starts. Raise `ValueError` if that cannot be done."""
        raise NotImplementedError(f"{type(self).__name__} must define plant(self, repo).")

    def candidates(self, repo: Any) -> Iterator["RepoFault"]:
        """Ways to plant this fault. The first that breaks a test is used."""
        yield self


def check_aim(fault: ToolFault, tools: Mapping[str, Tool]) -> Callable[[Tool], bool]:
    """Return a test of which tools a fault can hit. Refuse a fault that can hit none."""
    named = [tool for tool in tools.values() if _names(fault.tool, tool)]
    if not named:
        routes = [str(tool.http) for tool in tools.values() if tool.http and "/" in fault.tool]
        raise ValueError(
            f"{fault!r} is aimed at {fault.tool!r}, but there is no such tool. "
            + validation.nearest(fault.tool, routes or tools)
        )
    if fault.family == "data" or type(fault).__name__ in _NOT_FOR_A_PUBLISH:
        named = [tool for tool in named if tool.name != PUBLISH]
        if not named:
            raise ValueError(
                f"{fault!r} cannot strike a publish, whose caller gets the library's own job and "
                "no reply. Aim it at the tool that publishes."
            )
    if not (named := [tool for tool in named if not tool.in_agent or _suits_agents_tools(fault)]):
        raise ValueError(
            f"{fault!r} cannot strike a tool that the agent runs itself, whose call can only be "
            "held back or given another result. List the tool in chaos.function_world, http_world "
            "or mcp_world."
        )
    suited = _suited(fault, named)
    wanted = set(fault.where or ())
    matched = {tool.name for tool in suited if _takes(tool, wanted)}
    if not matched:
        known = {name: None for tool in suited for name in tool.signature.parameters}
        unknown = min(wanted - set(known) or wanted)
        raise ValueError(
            f"{fault!r} has {unknown!r} in where=, but its tool has no such parameter. "
            + validation.nearest(unknown, known)
        )
    offers = {name: ToolInfo(tool) for name, tool in tools.items()}
    fitting = {name for name in sorted(matched) if fault.suits(name, offers)}
    if not fitting:
        raise ValueError(f"{fault!r} suits none of these tools: {', '.join(sorted(matched))}.")
    return lambda tool: tool.name in fitting


def check_growing_aim(
    fault: ToolFault,
    tools: Mapping[str, Tool],
    check: Callable[[ToolFault], Callable[[Tool], bool]],
) -> Callable[[Tool], bool]:
    """Extend a `check` to the tools that an MCP server may add during a trial."""
    is_named = any(_names(fault.tool, tool) for tool in tools.values())
    try:
        hits_first = check(fault)
    except ValueError:
        if is_named or validation.is_near(fault.tool, tools):
            raise
        hits_first = _no_tool

    def hits(tool: Tool) -> bool:
        if tool.name in tools or tool.definition is None:
            return hits_first(tool)
        try:
            return not tool.is_unlisted and check_aim(fault, {**tools, tool.name: tool})(tool)
        except ValueError:
            return False

    return hits


def _no_tool(tool: Tool) -> bool:
    return False


def check_program_aim(fault: ToolFault, tools: Mapping[str, Tool]) -> Callable[[Tool], bool]:
    """Do as `check_aim` does for a program in a repo, whose own tools only its model knows."""
    validation.one_of(f"{type(fault).__name__}.needs", fault.needs, _NEEDS)
    suits = _NEEDS[fault.needs][1]
    ours: Callable[[Tool], bool] = lambda tool: False  # noqa: E731
    for_own = _suits_agents_tools(fault) or type(fault).__name__ == "DelayedWrite"
    try:
        ours = check_aim(fault, tools)
    except ValueError:
        if not for_own:
            raise

    def hits(tool: Tool) -> bool:
        if EDIT_FROM_TEXT in tool.roles:  # It has happened already, and can only be undone.
            return fault.needs == "edit" and _names(fault.tool, tool)
        return for_own and _names(fault.tool, tool) and suits(tool) if tool.in_agent else ours(tool)

    return hits


def _suits_agents_tools(fault: ToolFault) -> bool:
    return type(fault).__name__ not in _NOT_FOR_THE_AGENTS_TOOLS


def check_route_aim(fault: ToolFault) -> Callable[[Tool], bool]:
    """Do as `check_aim` does for a real server, whose routes are unknown until they are called."""
    pattern = RequestPattern.parse(fault.tool)
    if pattern is None:
        raise ValueError(
            f'{fault!r} is aimed at a real server, so it needs a route such as "POST /charges", an '
            'operation such as "SendMessage", or both: "POST /#SendMessage".'
        )
    if pattern.method in READING_METHODS:
        _suited(fault, [Tool(fault.tool, check_aim, writes=False)])
    suits = _NEEDS[fault.needs][1]
    return lambda tool: pattern.matches(tool.name) and suits(tool)


def check_server_aim(fault: ToolFault, tools: Mapping[str, Tool]) -> Callable[[Tool], bool]:
    """Do as `check_aim` does for a real server, and for any tools that its world also has."""
    if fault.tool in tools:
        return check_aim(fault, tools)
    hits_route = check_route_aim(fault)
    try:
        hits_tool = check_aim(fault, tools)
    except ValueError:  # It may still meet a route.
        return lambda tool: tool.name not in tools and hits_route(tool)
    return lambda tool: hits_tool(tool) if tool.name in tools else hits_route(tool)


def _names(pattern: str, tool: Tool) -> bool:
    if pattern == tool.name or fnmatch.fnmatchcase(tool.name, pattern):
        return True
    if tool.http is None or "/" not in pattern:
        return False
    return any(fnmatch.fnmatchcase(form, pattern) for form in (str(tool.http), tool.http.path))


def _suited(fault: ToolFault, tools: Sequence[Tool]) -> list[Tool]:
    validation.one_of(f"{type(fault).__name__}.needs", fault.needs, _NEEDS)
    words, suits = _NEEDS[fault.needs]
    suited = [tool for tool in tools if suits(tool)]
    if not suited:
        names = ", ".join(tool.name for tool in tools)
        raise ValueError(f"{fault!r} needs {words}, so it cannot be aimed at {names}.")
    if fault.needs == "queue":
        return [tool for tool in suited if tool.delivery] or suited
    return suited


def _has_role(role: str, ours: Sequence[str], tool: Tool) -> bool:
    return tool.writes and (role in tool.roles or tool.name in ours)


def _takes(tool: Tool, names: set[str]) -> bool:
    parameters = tool.signature.parameters
    return names <= set(parameters) or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


_NOT_FOR_A_PUBLISH = (
    "ErrorAsSuccess",
    "ExternalEdit",
    "PartialWrite",
    "SchemaDrift",
    "ToolRemoved",
)
_NOT_FOR_THE_AGENTS_TOOLS = (
    "DelayedWrite",
    "DuplicateDelivery",
    "PartialWrite",
    "Reordered",
    "SchemaDrift",
    "ToolRemoved",
)
_EDITS = ("write_file", "edit_file", "apply_patch")
_NEEDS: dict[str, tuple[str, Any]] = {
    "any": ("a tool", lambda tool: True),
    "read": ("a @read tool", lambda tool: not tool.writes),
    "write": ("a @write tool", lambda tool: tool.writes),
    "edit": ("a repo's edit tools", partial(_has_role, "edit", _EDITS)),
    "command": ("a repo's shell", partial(_has_role, "command", ("shell",))),
}
_NEEDS["queue"] = _NEEDS["undoable"] = _NEEDS["write"]
_NEEDS["past"] = _NEEDS["read"]
