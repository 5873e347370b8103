"""An MCP server with no SDK. It fails as it is told to, and keeps notes in memory."""

import json
import os
import sys


def tool(name, argument, *, reads):
    schema = {
        "type": "object",
        "properties": {argument: {"type": "string"}},
        "required": [argument],
    }
    return {"name": name, "inputSchema": schema, "annotations": {"readOnlyHint": reads}}


TOOLS = [
    tool("fail", "error", reads=True),
    tool("add", "text", reads=False),
    tool("find", "text", reads=True),
]
ABOUT = {"capabilities": {"tools": {}}, "serverInfo": {"name": "scripted", "version": "1"}}
notes = []


def result(text, *, failed=False):
    return {"result": {"content": [{"type": "text", "text": text}], "isError": failed}}


def call(name, arguments):
    if name == "fail":
        text, log, code = json.loads(arguments["error"])
        print(log, file=sys.stderr, flush=True)
        return (
            result(text, failed=True)
            if code is None
            else {"error": {"code": code, "message": text}}
        )
    if not os.environ.get("NOTES_TOKEN", "").startswith("tok-"):
        return result("Sign in.", failed=True)
    if name == "add":
        notes.append(arguments.get("text"))
    return (
        result("list index out of range", failed=True) if name == "find" and notes else result("ok")
    )


def answer(method, params):
    if method == "initialize":
        return {"result": {"protocolVersion": params["protocolVersion"], **ABOUT}}
    if method == "tools/list":
        return {"result": {"tools": TOOLS}}
    if method == "tools/call":
        return call(params["name"], params.get("arguments") or {})
    return {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            reply = answer(request["method"], request.get("params") or {})
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
