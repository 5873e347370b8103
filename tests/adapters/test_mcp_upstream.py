"""The connection to a real MCP server: its process, its sessions and its HTTP errors."""

import asyncio
import json
import sys
from contextlib import suppress

import httpx
import pytest
from mcp import types

import chaos
import faults
from chaos.transports.http import HttpResponse, json_response
from tests.adapters import plain_server
from tests.helpdesk import Desk, anything, play, script
from tests.llm.sdk_agents import provider
from tests.transports.clients import over_mcp

pytestmark = pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")

COMMAND = [sys.executable, plain_server.__file__]
CALL = {"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": {"name": "echo"}}


@pytest.fixture(scope="module")
def world():
    return chaos.mcp_world(COMMAND, reset=lambda: None)


async def data(client, name, arguments=None):
    return json.loads((await client.call_tool(name, arguments)).content[0].text)


def test_none_is_null_only_where_the_schema_allows_it_and_a_client_sends_what_it_likes(world):
    sent = {"owner": None, "limit": None, "more": 1}
    in_python = play(lambda env: env.tools.echo(owner=None, limit=None), scenario=anything(world))
    client = play(
        over_mcp(lambda client, env: data(client, "echo", sent)), scenario=anything(world)
    )

    assert (in_python.answer, client.answer) == ({"owner": None}, sent)


def test_pages_are_kept_with_odd_schemas_repaired_and_faults_applied(world):
    async def lists(client, env):
        await client.call_tool("echo", {"owner": "ann"})
        await client.call_tool("state")
        first = await client.list_tools()
        second = await client.list_tools(cursor=first.next_cursor)
        names = [[tool.name for tool in page.tools] for page in (first, second)]
        return (
            names,
            list(first.tools[0].input_schema["properties"]),
            await data(client, "echo", {"by": "ann"}),
        )

    drift = faults.SchemaDrift("echo", parameter="owner", to="by")
    trial = play(over_mcp(lists), drift, faults.ToolRemoved("state"), scenario=anything(world))

    assert trial.answer == (
        [["echo"], ["die", "ask_", "escalate"]],
        ["by", "limit"],
        {"owner": "ann"},
    )


@pytest.mark.parametrize("name", ["plain", "once"])
def test_a_clients_capabilities_and_subscriptions_end_with_its_trial(name):
    scenario, heard = anything(chaos.mcp_world([*COMMAND, name], reset=lambda: None)), []

    async def hear(message):
        heard.append(message)

    async def subscribes(client, env):
        await client.subscribe_resource("plain://a")
        while not heard:
            await asyncio.sleep(0.01)
        return await data(client, "state")

    agent = over_mcp(subscribes, message_handler=hear, elicitation_callback=hear)
    during = play(agent, scenario=scenario).answer
    after = play(lambda env: env.tools.state(), scenario=scenario).answer

    assert isinstance(heard[0], types.ResourceUpdatedNotification)
    assert (list(during["capabilities"]), during["subscribed"]) == (["elicitation"], ["plain://a"])
    assert (after["capabilities"], after["subscribed"]) == ({}, [])
    assert (after["pid"] == during["pid"]) is (name == "plain")


def test_a_server_that_dies_is_the_tests_error_and_the_next_run_has_a_new_one(world):
    for agent in (script(("die",)), over_mcp(lambda client, env: client.call_tool("die"))):
        with pytest.raises(ConnectionError, match="out of paper"):
            play(agent, scenario=anything(world))

    assert play(lambda env: env.tools.echo(), scenario=anything(world)).answer == {}


def test_servers_and_a_world_combine(world):
    async def looks(client, env):
        tools = {tool.name for tool in (await client.list_tools()).tools}
        resources = [each.name for each in (await client.list_resources()).resources]
        read = await client.read_resource("toolless://a")
        answers = [await data(client, name, {}) for name in ("hours", "echo")]
        return (
            {"hours", "state", "escalate"} <= tools,
            resources,
            read.contents[0].text,
            answers,
            client.instructions,
        )

    both = type("Both", (world, chaos.mcp_world([*COMMAND, "toolless"]), Desk), {})

    assert play(over_mcp(looks), scenario=anything(both)).answer == (
        True,
        ["plain", "toolless"],
        "toolless",
        [{"opens": "09:30"}, {}],
        "Use plain.\n\nUse toolless.",
    )


class Remote(plain_server.Plain):
    """It keeps sessions, and `trouble` may answer a tool call in its place."""

    def __init__(self, trouble=lambda request: None):
        super().__init__()
        self.trouble, self.opened, self.sessions = trouble, 0, set()

    def __call__(self, http):
        request = json.loads(http.body or "{}")
        session = http.headers.get("mcp-session-id")
        if request.get("method") == "initialize":
            self.opened += 1
            self.sessions.add(session := f"s{self.opened}")
        if session not in self.sessions:
            return json_response(404 if session else 400, {})
        if "id" not in request:
            return json_response(202 if request else 405, {})
        if request["method"] == "tools/call" and (response := self.trouble(request)):
            return response
        response = json_response(
            200, {"jsonrpc": "2.0", "id": request["id"], **self.answer(request)}
        )
        response.headers["Mcp-Session-Id"] = session
        return response


@pytest.mark.parametrize("status", [429, 503])
def test_a_remote_servers_status_and_retry_after_are_kept(status):
    def agent(env):
        with suppress(chaos.ToolError):
            env.tools.echo()
        response = httpx.post(env.mcp_url, json=CALL)
        return response.status_code, response.headers["retry-after"], response.text

    with provider(Remote(lambda _: HttpResponse(status, {"Retry-After": "3"}, b"Busy"))) as (
        url,
        _,
    ):
        trial = play(agent, scenario=anything(chaos.mcp_world(url)))

    assert trial.answer == (status, "3", "Busy")
    assert [(step.error.status, step.error.retry_after) for step in trial.steps] == [
        (status, 3)
    ] * 2


def test_an_expired_session_is_opened_again_with_the_clients_handshake():
    async def calls(client, env):
        remote.sessions.clear()
        return list((await data(client, "state"))["capabilities"]), await env.aio.tools.echo()

    with provider(remote := Remote()) as (url, _):
        agent = over_mcp(calls, elicitation_callback=calls)
        trial = play(agent, scenario=anything(chaos.mcp_world(url)))

    assert (trial.answer, remote.opened) == ((["elicitation"], {}), 4)


def test_headers_are_sent_and_are_secrets():
    key = "made4up7tenant9key"
    refusing = Remote(lambda _: json_response(403, f"{key} may not"))
    with provider(refusing) as (url, seen):
        world = chaos.mcp_world(url, headers={"X-Tenant": key})
        trial = play(lambda env: env.tools.echo(), scenario=anything(world))

    assert {http.headers["x-tenant"] for http in seen} == {key}
    assert "[redacted] may not" in trial.error
    with pytest.raises(ValueError, match="headers= is for a URL"):
        chaos.mcp_world(COMMAND, headers={"X-Tenant": key})


def test_a_stream_that_the_server_ends_early_is_resumed():
    stream, calls = {"Content-Type": "text/event-stream"}, []

    def puts_off(request):
        calls.append(request["id"])
        return HttpResponse(200, stream, b"id: 5\r\nretry: 1\r\ndata:\r\n\r\n")

    def answers(http):
        if http.headers.get("last-event-id") != "5":
            return remote(http)
        reply = {"id": calls[0], "result": {"content": [{"type": "text", "text": "late"}]}}
        return HttpResponse(200, stream, f"data: {json.dumps(reply)}\n\n".encode())

    remote = Remote(puts_off)
    with provider(answers) as (url, _):
        trial = play(lambda env: env.tools.echo(), scenario=anything(chaos.mcp_world(url)))

    assert (trial.answer, len(calls)) == ("late", 1)
