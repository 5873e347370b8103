"""A world made of the user's own functions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from chaos.adapters.external_world import make_world
from chaos.adapters.framework_tools import framework_tool
from chaos.adapters.function_interception import FunctionInterceptor
from chaos.adapters.queues.publishing import with_queues
from chaos.adapters.state_parts import with_state
from chaos.core.external_state import ExternalState
from chaos.core.passed_objects import PassedObjects
from chaos.core.tool import DECLARATION, read, write
from chaos.core.world import World

Function = Callable[..., Any] | str | object
"""A callable, a dotted path, or a framework's tool, which need not be callable."""
Functions = Sequence[Function] | Mapping[str, Function]


def function_world(
    *,
    reads: Functions = (),
    writes: Functions = (),
    reset: Callable[[], object] | None = None,
    snapshot: Callable[[], Any] | None = None,
    restore: Callable[[Any], object] | None = None,
    state: object = None,
    queues: object = (),
) -> type[World]:
    """A world whose tools are your own functions, sync or async. They run for real.

    Args:
        reads: Functions, methods or frameworks' tools that change nothing, as objects or dotted
            paths, or a mapping of tool names to them. The calls that the agent already makes to
            them are intercepted.
        writes: The same, for functions that change things.
        reset: Puts the state back as it was, before each trial.
        snapshot: Gives the state. Goals get it as `world.state`.
        restore: Goes back to what `snapshot` gave. Without it a voided write is never run.
        state: In place of those three: a SQLAlchemy engine or URL, a file's `Path`, a list, dict
            or set, an object with `snapshot()` and `restore(state)`, or a mapping that names some.
        queues: `rq.Queue` objects and Celery apps. Each publish is a step, named "queue.publish",
            and the library's worker runs the jobs.
    """
    objects = PassedObjects()
    listed = [(False, *each) for each in _named(reads)] + [(True, *each) for each in _named(writes)]
    intercepted = _interceptors([(name, function) for _, name, function in listed], objects)
    tools = []
    for (is_write, *_), each in zip(listed, intercepted, strict=True):
        method = (write if is_write else read)(name=each.name)(each.method)
        setattr(
            method, DECLARATION, replace(getattr(method, DECLARATION), given_schema=each.schema)
        )
        tools.append(method)
    if not (tools or queues):
        raise ValueError("function_world needs at least one function in reads= or writes=.")

    @contextmanager
    def attach() -> Iterator[None]:
        with ExitStack() as stack:
            for each in intercepted:
                stack.enter_context(each.intercepting())
            yield

    external = ExternalState(reset, snapshot, restore, attach=attach, objects=objects)
    external, delivery = with_queues(with_state(external, state), queues)
    return make_world("FunctionWorld", external, tools, **delivery)


def _interceptors(
    listed: list[tuple[str | None, Function]], objects: PassedObjects
) -> list[FunctionInterceptor]:
    found = [FunctionInterceptor(function, name, objects=objects) for name, function in listed]
    named: dict[str, Function] = {}
    for each, (_, function) in zip(found, listed, strict=True):
        if not each.name:
            raise TypeError(
                f"{function!r} is not a function with a name. Give a function, its dotted "
                'path, or a mapping such as {"charge": function}.'
            )
        if each.name in named:
            raise ValueError(
                f"{named[each.name]!r:.200} and {function!r:.200} are both named {each.name!r}. "
                f'Name them apart in a mapping: {{"{each.name}_a": ..., "{each.name}_b": ...}}.'
            )
        named[each.name] = function
    # Two wrappers of one function can be told apart only above it.
    return [
        FunctionInterceptor(function, each.name, objects=objects, beneath_decorators=False)
        if any(other is not each and _share_a_site(each, other) for other in found)
        else each
        for each, (_, function) in zip(found, listed, strict=True)
    ]


def _share_a_site(one: FunctionInterceptor, other: FunctionInterceptor) -> bool:
    return any(ours.is_same(theirs) for ours in one.sites for theirs in other.sites)


def _named(functions: Functions) -> list[tuple[str | None, Function]]:
    if isinstance(functions, Mapping):
        return list(functions.items())
    if isinstance(functions, str) or callable(functions) or framework_tool(functions):
        return [(None, functions)]
    return [(None, function) for function in functions]
