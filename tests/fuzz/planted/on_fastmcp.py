"""The library, served by FastMCP."""

import library
from fastmcp import FastMCP
from fastmcp.exceptions import ToolError

server = FastMCP("library")
reads, writes = library.tools(ToolError)
for tool in reads:
    server.tool(annotations={"readOnlyHint": True})(tool)
for tool in writes:
    server.tool()(tool)
server.run(show_banner=False)
