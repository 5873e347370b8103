"""Tools that the agent runs itself, and that are seen only in its conversation with the model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from chaos.core import names
from chaos.core.errors import ToolError
from chaos.core.tool import Tool

EDIT_FROM_TEXT = "edit from text"
"""The role of the step for the edits that a program made from a reply with no tool call."""
HANDS_OVER = "hands over"
"""The role of an agent's own `escalate`."""
COMMAND_ARGUMENTS = ("command", "cmd")
PATH_ARGUMENTS = ("path", "file_path", "filePath", "notebook_path", "target_file", "filename")
NOTE_WORDS = {"todo", "todos", "plan", "think", "memory", "task"}
_EDITS = {"edit", "editor", "multiedit", "write", "patch", "replace", "insert", "create", "save"}
_SHELLS = {"bash", "shell", "sh", "exec", "execute", "command", "cmd", "terminal", "powershell"}
_SUB_AGENTS = {"agent", "subagent", "delegate"}
_HAND_OFFS = ({"transfer", "to"}, {"handoff"}, {"hand", "off"})


@dataclass(frozen=True)
class AgentResult:
    """What the agent told the model that a call gave.

    Attributes:
        value: The text, parsed if it is a JSON object or array.
        error: Set if the result is marked as an error, and is not a command's.
        complaint: For a command that failed, its output without times and the like.
        is_missing: The agent never sent one.
    """

    value: Any = None
    text: str = ""
    exit_code: int | None = None
    error: ToolError | None = None
    complaint: str | None = None
    is_missing: bool = False


NO_RESULT = AgentResult(is_missing=True)


def agent_tool(
    name: str, *, writes: bool, key: tuple[str, ...] = (), roles: tuple[str, ...] = ()
) -> Tool:
    def run_by_agent(world: object, **arguments: Any) -> Any:
        raise ToolError(f"{name} is the agent's own tool, so only the agent can run it.", 501)

    return Tool(name, run_by_agent, writes, key, validates=False, in_agent=True, roles=roles)


def command_in(args: Mapping[str, Any]) -> str:
    """Return the command line in a call's arguments, or "" if there is none."""
    given = next((args[name] for name in (*COMMAND_ARGUMENTS, "commands") if name in args), "")
    return " ".join(map(str, given)) if isinstance(given, list) else str(given)


def words_in(name: str) -> set[str]:
    """Split a tool's name, in any case style, into words in lower case."""
    return set(names.words(name))


def own_words(name: str) -> set[str]:
    """Return the words of a tool's name, without an MCP server's prefix."""
    return words_in(name.rpartition("__")[2])


def is_editor(name: str) -> bool:
    words = own_words(name)
    return bool(words & _EDITS) and not words & {*NOTE_WORDS, "stdin"}


def is_shell(name: str) -> bool:
    return bool(own_words(name) & _SHELLS)


def is_sub_agent(name: str) -> bool:
    """Whether a tool is named as coding agents name the one that starts another agent."""
    words = own_words(name)
    return words == {"task"} or (bool(words & _SUB_AGENTS) and not words & (_EDITS | _SHELLS))


def is_hand_off(name: str) -> bool:
    """Whether a tool is named as frameworks name the one that passes to another agent."""
    words = words_in(name)
    return any(each <= words for each in _HAND_OFFS)


def cannot(step_name: str, what: str) -> ValueError:
    return ValueError(
        f"A fault cannot {what} {step_name}, as the agent runs that tool itself. It can hold the "
        "call back, or change its result. For more, list the tool in chaos.function_world, "
        "http_world or mcp_world."
    )
