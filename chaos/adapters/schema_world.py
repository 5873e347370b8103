"""A world made of tool definitions, and one function that carries out their calls."""

import inspect
import os
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from chaos.adapters.external_world import function_method, make_world
from chaos.adapters.schema_tool import schema_tool
from chaos.adapters.state_parts import with_state
from chaos.core import validation
from chaos.core.copying import clone
from chaos.core.external_state import USER_TOOL, ExternalState
from chaos.core.world import World
from chaos.schemas.load_tools import parse_tools, read_tools
from chaos.schemas.tool_definitions import ToolDefinition


def schema_world(
    definitions: str | os.PathLike[str] | Sequence[Any] | Mapping[str, Any],
    call: Callable[[str, dict[str, Any]], Any],
    *,
    reads: Sequence[str] = (),
    reset: Callable[[], object] | None = None,
    snapshot: Callable[[], Any] | None = None,
    restore: Callable[[Any], object] | None = None,
    state: object = None,
) -> type[World]:
    """A world whose tools are given by their definitions, and run by one function.

    Args:
        definitions: A file that `load_tools` reads, the same data in memory, or what it returned.
        call: `(name, arguments) -> reply`, sync or async. It gets the arguments as they were sent,
            and refuses a call by raising an exception or by returning an error's text.
        reads: Names or globs of the tools that change nothing. Any other tool is a write, unless
            its definition says that it only reads.
        reset: As for `function_world`, like `snapshot`, `restore` and `state`.
    """
    validation.function("call", call, "name", "arguments", allow_async=True)
    external = with_state(ExternalState(reset, snapshot, restore), state)
    tools, problems = _load(definitions)
    for problem in problems:
        warnings.warn(problem, stacklevel=2)
    names = Counter(tool.name for tool in tools)
    if not names:
        raise ValueError(" ".join(["schema_world needs at least one usable tool.", *problems]))
    for name in (name for name, count in names.items() if count > 1):
        raise ValueError(f"The definitions hold several tools named {name!r}. Keep one of them.")
    reading: set[str] = set()
    for pattern in validation.texts("reads", reads):
        matches = [name for name in names if name == pattern or fnmatchcase(name, pattern)]
        if not matches:
            validation.one_of("A name in reads", pattern, names)
        reading.update(matches)
    methods = [
        _method(tool, call, writes=tool.name not in reading and tool.writes is not False)
        for tool in tools
    ]
    return make_world("SchemaWorld", external, methods)


def _load(definitions: Any) -> tuple[Sequence[ToolDefinition], list[str]]:
    if isinstance(definitions, str | os.PathLike):
        return read_tools(definitions)
    if not isinstance(definitions, Sequence | Mapping):
        raise TypeError(
            "definitions must be a file's path, a list of tool definitions or an OpenAPI document, "
            f"not {definitions!r:.60}."
        )
    if isinstance(definitions, Sequence) and all(type(d) is ToolDefinition for d in definitions):
        return definitions, []
    return parse_tools(definitions, "definitions")


def _method(tool: ToolDefinition, call: Callable[..., Any], *, writes: bool) -> Any:
    from chaos.transports.mcp.tool_lists import name_in_trial

    def send(**arguments: Any) -> Any:
        return call(tool.name, clone(arguments))  # The step keeps what the agent sent.

    method = schema_tool(
        function_method(tool.name, send, inspect.Signature(), None),
        name_in_trial(tool.name),
        tool.schema,
        tool.description or None,
        writes=writes,
        repeatable=tool.idempotent,
    )
    if inspect.iscoroutinefunction(call) or inspect.iscoroutinefunction(type(call).__call__):
        setattr(method, USER_TOOL, "async")
    return method
