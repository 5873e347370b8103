"""Answers a client's requests: from real servers where there are any, or else for the trial."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import cast

from chaos.core.calls import CallTarget, ToolHost, ToolRequest
from chaos.core.tool import RESERVED_TOOLS
from chaos.transports.mcp import protocol, tool_lists
from chaos.transports.mcp.protocol import Json, Link, McpServer, Requester, RpcReply, part, success
from chaos.transports.mcp.tool_calls import ClientCall, call_tool

_HANDSHAKES = ("initialize", "server/discover")
_LISTS = {
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
_CACHEABLE = (*_LISTS, "tools/list", "resources/read", "server/discover")
_OWN = {"capabilities": {"tools": {}}, "serverInfo": {"name": "tools", "version": ""}}


@dataclass(frozen=True)
class ClientRequest:
    trial: CallTarget
    links: Mapping[McpServer, Link]
    method: str
    params: Json | None
    caller: Requester

    def answer(self) -> RpcReply:
        """Answer anything but a tool call."""
        if self.method == "tools/list":
            return self._list_tools()
        if not self.links:
            return self._own_answer()
        if self.method in _HANDSHAKES:
            return self._handshake()
        if self.method in _LISTS and len(self.links) > 1:
            return self._joined_list(_LISTS[self.method])
        replies = []
        for link in self.links.values():  # The first server that knows the resource or prompt.
            replies.append(link.request(self.method, self.params, self.caller))
            if replies[-1].result is not None and self.method != "logging/setLevel":
                break
        return min(replies, key=_reply_rank)

    def call(self, request: ToolRequest) -> RpcReply:
        if self.links and not (self._is_known(request.tool) or request.tool in RESERVED_TOOLS):
            for server in self.links:
                if server.tools_may_change:
                    self._whole_list(server)
            if not self._is_known(request.tool) and request.tool.strip():
                # The server refuses it in its own words, or has it and does not list it.
                unlisted = next(iter(self.links)).tool_for({"name": request.tool})
                request = replace(request, ad_hoc=unlisted)
        call = ClientCall(self.params or {}, self.caller, self.links)
        return call_tool(self.trial, request, call)

    def completed(self, reply: RpcReply) -> RpcReply:
        """Add the fields that the stateless protocol requires of a result that lacks them."""
        result = reply.result
        if result is None or "resultType" in result or not protocol.is_stateless(self.params):
            return reply
        caching = {"ttlMs": 0, "cacheScope": "private"} if self.method in _CACHEABLE else {}
        return success({**caching, **result, "resultType": "complete"})

    def _is_known(self, name: str) -> bool:
        return name in self.trial.tools or name in self.trial.withdrawn

    def _own_answer(self) -> RpcReply:
        # Between a deployed agent's trials, the tools may be those of a real server.
        servers = [*{tool.server: None for tool in self.trial.tools.values() if tool.server}]
        about = _joined([*(server.about for server in servers), _OWN])
        if self.method == "initialize":
            return success({**about, "protocolVersion": protocol.agreed_version(self.params or {})})
        if self.method == "server/discover" and all(each.is_stateless for each in servers):
            about.pop("protocolVersion", None)
            meta = {protocol.SERVER_INFO: about.pop("serverInfo")}
            versions = [protocol.STATELESS_VERSION]
            return success({**about, "supportedVersions": versions, "_meta": meta})
        return success({}) if self.method == "ping" else protocol.no_such_method()

    def _handshake(self) -> RpcReply:
        is_mixed = len(self.links) > 1 and not all(server.is_stateless for server in self.links)
        if is_mixed and self.method == "server/discover":
            return protocol.no_such_method()
        results = []
        for link in self.links.values():
            if (reply := link.request(self.method, self.params, self.caller)).result is None:
                return reply
            results.append(reply.result)
        return success(_joined([*results, {"capabilities": _OWN["capabilities"]}]))

    def _list_tools(self) -> RpcReply:
        result: Json = {}
        listed: list[Json] = []
        for server, link in self.links.items():
            if len(self.links) > 1:
                reply = self._whole_list(server)
            else:
                reply = link.request(self.method, self.params, self.caller)
            if reply.result is None:
                if "tools" in part(server.about, "capabilities"):
                    return reply
                continue
            result, page = reply.result, tool_lists.definitions_in(reply.result)
            tool_lists.update_tools(cast(ToolHost, self.trial), server, page, is_whole=False)
            listed += tool_lists.as_offered(self.trial, server, page)
        if not result.get("nextCursor"):
            ours = [tool for tool in self.trial.tools.values() if tool.server not in self.links]
            listed += map(tool_lists.describe, ours)
        return success({**result, "tools": listed})

    def _whole_list(self, server: McpServer) -> RpcReply:
        reply = self._all_pages(self.links[server], "tools/list", "tools")
        if reply.result is not None:
            listed = tool_lists.definitions_in(reply.result)
            tool_lists.update_tools(cast(ToolHost, self.trial), server, listed, is_whole=True)
        return reply

    def _joined_list(self, key: str) -> RpcReply:
        replies = [self._all_pages(link, self.method, key) for link in self.links.values()]
        if not (results := [reply.result for reply in replies if reply.result is not None]):
            return replies[0]
        return success({**results[0], key: [item for each in results for item in each[key]]})

    def _all_pages(self, link: Link, method: str, key: str) -> RpcReply:
        envelope = protocol.envelope_of(self.params)
        return protocol.all_pages(
            lambda cursor: link.request(method, envelope | cursor, self.caller), key
        )


def _reply_rank(reply: RpcReply) -> tuple[bool, bool]:
    """Rank a result first, then a specific error, then "method not found"."""
    return reply.result is None, reply.error.get("code") == protocol.METHOD_NOT_FOUND


def _joined(handshakes: list[Json]) -> Json:
    """Describe several servers as one, with the first one's name."""
    joined: Json = {}
    capabilities: Json = {}
    for each in reversed(handshakes):
        joined |= each
        for name, settings in part(each, "capabilities").items():
            is_shared = name in capabilities and isinstance(settings, dict)
            capabilities[name] = part(capabilities, name) | settings if is_shared else settings
    if instructions := [
        str(each["instructions"]) for each in handshakes if each.get("instructions")
    ]:
        joined["instructions"] = "\n\n".join(instructions)
    return {**joined, "capabilities": capabilities}
