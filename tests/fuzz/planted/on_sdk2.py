"""The library, served by version 2 of the official SDK."""

import library
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("library")
reads, writes = library.tools(ToolError)
for tool in reads:
    server.tool(annotations={"readOnlyHint": True})(tool)
for tool in writes:
    server.tool()(tool)
server.run()
