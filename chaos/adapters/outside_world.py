"""The base of worlds whose state is the user's own."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from chaos.core.outside import Outside
from chaos.core.world import World


class OutsideWorld(World):
    def setup(self) -> None:
        assert self._chaos_outside is not None
        self._chaos_outside.start_afresh()

    @property
    def state(self) -> Any:
        """What `snapshot=` gives now."""
        outside = self._chaos_outside
        if outside is None or outside.snapshot is None:
            raise LookupError("world.state needs snapshot=, a function that gives the state.")
        return outside.take()


def make_world(name: str, outside: Outside, members: Mapping[str, Any]) -> type[World]:
    return type(name, (OutsideWorld,), {**members, "_chaos_outside": outside})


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
