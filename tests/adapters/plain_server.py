"""An MCP server with no SDK, for the protocol with a handshake. It runs on stdio as a script."""

import json
import os
import sys

FIELDS = {"owner": {"type": ["string", "null"]}, "limit": {"type": "integer", "default": 10}}
PAGES = [
    [{"name": "echo", "inputSchema": {"type": "object", "properties": FIELDS}}],
    [{"name": name, "inputSchema": {"properties": []}} for name in ("state", "die", "ask")],
]


class Plain:
    def __init__(self, name="plain"):
        self.name, self.capabilities, self.subscribed = name, None, []

    def answer(self, request):
        params = request.get("params", {})
        match request["method"]:
            case "initialize" if self.name == "once" and self.capabilities is not None:
                return {"error": {"code": -32600, "message": "Already initialized"}}
            case "initialize":
                self.capabilities = params["capabilities"]
                result = {
                    "protocolVersion": params["protocolVersion"],
                    "capabilities": {"tools": {}, "resources": {"subscribe": True}},
                    "serverInfo": {"name": self.name, "version": "1"},
                    "instructions": f"Use {self.name}.",
                }
            case "tools/list" if self.name == "toolless":
                result = {"tools": []}
            case "tools/list":
                result = (
                    {"tools": PAGES[1]}
                    if params.get("cursor")
                    else {"tools": PAGES[0], "nextCursor": "2"}
                )
            case "tools/call" if params["name"] == "die":
                sys.exit("out of paper")
            case "tools/call":
                state = {
                    "pid": os.getpid(),
                    "capabilities": self.capabilities,
                    "subscribed": self.subscribed,
                }
                data = params.get("arguments") if params["name"] == "echo" else state
                result = {"content": [{"type": "text", "text": json.dumps(data)}]}
            case "resources/list":
                result = {"resources": [{"name": self.name, "uri": f"{self.name}://a"}]}
            case "resources/read" if params["uri"].startswith(self.name):
                result = {"contents": [{"uri": params["uri"], "text": self.name}]}
            case "resources/subscribe" | "resources/unsubscribe" as method:
                self.subscribed, result = [] if "/un" in method else [params["uri"]], {}
            case _:
                return {"error": {"code": -32601, "message": "No such method"}}
        return {"result": result}


if __name__ == "__main__":
    server = Plain(*sys.argv[1:])
    print("Starting up", flush=True)
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            reply = {"jsonrpc": "2.0", "id": request["id"], **server.answer(request)}
            print(json.dumps(reply), flush=True)
        if request["method"] == "resources/subscribe":
            updated = {"method": "notifications/resources/updated", "params": request["params"]}
            print(json.dumps({"jsonrpc": "2.0", **updated}), flush=True)
