"""A world made of the user's own functions."""

import inspect
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace
from typing import Any

from chaos.adapters.external_world import function_method, make_world
from chaos.adapters.function_interception import FunctionInterceptor
from chaos.core.external_state import ExternalState
from chaos.core.tool import read, write
from chaos.core.world import World

Function = Callable[..., Any] | str
Functions = Sequence[Function] | Mapping[str, Function]


def function_world(
    *,
    reads: Functions = (),
    writes: Functions = (),
    reset: Callable[[], object] | None = None,
    snapshot: Callable[[], Any] | None = None,
    restore: Callable[[Any], object] | None = None,
) -> type[World]:
    """A world whose tools are your own functions, sync or async. They run for real.

    Args:
        reads: Functions that change nothing, or a mapping of tool names to them. One that is
            given as a dotted path is also intercepted where the agent already calls it.
        writes: The same, for functions that change things.
        reset: Puts the state back as it was, before each trial.
        snapshot: Gives the state. Goals get it as `world.state`.
        restore: Goes back to what `snapshot` gave. Without it a voided write is never run.
    """
    members: dict[str, Any] = {}
    intercepted: list[FunctionInterceptor] = []
    for declare, functions in ((read, reads), (write, writes)):
        for name, function in _named(functions):
            if isinstance(function, str):
                intercepted.append(interceptor := FunctionInterceptor(function, name))
                name, function = interceptor.name, interceptor.decorated
            name = name or getattr(function, "__name__", "")
            if not callable(function) or name in ("", "<lambda>"):
                raise TypeError(
                    f"{function!r} is not a function with a name. Give a function, its dotted "
                    'path, or a mapping such as {"charge": function}.'
                )
            method = function_method(name, function, _signature(function), inspect.getdoc(function))
            members[f"tool_{len(members)}"] = declare(name=name)(method)
    if not members:
        raise ValueError("function_world needs at least one function in reads= or writes=.")

    @contextmanager
    def attach() -> Iterator[None]:
        with ExitStack() as stack:
            for each in intercepted:
                stack.enter_context(each.intercepting())
            yield

    return make_world(
        "FunctionWorld", ExternalState(reset, snapshot, restore, attach=attach), members
    )


def _named(functions: Functions) -> list[tuple[str | None, Function]]:
    if isinstance(functions, Mapping):
        return list(functions.items())
    if isinstance(functions, str) or callable(functions):
        return [(None, functions)]
    return [(None, function) for function in functions]


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return a signature with its annotations resolved, dropping those that cannot be."""
    signature = inspect.signature(function)
    scope = getattr(inspect.unwrap(getattr(function, "func", function)), "__globals__", {})

    def resolved(hint: Any) -> Any:
        holder: Any = SimpleNamespace(__annotations__={"hint": hint})
        with suppress(Exception):
            return typing.get_type_hints(holder, scope, include_extras=True)["hint"]
        return signature.empty

    return signature.replace(
        parameters=[
            p.replace(annotation=resolved(p.annotation)) for p in signature.parameters.values()
        ],
        return_annotation=resolved(signature.return_annotation),
    )
