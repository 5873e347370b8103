"""An MCP server that reads notes.json once, and writes it after each note and at its end."""

import json
import sys
from pathlib import Path

FILE = Path("notes.json")
notes = json.loads(FILE.read_text())
TOOLS = [
    {"name": "add_note", "inputSchema": {"properties": {"text": {"type": "string"}}}},
    {"name": "list_notes", "inputSchema": {}, "annotations": {"readOnlyHint": True}},
]


def answer(method, params):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "notes", "version": "1"}}
        return {"result": {"protocolVersion": params["protocolVersion"], **about}}
    if method == "tools/list":
        return {"result": {"tools": TOOLS}}
    if method != "tools/call":
        return {"error": {"code": -32601, "message": "No such method"}}
    if params["name"] == "add_note":
        notes.append(params["arguments"]["text"])
        FILE.write_text(json.dumps(notes))
    text = "saved" if params["name"] == "add_note" else json.dumps(notes)
    return {"result": {"content": [{"type": "text", "text": text}]}}


for request in map(json.loads, sys.stdin):
    if "id" in request:
        reply = answer(request["method"], request.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
FILE.write_text(json.dumps(notes))
