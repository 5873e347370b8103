"""An MCP server that dies and hangs. It does without the SDK, which takes seconds to start again."""

import json
import sys
import time

TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("die", "stall", "greet")]
ABOUT = {"capabilities": {"tools": {}}, "serverInfo": {"name": "frail", "version": "1"}}


def answer(method, params):
    match method, params.get("name"):
        case "initialize", _:
            return {"result": {"protocolVersion": params["protocolVersion"], **ABOUT}}
        case "tools/list", _:
            return {"result": {"tools": TOOLS}}
        case "tools/call", "die":
            sys.exit("out of memory")
        case "tools/call", "stall":
            time.sleep(60)
        case "tools/call", "greet":
            return {"result": {"content": [{"type": "text", "text": "hello"}]}}
    return {"error": {"code": -32601, "message": "Method not found"}}


for request in map(json.loads, sys.stdin):
    if "id" in request:
        reply = answer(request["method"], request.get("params") or {})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
