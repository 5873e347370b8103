"""An untidy MCP server with no SDK. It logs JSON to stdout, and answers notifications.

It takes only one `initialize`. Its argument is a folder, where `paid` lists its payments, and
`held` stands for its memory: each new process empties it.
"""

import json
import os
import sys
import threading
import time
from pathlib import Path

FOLDER = Path(sys.argv[1])
PAYMENT = {
    "properties": {"cents": {"type": "integer", "minimum": 1}, "to": {"enum": ["ann", "bob"]}},
    "required": ["cents"],
}
SCHEMAS = {"pay": PAYMENT, "accounts": {}, "pay_slowly": {}, "pay_behind": {}, "pid": {}}
SCHEMAS |= {"wrapped": {}, "own_object": {}}
UNTITLED = {"type": "object", "properties": {"result": {"type": "string"}}, "required": ["result"]}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(words, **more):
    return {"content": [{"type": "text", "text": words}], **more}


def pay(cents, to="ann"):
    if int(cents) not in range(1, 100) or to not in ("ann", "bob"):
        return text("The bank refuses that.", isError=True)
    with (FOLDER / "paid").open("a") as file:
        print(cents, file=file)
    return text("paid")


def call(name, arguments, token):
    if token is not None:
        send(method="notifications/progress", params={"progressToken": token, "progress": 0})
    match name:
        case "pay":
            return pay(**arguments)
        case "pay_slowly":
            time.sleep(1.5)
            return pay(1)
        case "pay_behind":
            threading.Timer(60, pay, [1]).start()
            return None
        case "wrapped":
            return text("open", structuredContent={"result": "open"})
        case "own_object":
            return text('{"result": "open"}', structuredContent={"result": "open"})
        case "accounts":
            names = ["ann", "bob", "cy", "di"]
            return text("\n".join(["Open:", *names]), structuredContent={"names": names})
    return text(str(os.getpid()))


(FOLDER / "held").write_text("")
greeted = False
for request in map(json.loads, sys.stdin):
    number, method, params = request.get("id"), request["method"], request.get("params") or {}
    print(json.dumps({"level": "warn", "id": number, "error": "cache miss"}), flush=True)
    if method == "initialize" and not greeted:
        greeted, about = True, {"name": "bank", "version": "1"}
        hello = {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}}
        send(id=number, result={**hello, "serverInfo": about})
    elif method == "tools/list":
        tools = [
            {"name": name, "inputSchema": each, "annotations": {"readOnlyHint": "pay" not in name}}
            | ({"outputSchema": UNTITLED} if name in ("wrapped", "own_object") else {})
            for name, each in SCHEMAS.items()
        ]
        send(id=number, result={"tools": tools})
    elif method == "tools/call":
        token = params.get("_meta", {}).get("progressToken")
        if result := call(params["name"], params.get("arguments") or {}, token):
            send(id=number, result=result)
    else:
        send(id=number, error={"code": -32601, "message": "No such method"})
os._exit(0)
