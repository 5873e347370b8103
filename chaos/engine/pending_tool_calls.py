"""Matches each step with the model call that asked for it."""

import re
from collections.abc import Collection

from chaos.core.agent_tools import words_in
from chaos.core.calls import PendingStep
from chaos.core.equality import same
from chaos.core.model_messages import Reply, ToolUse
from chaos.core.trajectory import Turn

_REMEMBERED = 64


class PendingToolCalls:
    """The tool calls that the model has asked for, and that have not been made yet."""

    def __init__(self) -> None:
        self._waiting: list[tuple[int, ToolUse]] = []

    def add(self, turn: Turn) -> None:
        if isinstance(turn.told, Reply) and turn.error is None:
            fresh = [(turn.number, call) for call in turn.told.calls]
            self._waiting = fresh + self._waiting[:_REMEMBERED]

    def claim(self, step: PendingStep, tools: Collection[str]) -> None:
        """Set `step.turn`, unless the agent's own code made the call, as in a wrapper's retry."""
        if not self._waiting:
            return
        named = [each for each in self._waiting if same_tool(each[1].name, step.name)]
        exact = [each for each in named if _received(each[1], step)]
        latest = [each for each in self._waiting if each[0] == step.turns_before]
        # The agent's own tool, which reaches the world under another name.
        wrappers = [e for e in latest if not any(same_tool(e[1].name, name) for name in tools)]
        wrappers.sort(key=lambda each: -_likeness(each[1], step))
        for found in (exact or [each for each in named if each in latest] or wrappers)[:1]:
            self._waiting.remove(found)
            step.turn = found[0]
            if found in named and not exact:
                step.issued = found[1].arguments

    def take(self, turn: int, call: ToolUse) -> bool:
        """Remove a call that the agent runs itself. Return False if a step has claimed it."""
        for place, each in enumerate(self._waiting):
            if each[0] == turn and each[1] is call:
                del self._waiting[place]
                return True
        return False


def _likeness(wrapper: ToolUse, step: PendingStep) -> int:
    """Count the words of a step's name, and the values of its arguments, that a call shares."""
    values = [
        each for each in wrapper.args.values() if any(same(each, v) for v in step.args.values())
    ]
    return len(words_in(wrapper.name) & words_in(step.name)) + len(values)


def same_tool(issued: str, tool: str) -> bool:
    """Compare names as frameworks mangle them: into identifiers, with an MCP server's prefix."""
    issued, tool = (re.sub(r"\W", "_", name) for name in (issued, tool))
    return issued == tool or issued.endswith(f"__{tool}")


def _received(call: ToolUse, step: PendingStep) -> bool:
    """Return whether the tool received the model's arguments, ignoring filled-in defaults."""
    if not call.args and call.arguments.replace(" ", "") not in ("", "{}"):
        return False
    defaults = step.tool.parameters.defaults if step.tool else {}
    return same({**defaults, **call.args}, {**defaults, **step.args})
