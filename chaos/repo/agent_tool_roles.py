"""Recognises the edit tools, shells and reads of a coding agent, by their names and arguments."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from chaos.core.agent_tools import (
    COMMAND_ARGUMENTS,
    NOTE_WORDS,
    PATH_ARGUMENTS,
    agent_tool,
    command_in,
    is_editor,
    is_shell,
    is_sub_agent,
    own_words,
)
from chaos.core.tool import Tool

_READS = {"read", "view", "cat", "grep", "glob", "ls", "list", "search", "find", "fetch", "output"}
_APPLIES_A_PATCH = re.compile(r"\bapply_?patch\b")
_cached_tool = lru_cache(maxsize=256)(agent_tool)


def coding_tool(name: str, args: Mapping[str, Any], offered: Collection[str]) -> Tool:
    """Return the tool that a call is of. One that is not recognised may write."""
    words = own_words(name)
    path = tuple(each for each in PATH_ARGUMENTS if each in args)[:1]
    if is_editor(name):
        if args.get("command") == "view":
            return _cached_tool(name, writes=False, key=path)
        return _cached_tool(name, writes=True, key=path, roles=("edit",))
    if words & NOTE_WORDS or is_sub_agent(name) or (words & _READS and not command_in(args)):
        return _cached_tool(name, writes=False)
    if not (is_shell(name) or command_in(args)):
        return _cached_tool(name, writes=True)
    # An agent with nothing but a shell makes its edits there.
    has_no_editor = bool(offered) and not any(map(is_editor, offered))
    edits = has_no_editor or _APPLIES_A_PATCH.search(command_in(args))
    key = tuple(each for each in COMMAND_ARGUMENTS if each in args)[:1]
    roles = ("command", "edit") if edits else ("command",)
    return _cached_tool(name, writes=True, key=key, roles=roles)
