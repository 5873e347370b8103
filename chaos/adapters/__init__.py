"""Worlds made from what a user already has: functions, an HTTP server, an MCP server."""
