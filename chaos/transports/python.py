"""The Python transport: `env.tools`."""

import copy
import keyword
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any, Protocol

from chaos.core.actions import RawBody
from chaos.core.calls import CallTarget, ToolRequest, ToolResponse
from chaos.core.tool import Tool
from chaos.transports.harness_errors import abort_trial


class ToolFunction(Protocol):
    """A tool as a plain function, as iterating over `env.tools` gives it."""

    __name__: str
    schema: dict[str, Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...


class Tools:
    """The agent's tools, by attribute or by name. Iterating gives plain functions.

    Each function has the tool's name, signature, annotations and docstring, and those that come
    from iterating also have its JSON Schema as `.schema`.
    """

    # No public attribute, so that any name is free for a tool.
    def __init__(self, trial: CallTarget, *, awaitable: bool) -> None:
        self.__trial = trial
        self.__awaitable = awaitable
        self.__functions: dict[Tool, Callable[..., Any]] = {}

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") and (name.startswith(("__", "_Tools")) or name not in self):
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, name: str) -> Callable[..., Any]:
        if not isinstance(name, str):
            raise TypeError(
                f"Tools are found by name, not by {name!r}. For a list: list(env.tools)."
            )
        tool = self.__trial.tools.get(name) or self.__find(name)
        if tool is None:  # Calling it is a step, and gets the error that lists the real ones.
            return _function(self.__trial, name, self.__trial.withdrawn.get(name), self.__awaitable)
        if function := self.__functions.get(tool):
            return function
        function = _function(self.__trial, tool.name, tool, self.__awaitable)
        name = (
            tool.name if _is_identifier(tool.name) else identifiers(self.__trial.tools)[tool.name]
        )
        try:
            self.__functions[tool] = _with_metadata(function, tool, name)
        except Exception as error:
            abort_trial(self.__trial, error)
        return function

    def __iter__(self) -> Iterator[ToolFunction]:
        for name, tool in list(self.__trial.tools.items()):
            function: Any = self[name]
            try:
                function.schema = copy.deepcopy(tool.schema)
            except Exception as error:
                abort_trial(self.__trial, error)
            yield function

    def __len__(self) -> int:
        return len(self.__trial.tools)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self.__find(name) is not None

    def __dir__(self) -> list[str]:
        return list(identifiers(self.__trial.tools).values())

    def __repr__(self) -> str:
        return f"<Tools: {', '.join(self.__trial.tools)}>"

    def __find(self, name: str) -> Tool | None:
        tools = self.__trial.tools
        if name in tools:
            return tools[name]
        return next(
            (tools[own] for own, alias in identifiers(tools).items() if alias == name), None
        )


@lru_cache(maxsize=1024)
def _is_identifier(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)


def identifiers(names: Iterable[str]) -> dict[str, str]:
    """Map each name to a distinct Python identifier. A valid identifier maps to itself."""
    identifier_of = {name: name for name in names}
    for name in identifier_of:
        if _is_identifier(name):
            continue
        candidate = re.sub(r"[^A-Za-z0-9_]", "_", name)
        candidate = f"tool_{candidate}" if candidate[0].isdigit() else candidate
        while keyword.iskeyword(candidate) or candidate in identifier_of.values():
            candidate += "_"
        identifier_of[name] = candidate
    return identifier_of


def _function(
    trial: CallTarget, name: str, tool: Tool | None, awaitable: bool
) -> Callable[..., Any]:
    if awaitable:

        async def acall(*args: Any, **kwargs: Any) -> Any:
            return unwrap(await asend(trial, lambda: request_for(name, tool, args, kwargs)))

        return acall

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            response = trial.send(request_for(name, tool, args, kwargs))
        except Exception as error:
            abort_trial(trial, error)
        try:
            return unwrap(response)
        finally:
            del response  # Or an error's traceback would make a cycle that holds the whole trial.

    return call


def send(trial: CallTarget, make_request: Callable[[], ToolRequest]) -> ToolResponse:
    """Build a request and send it. A tool's error is in the response, so any other is ours."""
    try:
        return trial.send(make_request())
    except Exception as error:
        abort_trial(trial, error)


async def asend(trial: CallTarget, make_request: Callable[[], ToolRequest]) -> ToolResponse:
    try:
        return await trial.asend(make_request())
    except Exception as error:
        abort_trial(trial, error)


def _with_metadata(function: Any, tool: Tool, name: str) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = name
    shown = tool.view or tool
    function.__doc__ = shown.description
    function.__signature__ = shown.signature
    function.__annotations__ = {**shown.annotations}
    described: Callable[..., Any] = function
    return described


def request_for(
    name: str, tool: Tool | None, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> ToolRequest:
    if tool and tool.request_maker:
        request: ToolRequest = tool.request_maker(tool, args, kwargs)
        return request
    request = named_request(name, tool, args, kwargs) if args else ToolRequest(name, kwargs)
    if tool and tool.view:
        try:
            request.args = tool.view.to_json(request.args)
        except TypeError as error:
            request.refusal = tool.parameters.refusal(str(error))
    return request


def named_request(
    name: str, tool: Tool | None, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> ToolRequest:
    """Build a request in which each positional argument has its parameter's name."""
    parameters = (tool.view or tool).signature.parameters.values() if tool else ()
    names = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    named = dict(zip(names, args, strict=False))
    extra = {f"#{place}": value for place, value in enumerate(args, 1) if place > len(names)}
    problem = None
    if extra:
        problem = f"it takes {len(names)} arguments by position, but got {len(args)}"
    elif twice := named.keys() & kwargs.keys():
        problem = f"{min(twice)!r} was given twice"
    refusal = tool.parameters.refusal(problem) if tool and problem else None
    return ToolRequest(name, {**named, **extra, **kwargs}, refusal)


def unwrap(response: ToolResponse) -> Any:
    if response.exception is not None:
        try:
            raise response.exception
        finally:
            del response  # Or its traceback would make a cycle, which holds the whole trial.
    # A `RawBody` would reveal the fault by its type.
    return str(response.value) if isinstance(response.value, RawBody) else response.value
