"""A world of the tools that the agent has itself, which are seen through the model proxy."""

from collections.abc import Callable, Sequence
from typing import Any

from chaos.adapters.external_world import make_world
from chaos.adapters.state_parts import with_state
from chaos.core import validation
from chaos.core.agent_tools import agent_tool, is_editor, is_shell
from chaos.core.external_state import ExternalState
from chaos.core.tool import DECLARATION, Tool
from chaos.core.world import World


def agent_world(
    *,
    reads: Sequence[str] = (),
    writes: Sequence[str] = (),
    reset: Callable[[], object] | None = None,
    snapshot: Callable[[], Any] | None = None,
    restore: Callable[[Any], object] | None = None,
    state: object = None,
) -> type[World]:
    """A world of the agent's own tools, in any language. The run needs `model=`.

    Args:
        reads: The tools that change nothing, named as the model knows them.
        writes: The same, for the tools that change things.
        reset: Puts the state back as it was, before each trial.
        snapshot: Gives the state. Goals get it as `world.state`.
        restore: Goes back to what `snapshot` gave.
        state: In place of those three, as for `function_world`.
    """
    reads, writes = validation.texts("reads", reads), validation.texts("writes", writes)
    if not (reads or writes):
        raise ValueError("agent_world needs the name of at least one tool in reads= or writes=.")
    for name in (*reads, *writes):
        if not name.strip():
            raise ValueError("A tool's name in reads= or writes= is empty.")
        if name == "escalate":
            raise ValueError(
                "Leave 'escalate' out of reads= and writes=. A call of the agent's own tool of "
                "that name is a hand-over already."
            )
        if name in reads and name in writes:
            raise ValueError(f"{name!r} is in both reads= and writes=. If it can write, keep that.")
    tools = [_tool(name, name in writes) for name in dict.fromkeys((*reads, *writes))]
    for tool in tools:
        setattr(tool.function, DECLARATION, tool)
    external = with_state(ExternalState(reset, snapshot, restore), state)
    return make_world("AgentWorld", external, [tool.function for tool in tools])


def _tool(name: str, writes: bool) -> Tool:
    """Its roles let `LostEdit` and `CommandNoop` find it."""
    roles = ("edit",) * is_editor(name) + ("command",) * is_shell(name)
    return agent_tool(name, writes=writes, roles=roles if writes else ())
