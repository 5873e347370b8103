"""Calls a tool of an MCP server, leaving validation to the server, and classifies the outcome."""

import re
from collections.abc import Mapping
from typing import Any

import mcp

from chaos._fuzz import server_errors
from chaos._fuzz.call_outcome import SERVER_DIED, CallOutcome, timed_out
from chaos._fuzz.timeout import CallTimedOut, result_within
from chaos.adapters.mcp_client import McpConnection, is_closed, reply_from_result
from chaos.core.errors import ToolError

_BAD_OUTPUT = re.compile("structured content|Output validation error|Invalid schema for tool")


def call(
    connection: McpConnection, name: str, sent: Mapping[str, Any], seconds: float
) -> CallOutcome:
    """Call the tool. If the server dies or hangs, close it, so that the next call restarts it."""
    if not connection.is_open:
        connection.open()
    try:
        return CallOutcome(
            "reply", reply_from_result(result_within(seconds, connection.send(name, dict(sent))))
        )
    except CallTimedOut:
        connection.close()
        return timed_out(seconds)
    except (mcp.MCPError, ToolError) as error:
        if is_closed(error):
            last_line = connection.stderr_tail().strip().rpartition("\n")[2]
            connection.close()
            return CallOutcome(
                "crash", f"ended the server. {last_line:.200}".strip(), origin=SERVER_DIED
            )
        return server_errors.classify(str(error), getattr(error, "code", None))
    except RuntimeError as error:
        if not _BAD_OUTPUT.search(str(error)):
            raise
        return CallOutcome(
            "reply", None, f"broke its output schema: {str(error).splitlines()[0]:.200}"
        )
