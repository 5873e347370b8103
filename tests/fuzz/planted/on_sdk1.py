"""The library, served by version 1 of the official SDK."""

import library
from mcp.server.fastmcp import FastMCP
from mcp.server.fastmcp.exceptions import ToolError

server = FastMCP("library")
reads, writes = library.tools(ToolError)
for tool in reads:
    server.tool(annotations={"readOnlyHint": True})(tool)
for tool in writes:
    server.tool()(tool)
server.run()
