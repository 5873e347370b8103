"""Finding the user's own code inside a framework's tool object, without importing the framework."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

from chaos.core.patches import wrapped

# By top-level package and base class: where such a tool keeps its functions, sync before async.
_FUNCTIONS = {
    ("agents", "FunctionTool"): ("__wrapped__",),
    ("fastmcp", "FunctionTool"): ("fn",),
    ("google", "BaseTool"): ("func",),
    ("langchain_core", "BaseTool"): ("func", "coroutine"),
    ("mcp", "Tool"): ("fn",),
    ("pydantic_ai", "Tool"): ("function",),
    ("smolagents", "Tool"): (),
    ("strands", "DecoratedFunctionTool"): ("_tool_func",),
}
# The methods that a subclass overrides in place of giving a function.
_METHODS = {"langchain_core": ("_run", "_arun"), "smolagents": ("forward",)}


class FrameworkTool(NamedTuple):
    """What a tool object, or a class of them, holds.

    Attributes:
        schema: The schema of the arguments, if the functions' signatures do not give it.
        attach: A context in which the object's calls reach `functions`.
    """

    name: str | None
    description: str | None
    functions: list[Callable[..., Any]]
    schema: dict[str, Any] | None = None
    attach: Callable[[], AbstractContextManager[object]] = nullcontext


def framework_tool(tool: Any) -> FrameworkTool | None:
    kind = tool if isinstance(tool, type) else type(tool)
    bases = ((str(base.__module__).partition(".")[0], base.__name__) for base in kind.__mro__)
    if (key := next((each for each in bases if each in _FUNCTIONS), None)) is None:
        return None
    package = key[0]
    name, description = _text(tool, "tool_name") or _text(tool, "name"), _text(tool, "description")
    functions = [f for n in _FUNCTIONS[key] if callable(f := getattr(tool, n, None))]
    for method in () if functions else _METHODS.get(package, ()):
        owner = next(base for base in kind.__mro__ if method in vars(base))
        function = getattr(tool, method)
        if (package, owner.__name__) == key:
            continue
        # smolagents' decorator adds a wrapper, whose signature has a `self` that it does not take.
        is_static = isinstance(vars(owner)[method], staticmethod)
        functions.append(getattr(function, "__wrapped__", function) if is_static else function)
    if functions or isinstance(tool, type) or package not in ("agents", "google"):
        return FrameworkTool(name, description, functions) if functions else None
    if package == "google":
        return FrameworkTool(name, description, *_unpack_adk_call(tool))
    return FrameworkTool(name, description, *_unpack_json_call(tool))


def _text(tool: Any, name: str) -> str | None:
    if isinstance(tool, type) and name in getattr(tool, "model_fields", ()):
        value = tool.model_fields[name].default  # type: ignore[attr-defined]
    else:
        value = getattr(tool, name, None)
    return value if isinstance(value, str) else None


def _unpack_json_call(tool: Any) -> tuple[Any, Any, Any]:
    """Give named arguments to a `FunctionTool` that was built by hand, and takes them as JSON."""
    invoke = tool.on_invoke_tool

    async def call(tool_context: Any, /, **arguments: Any) -> Any:
        return await invoke(tool_context, json.dumps(arguments, ensure_ascii=False))

    async def unpack(context: Any, text: str) -> Any:
        try:
            arguments = json.loads(text)
        except ValueError:
            arguments = None
        named = isinstance(arguments, dict)
        return await (call(context, **arguments) if named else invoke(context, text))

    attach = partial(wrapped, tool, "on_invoke_tool", lambda _: unpack)
    return [call], tool.params_json_schema, attach


def _unpack_adk_call(tool: Any) -> tuple[Any, Any, Any]:
    """Give named arguments to a subclass of ADK's `BaseTool`, which takes them as one dict."""
    run = tool.run_async

    async def call(tool_context: Any, /, **arguments: Any) -> Any:
        return await run(args=arguments, tool_context=tool_context)

    async def unpack(*, args: dict[str, Any], tool_context: Any) -> Any:
        return await call(tool_context, **args)

    declared = tool._get_declaration()
    schema = getattr(declared, "parameters_json_schema", None)
    if schema is None and getattr(declared, "parameters", None):
        schema = declared.parameters.json_schema.model_dump(
            mode="json", by_alias=True, exclude_none=True
        )
    return [call], schema, partial(wrapped, tool, "run_async", lambda _: unpack)
