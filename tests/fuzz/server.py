"""A real MCP server with bugs. It notes each write in the file that it is given."""

import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server = MCPServer("notes")
READS = ToolAnnotations(read_only_hint=True)


@server.tool(annotations=READS)
def list_notes() -> list[dict[str, str]]:
    return [{"id": "note_8f3a"}]


@server.tool(annotations=READS)
def get_note(note_id: str) -> str:
    if note_id != "note_8f3a":
        raise ToolError("No such note.")
    return {}["text"]


@server.tool()
def add_note(text: str) -> str:
    with Path(sys.argv[1]).open("a") as file:
        file.write("written\n")
    return "added"


server.run()
