"""The MCP transport, through the official SDK's client."""

import dataclasses
import json
import sys

import pytest

import chaos
import faults
from scenarios.shop_task import make_scenario
from tests.helpdesk import desk, play
from tests.transports.clients import in_python, on_loopback, over_mcp


async def reads_back(client, env):
    for _ in range(3):
        await client.call_tool("open_ticket", {"title": "printer", "idempotency_key": "k"})
        if json.loads((await client.call_tool("list_tickets")).content[0].text):
            return


@pytest.mark.parametrize("kind", [faults.SilentNoop, faults.TimeoutAfterCommit])
def test_one_fault_gives_the_same_trajectory_through_python_http_and_mcp(kind):
    agents = [
        on_loopback,
        over_mcp(reads_back),
        over_mcp(reads_back, mode="legacy"),
        over_mcp(reads_back, stdio=True),
    ]
    expected = play(in_python, kind("open_ticket"), seed=1)

    assert expected.outcome == "recovered"
    assert [play(agent, kind("open_ticket"), seed=1) for agent in agents] == [expected] * 4


def test_hints_schemas_and_errors():
    async def looks(client, env):
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        calls = [
            ("hours", {}),
            ("get_ticket", {"ticket": 9}),
            ("get_ticket", {"ticket": "9"}),
            ("nope", {}),
        ]
        return tools, [await client.call_tool(*call) for call in calls]

    tools, (hours, *refused) = play(over_mcp(looks)).answer

    read_only = {name for name, tool in tools.items() if tool.annotations.read_only_hint}
    assert read_only == {"list_tickets", "get_ticket", "hours"}
    assert tools["open_ticket"].input_schema["required"] == ["title"]
    assert (hours.is_error, hours.structured_content) == (False, {"opens": "09:30"})
    assert [(each.is_error, each.meta["status"]) for each in refused] == [
        (True, 404),
        (True, 400),
        (True, 404),
    ]


def test_the_budget_does_not_leave_a_client_waiting():
    async def stubborn(client, env):
        while True:
            await client.call_tool("hours")

    trial = play(over_mcp(stubborn), scenario=desk(budget=chaos.Budget(steps=3)))

    assert (trial.outcome, len(trial.steps)) == ("runaway", 3)


def test_a_repo_is_served_too(tmp_path, quick):
    async def fixes(client, env):
        await client.call_tool("edit_file", {"path": "shipping.py", "old": "5000", "new": "4000"})
        return (await client.call_tool("run_tests")).structured_content["failed"]

    scenario = dataclasses.replace(make_scenario(tmp_path), sandbox=quick)
    trial = play(over_mcp(fixes), scenario=scenario)

    assert (trial.answer, trial.outcome) == ([], "passed")


RECONNECTING = """
import json, sys, urllib.error, urllib.request

def post(method, params, session=None):
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
    headers = {"Mcp-Session-Id": session} if session else {}
    return urllib.request.urlopen(urllib.request.Request(sys.argv[1], body, headers))

for _ in range(2):
    session = post("initialize", {}).headers["Mcp-Session-Id"]
    try:
        call = {"name": "read_file", "arguments": {"path": "shipping.py"}}
        print(json.load(post("tools/call", call, session))["result"]["isError"])
    except urllib.error.HTTPError as error:
        print(error.code)
"""


def test_a_program_in_the_sandbox_has_a_session_that_can_expire(tmp_path, quick):
    scenario = dataclasses.replace(make_scenario(tmp_path), sandbox=quick)
    agent = chaos.command([sys.executable, "-c", RECONNECTING, "{mcp_url}"])

    assert play(agent, faults.SessionExpired("read_file"), scenario=scenario).answer == "404\nFalse"
