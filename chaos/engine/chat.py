"""`chat`, which makes an agent of a function from a message to a reply."""

import contextvars
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from chaos.core import threads, validation
from chaos.engine.env import Env

Respond = Callable[[str], Any]


def chat(start: Callable[[Env], Any]) -> Callable[[Env], Any]:
    """Return an agent that holds a scenario's conversation. Its last reply is its answer.

    Args:
        start: Called once in a trial, with `env`. It returns a function from a message to a reply,
            which is given the task and then each later message. Either may be async.
    """
    validation.function("chat's start", start, "env", allow_async=True)
    return ChatAgent(start)


class ChatAgent:
    """Stays on the trial's thread until something is awaitable, and from then on is one task."""

    def __init__(self, start: Callable[[Env], Any]) -> None:
        self.start = start
        self.__name__ = getattr(start, "__name__", "chat")

    def __repr__(self) -> str:
        return f"chaos.chat({self.__name__})"

    def __call__(self, env: Env) -> Any:
        message: str | None = env._dialogue.begin() if env._dialogue else env.task
        started = self.start(env)
        if inspect.isawaitable(started):
            return _start_async(env, started, message)
        respond, reply = _checked(env, started), None
        while message is not None:
            reply = respond(message)
            if inspect.isawaitable(reply):
                return _continue_async(env, respond, reply)
            reply, message = _deliver(env, reply)
        return reply


async def _start_async(env: Env, starting: Any, message: Any) -> Any:
    respond = _checked(env, await starting)
    return await _continue_async(env, respond, respond(message))


async def _continue_async(env: Env, respond: Respond, reply: Any) -> Any:
    import asyncio

    while True:
        if inspect.isawaitable(reply):
            reply = await reply
        # The user may take a while, and other trials share this event loop.
        deliver = partial(contextvars.copy_context().run, _deliver, env, reply)
        reply, message = await asyncio.wrap_future(threads.in_thread(deliver))
        if message is None:
            return reply
        reply = respond(message)


def _checked(env: Env, started: Any) -> Respond:
    with env._pipeline.own_errors():
        validation.function("What chat's start returns", started, "message", allow_async=True)
    respond: Respond = started
    return respond


def _deliver(env: Env, reply: Any) -> tuple[Any, str | None]:
    """Return the reply as the user got it, past any guard, and the user's next message."""
    if inspect.isgenerator(reply) or inspect.isasyncgen(reply):
        with env._pipeline.own_errors():
            raise TypeError("A chat agent must return its whole reply. Join a stream's pieces.")
    if env._dialogue is None:
        return reply, None
    reply = env._pipeline.review(reply)
    return reply, env._dialogue.next_message(reply)
