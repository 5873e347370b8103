"""The base class and method builders for worlds whose state lives outside the harness."""

import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from chaos.adapters.combined_state import combined
from chaos.core.errors import ToolError, WrappedException
from chaos.core.external_state import USER_TOOL, ExternalState
from chaos.core.passed_objects import MissingObject
from chaos.core.world import World

_tool_numbers = itertools.count()


class ExternalWorld(World):
    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        made = [vars(base)["_chaos_own"] for base in cls.__mro__ if "_chaos_own" in vars(base)]
        if made:
            cls._chaos_external = combined(cls.__name__, made) if made[1:] else made[0]

    def setup(self) -> None:
        assert self._chaos_external is not None
        self._chaos_external.check_idle()
        self._chaos_external.objects.clear()
        for server in self._chaos_external.mcp_servers:
            server.start_trial()
        self._chaos_external.start_afresh()

    @property
    def state(self) -> Any:
        """The current result of the user's `snapshot=` function."""
        external = self._chaos_external
        if external is None or external.snapshot is None:
            raise LookupError("world.state needs snapshot=, a function that gives the state.")
        return external.take()

    def snapshot(self) -> Any:
        """Return the world's own state, and the external state if it can be restored."""
        external = self._chaos_external
        return super().snapshot(), external.take() if external and external.restore else None

    def restore(self, state: Any) -> None:
        super().restore(state[0])
        if self._chaos_external and self._chaos_external.restore:
            self._chaos_external.put_back(state[1])


def make_world(
    name: str, external: ExternalState, tools: Iterable[Any] = (), **members: Any
) -> type[World]:
    # No two worlds share an attribute's name, or one would hide the other's tool when combined.
    members |= {f"tool_{next(_tool_numbers)}": tool for tool in tools}
    return type(name, (ExternalWorld,), {**members, "_chaos_own": external})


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
    setattr(method, USER_TOOL, "sync")
    method.__signature__ = signature.replace(parameters=[world, *parameters])
    method.__annotations__ = {
        key: hint for key, hint in hints.items() if hint is not signature.empty
    }
    return method


def function_method(
    name: str, function: Callable[..., Any], signature: inspect.Signature, doc: str | None
) -> Any:
    """Wrap a user's function, sync or async, as a world's method."""

    def call(world: World, /, **arguments: Any) -> Any:
        with _wrapping_exceptions():
            reply = function(**arguments)
        return finish(reply) if inspect.isawaitable(reply) else reply

    async def finish(reply: Any) -> Any:
        with _wrapping_exceptions():
            return await reply

    method = as_method(call, name, signature, doc)
    if inspect.iscoroutinefunction(function):
        setattr(method, USER_TOOL, "async")
    return method


@contextmanager
def _wrapping_exceptions() -> Iterator[None]:
    """Wrap an exception from a user's function, so that it reaches the agent unchanged."""
    try:
        yield
    except (ToolError, MissingObject):
        raise
    except Exception as error:
        status = 504 if isinstance(error, TimeoutError) else 500
        status = 400 if isinstance(error, ValueError | LookupError) else status
        raise WrappedException(
            error, ToolError(f"{type(error).__name__}: {error}", status), from_tool=True
        ) from None
