"""The public `load_tools` function, which reads tool definitions from a file."""

import os
import warnings
from collections.abc import Iterator
from typing import Any

from chaos.core.documents import DocumentError, read_documents
from chaos.core.values import plain
from chaos.schemas.tool_definitions import (
    RawDefinition,
    SkippedTool,
    ToolDefinition,
    ToolDefinitions,
)


def load_tools(path: str | os.PathLike[str]) -> ToolDefinitions:
    """Read the tools in an MCP, OpenAI, Anthropic, BFCL or OpenAPI file (JSON, JSONL or YAML).

    Each has `name`, `description`, `schema`, `output_schema` and `writes`. One whose schema cannot
    be used is left out with a warning, and is named in the list's `skipped`.
    """
    tools, problems = read_tools(path)
    for problem in problems:
        warnings.warn(problem, stacklevel=2)
    return tools


def read_tools(path: str | os.PathLike[str]) -> tuple[ToolDefinitions, list[str]]:
    """Return the file's tools, and a warning for each tool or schema that was left out."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"load_tools needs the path of a file, not {path!r:.60}.")
    file = os.fspath(path)
    documents = read_documents(file, yaml=True)
    return _tools_in([d.value for d in documents] if documents[1:] else documents[0].value, file)


def parse_tools(data: Any, source: str) -> tuple[ToolDefinitions, list[str]]:
    """Do as `read_tools` does, for data in memory. Messages call it `source`."""
    return _tools_in(plain(data), source)


def _tools_in(values: Any, file: str) -> tuple[ToolDefinitions, list[str]]:
    from chaos.schemas.keywords import SchemaError
    from chaos.schemas.schema_expansion import Shapes

    tools, problems = ToolDefinitions(), []
    by_name: dict[str, list[ToolDefinition]] = {}
    for entry in _entries(values, file):
        if isinstance(entry, SkippedTool):
            tools.skipped.append(entry)
            continue
        try:
            Shapes(schema := entry.schema()).require_arguments()
        except SchemaError as error:
            tools.skipped.append(SkippedTool(entry.name, str(error)))
            continue
        try:
            output = entry.output_schema()
        except SchemaError as error:
            output = None
            problems.append(f"{file}: the output schema of {entry.name!r} is left out. {error}")
        tool = ToolDefinition(
            entry.name, entry.description, schema, output, entry.writes, entry.idempotent
        )
        if tool not in by_name.setdefault(tool.name, []):
            by_name[tool.name].append(tool)
            tools.append(tool)
    tools.skipped = list(dict.fromkeys(tools.skipped))
    return tools, [f"{file}: {s.name!r} is skipped. {s.reason}" for s in tools.skipped] + problems


def _entries(values: Any, file: str) -> Iterator[RawDefinition | SkippedTool]:
    from chaos.schemas.tool_list_formats import entries_in, names_a_tool

    try:
        entries = entries_in(values)
    except ValueError as error:
        raise DocumentError(f"{file}: {error}") from None
    if entries is None or (entries and not names_a_tool(entries)):
        raise DocumentError(
            f"{file} holds no tool definitions. It must be an MCP, OpenAI or Anthropic tool list, "
            "a BFCL file or an OpenAPI document."
        )
    yield from entries
