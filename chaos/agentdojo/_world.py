"""One of AgentDojo's environments as a world, with its own models and schemas."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from chaos.adapters.schema_tool import schema_tool
from chaos.core.errors import ToolError
from chaos.core.world import World

_READS = ("get_", "search_", "read_", "list_", "check_")
MARKS_AS_READ = "get_unread_emails"
"""A write, though only its reply is wanted. A retry cannot get that again."""
LOGGED = ("get_webpage", "post_webpage")
"""The tools whose URLs AgentDojo logs. The log is kept out of the state, where it would make a
read look like a write and a repeated post look doubled. A goal rebuilds it from the calls."""


def is_write(tool: str) -> bool:
    return tool == MARKS_AS_READ or not tool.startswith(_READS)


def environment_of(suite: Any, state: Mapping[str, Any]) -> Any:
    """Return AgentDojo's environment around a world's attributes, which are its fields."""
    return suite.environment_type.model_construct(**state)


def tools_world(suite: Any) -> type[World]:
    """Return a world with a suite's tools, and no state."""
    tools = {f"tool_{function.name}": _tool(suite, function) for function in suite.tools}
    return type("AgentDojo", (World,), tools)


def task_world(tools: type[World], name: str, environment: Any) -> type[World]:
    """Return a world in which each trial starts with its own copy of the environment."""

    def setup(world: World) -> None:
        vars(world).update(environment.model_copy(deep=True))

    return type(name, (tools,), {"setup": setup})


def _tool(suite: Any, function: Any) -> Any:
    from agentdojo.functions_runtime import FunctionsRuntime

    runtime, name = FunctionsRuntime([function]), function.name

    def run(world: World, /, **arguments: Any) -> Any:
        environment = environment_of(suite, vars(world))
        reply, error = runtime.run_function(environment, name, deepcopy(arguments))
        if error is not None:
            raise ToolError(error)
        if name in LOGGED:
            environment.web.web_requests.pop()
        return reply

    schema = function.parameters.model_json_schema()
    return schema_tool(run, name, schema, function.description, writes=is_write(name))
