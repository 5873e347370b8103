"""The changes between two lists of tools that would break an agent."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher

from chaos.schemas.keywords import SchemaError
from chaos.schemas.renames import guess_successors
from chaos.schemas.schema_diff import input_breaks, output_breaks
from chaos.schemas.tool_definitions import ToolDefinition, ToolDefinitions


@dataclass(frozen=True, slots=True)
class BreakingChange:
    tool: str
    text: str


def breaking_changes(old: ToolDefinitions, new: ToolDefinitions) -> Iterator[BreakingChange]:
    successors, reasons = _successors(old, new), {each.name: each.reason for each in new.skipped}
    for name in removed_tools(old, new):
        hint = f"; {successors[name]} is new, and may replace it" if name in successors else ""
        yield BreakingChange(name, f"removed{hint}")
    for tool in old:
        name = tool.name
        if same_name := [each for each in new if each.name == name]:
            try:
                found = min((_compare_tool(tool, n) for n in same_name), key=len)
            except SchemaError as error:
                raise SchemaError(f"{tool.name!r} cannot be compared. {error}") from None
            yield from (BreakingChange(tool.name, text) for text in found)
        elif name in reasons:
            yield BreakingChange(name, f"can no longer be used. {reasons[name]}")


def removed_tools(old: ToolDefinitions, new: ToolDefinitions) -> list[str]:
    kept = _names(new)
    return [name for name in _names(old) if name not in kept]


def mentions(prompt: str, name: str) -> list[int]:
    """Return the numbers of the lines with the name, as a word or after a prefix like mcp__x__."""
    word = re.compile(rf"(?:(?<=__)|(?<![\w-])){re.escape(name)}(?![\w-]|[./]\w)")
    return [number for number, line in enumerate(prompt.split("\n"), 1) if word.search(line)]


def _names(tools: ToolDefinitions) -> dict[str, None]:
    return dict.fromkeys([*(each.name for each in tools), *(each.name for each in tools.skipped)])


def _compare_tool(old: ToolDefinition, new: ToolDefinition) -> list[str]:
    found = input_breaks(old.schema, new.schema)
    if old.output_schema and new.output_schema is None:
        found.append("no longer has an output schema")
    elif old.output_schema and new.output_schema is not None:
        found += output_breaks(old.output_schema, new.output_schema)
    if old.writes is False and new.writes is not False:
        found.append("was a read, and " + ("now writes" if new.writes else "no longer says so"))
    return found


def _successors(old: ToolDefinitions, new: ToolDefinitions) -> dict[str, str]:
    known, kept = _names(old), _names(new)
    lost = {tool.name: tool for tool in old if tool.name not in kept}
    added = {tool.name: tool for tool in new if tool.name not in known}

    def similarity(before: str, after: str) -> float:
        a, b = lost[before], added[after]
        if None not in (a.writes, b.writes) and a.writes != b.writes:
            return 0
        spelling = SequenceMatcher(None, before.lower(), after.lower()).ratio()
        described = bool(a.description) and a.description == b.description
        same = bool(a.schema.get("properties")) and a.schema == b.schema
        return spelling + described + 0.3 * same

    return guess_successors(lost, added, similarity)
