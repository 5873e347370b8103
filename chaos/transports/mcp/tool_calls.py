"""Carries a client's `tools/call` through a trial, and finds the result that it is to get."""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from chaos.core.calls import CallTarget, ToolRequest, ToolResponse
from chaos.core.equality import canonical
from chaos.core.errors import Stopped
from chaos.transports.http import dropped_connection
from chaos.transports.mcp import results
from chaos.transports.mcp.protocol import Json, Link, McpServer, Requester, RpcReply, success


@dataclass
class ClientCall:
    """A client's call, for the real server's tool at the other end of the pipeline.

    Attributes:
        replies: What the server answered, by the canonical text of the reply or the failure.
    """

    params: Json
    caller: Requester
    links: Mapping[McpServer, Link]
    replies: dict[str, RpcReply] = field(default_factory=dict)

    def note(self, told: Any, reply: RpcReply) -> None:
        self.replies.setdefault(canonical(told), reply)


client_call: ContextVar[ClientCall | None] = ContextVar("client_call", default=None)


def call_tool(trial: CallTarget, request: ToolRequest, call: ClientCall) -> RpcReply:
    tool = request.ad_hoc or trial.tools.get(request.tool)
    token = client_call.set(call)
    try:
        response = trial.send(request)
    except Stopped as stop:  # An error in HTTP would end a session that the client means to keep.
        return success({"content": [results.text_block(str(stop))], "isError": True})
    finally:
        client_call.reset(token)
    if isinstance(response.exception, results.InputRequired):
        return response.exception.reply
    if dropped := dropped_connection(response):
        return RpcReply({}, dropped, is_json_rpc=False)
    if call.replies and (real := call.replies.get(canonical(response.failure or response.value))):
        return real
    if response.failure:
        return success(results.failure_result(response.failure))
    if tool is None or tool.definition is None:
        return success(results.result_of(response.value))
    return success(_made_up(response, call, tool.server, tool.definition))


def _made_up(response: ToolResponse, call: ClientCall, server: McpServer, definition: Json) -> Json:
    """Return the result for a reply that the server did not give to this call."""
    answered = (reply.result for reply in call.replies.values())
    real = next((each for each in answered if each and not each.get("isError")), None)
    real = real or server.closest_result(definition["name"], response.value)
    return results.result_of(response.value, definition, real)
