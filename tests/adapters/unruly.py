"""An MCP server written by hand, as the SDK's would refuse to send these replies."""

import itertools
import json
import sys


def reply(request, listing="whole"):
    """The chunks of the answer. The tool `get` takes the kind of reply that is wanted."""
    if "id" not in request:
        return []
    head = b'{"jsonrpc": "2.0", "id": %s, ' % json.dumps(request["id"]).encode()
    params = request.get("params", {})
    match request["method"]:
        case "initialize":
            about = {"name": "unruly", "version": "1"}
            version = params["protocolVersion"]
            result = {"protocolVersion": version, "capabilities": {}, "serverInfo": about}
        case "tools/list" if listing == "endless":
            result = {"tools": [], "nextCursor": "more"}
        case "tools/list":
            schema = {"type": "object", "properties": {"depth": {"type": "integer"}}}
            result = {"tools": [{"name": "get", "inputSchema": schema}]}
        case "tools/call":
            head += b'"result": {"content": [], "structuredContent": {"a": '
            if depth := params["arguments"].get("depth"):
                return [head, b"[" * depth, b"]" * depth, b"}}}\n"]
            return itertools.chain([head], itertools.repeat(b" " * 2**16))
        case _:
            return [head, b'"error": {"code": -32601, "message": "No such method"}}\n']
    return [head, b'"result": %s}\n' % json.dumps(result).encode()]


if __name__ == "__main__":
    for line in sys.stdin:
        sys.stdout.buffer.writelines(reply(json.loads(line), *sys.argv[1:]))
        sys.stdout.flush()
