"""The base of worlds whose state is the user's own."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from chaos.core.errors import ToolError, WrappedException
from chaos.core.external_state import ExternalState
from chaos.core.world import World

SERVED_BY = "_chaos_server"
"""On a method that stands for an MCP server's tool: the connection, and the tool's name there."""


class ExternalWorld(World):
    def setup(self) -> None:
        assert self._chaos_external is not None
        self._chaos_external.check_idle()
        self._chaos_external.start_afresh()

    @property
    def state(self) -> Any:
        """What `snapshot=` gives now."""
        outside = self._chaos_external
        if outside is None or outside.snapshot is None:
            raise LookupError("world.state needs snapshot=, a function that gives the state.")
        return outside.take()

    def snapshot(self) -> Any:
        """With the user's own state, if that can be put back."""
        outside = self._chaos_external
        return super().snapshot(), outside.take() if outside and outside.restore else None

    def restore(self, state: Any) -> None:
        super().restore(state[0])
        if self._chaos_external and self._chaos_external.restore:
            self._chaos_external.put_back(state[1])


def make_world(name: str, outside: ExternalState, members: Mapping[str, Any]) -> type[World]:
    return type(name, (ExternalWorld,), {**members, "_chaos_external": outside})


def as_method(
    body: Callable[..., Any], name: str, signature: inspect.Signature, doc: str | None
) -> Any:
    """Make `body(world, **arguments)` look like a method with this signature."""
    world = inspect.Parameter("_world", inspect.Parameter.POSITIONAL_ONLY)
    parameters = signature.parameters.values()
    hints = {each.name: each.annotation for each in parameters} | {
        "return": signature.return_annotation
    }
    method: Any = body
    method.__name__ = method.__qualname__ = name
    method.__doc__ = doc
    method.__signature__ = signature.replace(parameters=[world, *parameters])
    method.__annotations__ = {
        key: hint for key, hint in hints.items() if hint is not signature.empty
    }
    return method


def function_method(
    name: str, function: Callable[..., Any], signature: inspect.Signature, doc: str | None
) -> Any:
    """A user's function, sync or async, as a world's method."""

    def call(world: World, /, **arguments: Any) -> Any:
        with _own_exceptions():
            reply = function(**arguments)
        return finish(reply) if inspect.isawaitable(reply) else reply

    async def finish(reply: Any) -> Any:
        with _own_exceptions():
            return await reply

    return as_method(call, name, signature, doc)


@contextmanager
def _own_exceptions() -> Iterator[None]:
    """A real function's exception is part of how it behaves, so the agent gets it as it is."""
    try:
        yield
    except ToolError:
        raise
    except Exception as error:
        status = 504 if isinstance(error, TimeoutError) else 500
        status = 400 if isinstance(error, ValueError | LookupError) else status
        raise WrappedException(
            error, ToolError(f"{type(error).__name__}: {error}", status)
        ) from None
