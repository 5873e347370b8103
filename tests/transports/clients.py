"""Ways for a test's agent to reach the HTTP and MCP transports."""

import json
import os
import urllib.error
import urllib.request

import chaos

API = "https://desk.test/api"


def over_http(request):
    """An agent that reads its ticket back, given a way to send."""
    for _ in range(3):
        request("POST", "/tickets", {"title": "printer", "idempotency_key": "k"})
        if request("GET", "/tickets", None):
            return


def in_python(env):
    def request(method, path, body):
        try:
            return env.tools.open_ticket(**body) if body else env.tools.list_tickets()
        except chaos.ToolError:
            return None

    over_http(request)


def fetch(method, url, body=None):
    request = urllib.request.Request(url, body and json.dumps(body).encode(), method=method)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as error:
        with error:
            return error.code, json.load(error)


def on_loopback(env):
    def request(method, path, body):
        try:
            return fetch(method, env.http_url + path, body)[1]
        except TimeoutError:
            return None

    over_http(request)


def over_mcp(work, stdio=False, **options):
    import mcp  # Slow to import, and tests of HTTP alone do without it.

    async def agent(env):
        program, *args = env.mcp_command
        # With PYTHONPATH, so that the bridge is this checkout's.
        bridge = mcp.StdioServerParameters(command=program, args=args, env=dict(os.environ))
        async with mcp.Client(bridge if stdio else env.mcp_url, **options) as client:
            return await work(client, env)

    return agent
