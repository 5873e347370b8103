"""Calling one of a world's tool methods."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar, copy_context
from typing import Any

from chaos.core import threads
from chaos.core.calls import current_trial, in_harness, running_tool
from chaos.core.copying import clone
from chaos.core.errors import Paused, ToolError, WrappedException
from chaos.core.pauses import is_pause
from chaos.core.redaction import excerpt
from chaos.core.tool import Tool
from chaos.core.values import SCALARS
from chaos.core.world import World

Message = tuple[tuple[Any, ...], dict[str, Any]]
"""The arguments of a queue's delivery step."""

_JSON_TYPES = SCALARS | {dict, list}


class NotRepeatable(BaseException):
    """Ends the repetition of a read that could not go on without running a write."""


def invoke(world: World, tool: Tool, args: Mapping[str, Any]) -> Any:
    """Validate the arguments, call the tool, and return a copy of its reply."""
    arguments = tool.arguments(args)
    try:
        reply = tool.function(world, **arguments)
        if type(reply) in _JSON_TYPES:
            return clone(reply)
        if inspect.iscoroutine(reply):
            reply = threads.run_user_coroutine(reply)
        return clone(list(reply) if isinstance(reply, Iterator) else reply)
    except Exception as error:
        _classify(error, world, tool, args)
        raise


async def ainvoke(world: World, tool: Tool, args: Mapping[str, Any]) -> Any:
    """Do as `invoke` does for an async tool, in the calling task."""
    arguments = tool.arguments(args)
    try:
        reply = await tool.function(world, **arguments)
        return clone(list(reply) if isinstance(reply, Iterator) else reply)
    except Exception as error:
        _classify(error, world, tool, args)
        raise


def in_callers_context(run: Callable[[], Any]) -> Callable[[], Any]:
    """Return `run` for later, with the application's context variables as they are now."""
    now = copy_context()

    def later() -> Any:
        context = now.copy()
        ours: list[ContextVar[Any]] = [running_tool, in_harness, current_trial]
        for variable in ours:
            context.run(variable.set, variable.get())
        return context.run(run)

    return later


def _classify(error: Exception, world: World, tool: Tool, args: Mapping[str, Any]) -> None:
    """Raise `Paused` for a framework's pause, and blame the test for all but a `ToolError`."""
    if is_pause(raised := error.exception if isinstance(error, WrappedException) else error):
        raise Paused(raised) from None
    if isinstance(error, ToolError | Paused):
        return
    error.add_note(
        f"This is an error in the tool {type(world).__name__}.{tool.name}, called with "
        f"{excerpt(dict(args), 200)}, so it is not charged to the agent. To refuse a call, "
        "raise chaos.ToolError."
    )


def deliver_late(world: World, tool: Tool, messages: list[Message]) -> None:
    """Run the delivery step that `invoke_delivering` left out."""
    assert tool.delivery is not None
    for message, named in clone(messages):
        with suppress(ToolError):  # The agent already has its reply.
            if inspect.iscoroutine(done := getattr(world, tool.delivery)(*message, **named)):
                threads.run_user_coroutine(done)


def invoke_delivering(
    world: World, tool: Tool, args: Mapping[str, Any], deliveries: int, sent: list[Message]
) -> Any:
    """Invoke a tool with its delivery step run `deliveries` times, adding messages to `sent`."""
    if tool.delivery is None:
        sent.append(((), dict(args)))
        return [invoke(world, tool, args) for _ in range(deliveries)][0]  # noqa: RUF015
    deliver = getattr(world, tool.delivery)

    def relay(*message: Any, **named: Any) -> None:
        sent.append((message, named))
        for _ in range(deliveries):
            deliver(*message, **named)

    async def relay_async(*message: Any, **named: Any) -> None:
        sent.append((message, named))
        for _ in range(deliveries):
            await deliver(*message, **named)

    vars(world)[tool.delivery] = relay_async if inspect.iscoroutinefunction(deliver) else relay
    try:
        return invoke(world, tool, args)
    finally:
        del vars(world)[tool.delivery]
