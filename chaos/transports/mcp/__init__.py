"""The MCP transport. It forwards JSON-RPC as it is, and uses no MCP SDK."""
