"""Calls a tool of an MCP server, leaving validation to the server, and classifies the outcome."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable

from chaos._fuzz import server_errors
from chaos._fuzz.call_outcome import SERVER_DIED, CallOutcome, timed_out
from chaos._fuzz.timeout import CallTimedOut, result_within
from chaos.adapters.mcp_channel import ChannelClosed
from chaos.adapters.mcp_client import McpConnection
from chaos.core.errors import ToolError
from chaos.transports.mcp.protocol import Json, part
from chaos.transports.mcp.results import InputRequired, value_of


def call(
    connection: McpConnection, name: str, sent: Mapping[str, Any], seconds: float
) -> CallOutcome:
    """Call the tool. If the server dies or hangs, close it, so that the next call restarts it."""
    if not connection.is_open:
        connection.open()
    definition = connection.definitions.get(name, {})
    try:
        reply = result_within(seconds, connection.send(name, dict(sent)))
    except CallTimedOut:
        connection.close()
        return timed_out(seconds)
    except ChannelClosed:
        last_line = connection.stderr_tail().strip().rpartition("\n")[2]
        connection.close()
        return CallOutcome(
            "crash", f"ended the server. {last_line:.200}".strip(), origin=SERVER_DIED
        )
    try:
        value = value_of(reply, definition)
    except InputRequired as error:
        return CallOutcome("refusal", str(error))
    except ToolError as error:
        if reply.http and reply.http.status in (401, 403, 429, 503):  # It never reached the tool.
            return CallOutcome("refusal", str(error))
        return server_errors.classify(str(error), reply.error.get("code"))
    if problem := _misfit(reply.result, part(definition, "outputSchema")):
        return CallOutcome("reply", None, f"broke its output schema: {problem:.200}")
    return CallOutcome("reply", value)


def _misfit(result: Json, schema: Json) -> str | None:
    """Say how a result breaks its tool's output schema, if it does."""
    if not schema:
        return None
    if "structuredContent" not in result:
        return "it has no structured content."
    try:
        validator = _validator(json.dumps(schema))
        error = best_match(validator.iter_errors(result["structuredContent"]))
    except (SchemaError, Unresolvable) as invalid:
        return f"the schema is not valid: {str(invalid).splitlines()[0]}"
    return error.message if error else None


@lru_cache(maxsize=256)
def _validator(text: str) -> Any:
    """Return a schema's validator. Checking the schema takes longer than most calls."""
    kind = validator_for(schema := json.loads(text), Draft202012Validator)
    kind.check_schema(schema)
    # With a registry of its own, it fetches no $ref from the network.
    return kind(schema, registry=Registry())
