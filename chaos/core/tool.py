"""Tools, and the `@read` and `@write` decorators that declare them."""

import inspect
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, overload

from chaos.core import validation
from chaos.core.equality import canonical
from chaos.core.errors import ToolError
from chaos.core.frozen_time import real_datetime_module
from chaos.core.http_route import Route

if TYPE_CHECKING:
    from chaos.core.parameters import Parameters

F = TypeVar("F", bound=Callable[..., Any])

DECLARATION = "_chaos_tool"
MAKES_REQUESTS = "_chaos_makes_requests"
"""On a tool's function that reads Python calls itself: `(tool, args, kwargs) -> ToolRequest`."""
RESERVED_TOOLS = ("escalate", "ask")
"""The built-in tools for reaching a person, which belong to no world."""
NOT_PART_OF_THE_OPERATION = ("idempotency_key", "request_id")
_CACHEABLE = frozenset({str, int, bool, type(None)})
_MOST_CACHED, _LONGEST_CACHED = 256, 1000
_WAITS = re.compile(r"(?<![A-Za-z])(?i:sleep|wait)(?![a-z])|(?<=[a-z])(Sleep|Wait)(?![a-z])")


def endpoint_of(name: str) -> str:
    """Return a tool's name. In a real server's route, each part with a digit becomes "{id}"."""
    if " /" not in name:
        return name
    route, mark, operations = name.partition("#")
    return re.sub(r"(?<=/)(?!v\d+(/|$))[^/]*\d[^/]*", "{id}", route) + mark + operations


def is_wait_tool(name: str) -> bool:
    """Whether a tool's name says that it lets time pass."""
    return _WAITS.search(name) is not None


class PythonView(Protocol):
    """How a tool looks as a function in `env.tools`, if that is not how it was declared."""

    signature: inspect.Signature
    annotations: dict[str, Any]
    description: str

    def to_json(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return the tool's arguments for the function's, or raise `TypeError`."""


@dataclass(frozen=True, eq=False)
class Tool:
    """A declared tool: its function, and what faults and transports need to know about it."""

    name: str
    function: Callable[..., Any]
    writes: bool
    key: tuple[str, ...] = ()
    http: Route | None = None
    delivery: str | None = None
    validates: bool = True
    # The advertised name of a parameter, by its name in the function.
    renamed: Mapping[str, str] = field(default_factory=dict)
    given_schema: dict[str, Any] | None = None
    repeatable: bool = False
    # For a tool made for one call: what the call acts on, if its arguments do not say.
    subject: str = ""
    in_place: bool = False
    # Whether the agent runs it itself, and for a coding agent's, "edit" or "command".
    in_agent: bool = False
    roles: tuple[str, ...] = ()
    # For a real MCP server's tool: its `McpConnection`, and its entry in the server's list.
    server: Any = None
    definition: dict[str, Any] | None = None
    make_view: "Callable[[Tool], PythonView] | None" = None
    # For a tool whose body validates a call: says how arguments break its schema, if they do.
    find_misfit: Callable[[Mapping[str, Any]], str | None] | None = None

    @cached_property
    def view(self) -> PythonView | None:
        return self.make_view(self) if self.make_view else None

    @cached_property
    def request_maker(self) -> Callable[..., Any] | None:
        return getattr(self.function, MAKES_REQUESTS, None)

    @cached_property
    def signature(self) -> inspect.Signature:
        with real_datetime_module():
            from chaos.core.parameters import resolve

        signature = resolve(self.function)
        return signature.replace(
            parameters=[
                parameter.replace(name=self.renamed.get(name, name))
                for name, parameter in signature.parameters.items()
            ]
        )

    @cached_property
    def parameters(self) -> "Parameters":
        with real_datetime_module():
            from chaos.core.parameters import Parameters

            return Parameters(self.name, self.signature)

    @cached_property
    def annotations(self) -> dict[str, Any]:
        signature = self.signature
        hints = {each.name: each.annotation for each in signature.parameters.values()}
        hints["return"] = signature.return_annotation
        return {name: hint for name, hint in hints.items() if hint is not signature.empty}

    @cached_property
    def idempotent(self) -> bool:
        return "idempotency_key" in self.signature.parameters

    @cached_property
    def step_fields(self) -> dict[str, Any]:
        """What each `Step` of this tool records about it."""
        fields = {"writes": self.writes, "keyed": self.key != (), "idempotent": self.idempotent}
        fields |= {"unknown": True} if self.is_unlisted else {}
        return fields | {"in_agent": True} if self.in_agent else fields

    @property
    def is_unlisted(self) -> bool:
        """Whether it stands for a name that a client called, and its MCP server has not listed."""
        return self.definition is not None and "inputSchema" not in self.definition

    @cached_property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.function)

    @cached_property
    def description(self) -> str:
        # Frameworks refuse a tool that has no description.
        text = inspect.getdoc(self.function) or f"{self.name.replace('_', ' ').capitalize()}."
        for own, advertised in self.renamed.items():
            text = re.sub(
                rf"(?m)^(\s+|:param ){re.escape(own)}(?= ?[:(])", rf"\g<1>{advertised}", text
            )
        return text

    @cached_property
    def schema(self) -> dict[str, Any]:
        if self.given_schema is not None:
            schema, new = dict(self.given_schema), self.renamed
            if "properties" in schema:
                schema["properties"] = {new.get(n, n): s for n, s in schema["properties"].items()}
            if "required" in schema:
                schema["required"] = [new.get(name, name) for name in schema["required"]]
            return schema
        from docstring_parser import parse

        described = parse(self.description).params
        return self.parameters.schema(
            {each.arg_name: each.description for each in described if each.description}
        )

    def arguments(self, args: Mapping[str, Any]) -> dict[str, Any]:
        """Validate a call's arguments, and return copies under the names that `function` takes."""
        values = self.parameters.validate(args) if self.validates else dict(args)
        for own, advertised in self.renamed.items() if self.renamed else ():
            if advertised in values:
                values[own] = values.pop(advertised)
        return values

    def check(self, args: Mapping[str, Any]) -> None:
        """Raise a `ToolError` for arguments that the tool should refuse, without running it."""
        values = self.arguments(args)
        if self.find_misfit and (problem := self.find_misfit(values)):
            raise ToolError(f"Invalid call to {self.name}: {problem}")

    def operation(self, args: Mapping[str, Any]) -> str:
        """Return text that is equal for two calls of this tool that are the same operation."""
        kinds = (*map(type, args.values()),)
        if not _CACHEABLE.issuperset(kinds):
            return sys.intern(self._operation(args))  # Trials mostly make the same operations.
        key = (*args.items(), kinds)  # With the types, as 1 and True are one key to a dict.
        known = self._operations
        if (operation := known.get(key)) is None:
            operation = sys.intern(self._operation(args))
            if len(known) >= _MOST_CACHED:
                known.clear()
            if sum(len(value) for value in args.values() if type(value) is str) < _LONGEST_CACHED:
                known[key] = operation
        return operation

    @cached_property
    def _operations(self) -> dict[tuple[Any, ...], str]:
        return {}

    def _operation(self, args: Mapping[str, Any]) -> str:
        filled = {**self.parameters.defaults, **args}
        if self.renamed:
            own = {advertised: name for name, advertised in self.renamed.items()}
            filled = {own.get(name, name): value for name, value in filled.items()}
        if self.key:
            return canonical([filled.get(name) for name in self.key])
        for name in NOT_PART_OF_THE_OPERATION:
            if name in filled:
                del filled[name]
        if self.subject:
            filled[""] = self.subject
        return canonical(filled)


@overload
def read(function: F, /) -> F: ...
@overload
def read(
    *, key: str | Sequence[str] = (), http: str | None = None, name: str | None = None
) -> Callable[[F], F]: ...
def read(
    function: Any = None,
    /,
    *,
    key: str | Sequence[str] = (),
    http: str | None = None,
    name: str | None = None,
) -> Any:
    """Make a world's method a tool that changes nothing.

    Args:
        key: The argument, or arguments, that identify an operation.
        http: A route that also serves the tool, such as "GET /customers/{customer}".
        name: The tool's name, if not the method's.
    """
    return _declare(function, writes=False, key=key, http=http, name=name)


@overload
def write(function: F, /) -> F: ...
@overload
def write(
    *,
    key: str | Sequence[str] = (),
    http: str | None = None,
    name: str | None = None,
    delivery: str | None = None,
    repeatable: bool = False,
) -> Callable[[F], F]: ...
def write(
    function: Any = None,
    /,
    *,
    key: str | Sequence[str] = (),
    http: str | None = None,
    name: str | None = None,
    delivery: str | None = None,
    repeatable: bool = False,
) -> Any:
    """Make a world's method a tool that changes the world.

    Args:
        key: The argument, or arguments, that identify an operation.
        http: A route that also serves the tool, such as "POST /charges".
        name: The tool's name, if not the method's.
        delivery: For a queue, the method that this one calls to hand a message to the consumer.
        repeatable: Whether it may take effect twice without harm, as an at-least-once send may.
    """
    validation.flag("repeatable", repeatable)
    options: dict[str, Any] = {"delivery": delivery, "repeatable": repeatable}
    return _declare(function, writes=True, key=key, http=http, name=name, **options)


def _declare(
    function: Any,
    *,
    writes: bool,
    key: str | Sequence[str],
    http: str | None,
    name: str | None,
    **options: Any,
) -> Any:
    keys = validation.texts("key", () if key is None else key)
    route = None if http is None else Route.parse(http)
    if name is not None and not (isinstance(name, str) and name.strip()):
        raise ValueError(f"name must be a string that is not empty, not {name!r}.")

    def decorate(method: Any) -> Any:
        if not inspect.isfunction(method):
            raise TypeError(
                f"@read and @write go on a plain method, not on {method!r}. "
                'Their options are keywords: @write(http="POST /charges").'
            )
        if hasattr(method, DECLARATION):
            raise TypeError(f"{method.__qualname__} is declared twice. Keep one @read or @write.")
        tool = Tool(name or method.__name__, method, writes, keys, route, **options)
        _check_parameters(tool)
        setattr(method, DECLARATION, tool)
        return method

    return decorate if function is None else decorate(function)


def _check_parameters(tool: Tool) -> None:
    where = tool.function.__qualname__
    parameters = list(inspect.signature(tool.function).parameters.values())
    if not parameters:
        raise TypeError(f"{where} is a method of a world, so it must take self.")
    for parameter in parameters[1:]:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
            raise TypeError(f"{where} must take its arguments by name, and {parameter} does not.")
    names = [parameter.name for parameter in parameters[1:]]
    for option, used in (("key", tool.key), ("http", tool.http.fields if tool.http else ())):
        for name in used:
            if name not in names:
                raise ValueError(
                    f"{option}= of {where} names {name!r}, which is not one of its parameters. "
                    + validation.nearest(name, names)
                )
