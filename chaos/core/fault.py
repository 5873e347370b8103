"""The base classes of faults."""

import enum
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

from chaos.core import fault_serialization, validation
from chaos.core.actions import Call, ModelCall, ToolInfo
from chaos.core.copying import clone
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
