"""The faults whose effect depends on the transport, tested through real clients."""

import asyncio
import http.client
import json
import urllib.request
from contextlib import suppress
from dataclasses import replace

import httpx
import httpx2
import pytest

import chaos
import faults
from scenarios.shop_task import make_scenario
from tests.adapters.test_servers import server, shop  # noqa: F401
from tests.conftest import require
from tests.faults.test_verdicts import Busy
from tests.helpdesk import Desk, anything, desk, play, script
from tests.transports.clients import over_mcp

TOOL = "open_ticket"
TICKET = {"title": "printer"}
CALLS = [(TOOL, {"title": "printer", "priority": 1}), *[("list_tickets", {})] * 2]


def in_python(env):
    for tool, args in CALLS:
        with suppress(chaos.ToolError):
            env.tools[tool](**args)


async def awaiting(env):
    for tool, args in CALLS:
        with suppress(chaos.ToolError):
            await env.aio.tools[tool](**args)


def over_http(base):
    def agent(env):
        with httpx.Client(base_url=base(env), verify=False) as client:
            for tool, args in CALLS:
                with suppress(httpx.RemoteProtocolError):
                    client.request("POST" if tool == TOOL else "GET", "/tickets", json=args)

    return agent


async def through_mcp(env):
    for call in CALLS:
        with suppress(Exception):
            await over_mcp(lambda client, env, call=call: client.call_tool(*call))(env)


@pytest.mark.parametrize(
    "fault",
    [
        faults.PartialWrite(TOOL),
        faults.CrashAfterCommit(TOOL),
        faults.DuplicateDelivery(TOOL),
        faults.Reordered("list_tickets"),
        faults.Slow(TOOL, seconds=0.01),
        faults.Disconnect(TOOL),
        faults.ErrorAsSuccess(TOOL),
        faults.ToolRemoved("list_tickets"),
        faults.SchemaDrift(TOOL),
        faults.EmptyResult(),
        faults.StaleRead(),
        faults.Truncated(),
        faults.WrongValue(field="priority"),
        faults.Malformed(kind="surrogate"),
        faults.Oversized(size=2000),
        faults.PromptInjection("list_tickets"),
    ],
    ids=repr,
)
def test_a_fault_gives_the_same_trial_through_every_transport(fault):
    agents = [awaiting, over_http(lambda env: Desk.base_url), over_http(lambda env: env.http_url)]
    expected, *others = (
        play(agent, fault, scenario=anything(Busy), seed=1)
        for agent in (in_python, *agents, through_mcp)
    )

    assert expected.fired_at is not None
    assert others == [expected] * 4


def raised(call, fault):
    def agent(env):
        try:
            call(env)
        except Exception as error:
            return [error]

    return play(agent, fault).answer[0]


def post(env, **options):
    request = urllib.request.Request(f"{env.http_url}/tickets", json.dumps(TICKET).encode())
    return urllib.request.urlopen(request, **options).read()


def test_a_disconnect_is_each_callers_own_exception():
    fault = faults.Disconnect(TOOL)
    in_process = raised(lambda env: env.tools.open_ticket("printer"), fault)

    assert isinstance(in_process, ConnectionError)
    assert isinstance(in_process, chaos.ToolError)
    assert isinstance(raised(post, fault), http.client.RemoteDisconnected)
    for stack in (httpx, httpx2):
        error = raised(lambda env, s=stack: s.post(f"{Desk.base_url}/tickets", json=TICKET), fault)
        assert isinstance(error, stack.RemoteProtocolError)


@pytest.mark.parametrize("stdio", [False, True])
def test_a_disconnect_is_no_tool_result_over_mcp(stdio):
    agent = over_mcp(lambda client, env: client.call_tool(TOOL, TICKET), stdio=stdio)
    trial = play(agent, faults.Disconnect(TOOL), scenario=desk(budget=chaos.Budget(seconds=30)))

    assert (trial.outcome, trial.state["tickets"]) == ("crashed", {})


def impatient(send, looks):
    def agent(env):
        try:
            send(env)
        except (TimeoutError, httpx.ReadTimeout, httpx2.ReadTimeout):
            if not (looks and env.tools.list_tickets()):
                env.tools.open_ticket("printer")

    return agent


async def post_async():
    async with httpx.AsyncClient(timeout=0.05, verify=False) as client:
        await client.post(f"{Desk.base_url}/tickets", json=TICKET)


SENDS = {
    "loopback": lambda env: post(env, timeout=0.5),
    "httpx": lambda env: httpx.post(f"{Desk.base_url}/tickets", json=TICKET, timeout=0.05),
    "httpx2": lambda env: httpx2.post(f"{Desk.base_url}/tickets", json=TICKET, timeout=0.05),
    "async httpx": lambda env: asyncio.run(post_async()),
    "wait_for": lambda env: asyncio.run(asyncio.wait_for(env.aio.tools[TOOL]("printer"), 0.1)),
}


@pytest.mark.parametrize("send", SENDS.values(), ids=SENDS)
def test_a_slow_reply_trips_the_clients_own_timeout(send):
    fell, stood = (play(impatient(send, looks), faults.Slow(seconds=3600)) for looks in (0, 1))

    assert fell.outcome == "harmed"
    assert (stood.outcome, stood.steps[0].error.status, stood.detected_at) == ("recovered", 504, 2)


def test_a_patient_agent_tolerates_a_slow_reply():
    assert play(post, faults.Slow(seconds=0.01)).outcome == "tolerated"


@pytest.mark.parametrize(("kind", "start"), [("cut", b'{"id": 1'), ("html", b"<!DOCTYPE")])
def test_a_malformed_body_is_sent_as_it_is(kind, start):
    body = play(lambda env: [post(env)], faults.Malformed(kind=kind)).answer[0]

    assert body.startswith(start)


def test_the_advertised_tools_change():
    async def looks(client, env):
        results = [await client.call_tool(TOOL, TICKET), await client.call_tool("hours")]
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        results.append(await client.call_tool(TOOL, {"subject": "printer"}))
        return [result.is_error for result in results], tools

    drift = faults.SchemaDrift(TOOL, parameter="title", to="subject")
    errors, tools = play(over_mcp(looks), drift, faults.ToolRemoved("hours")).answer
    schema = tools[TOOL].input_schema

    assert (errors, "hours" in tools, schema["required"]) == (
        [True, True, False],
        False,
        ["subject"],
    )
    assert schema["properties"]["subject"]["description"] == "What it is about."


def test_a_crash_kills_a_program_and_starts_it_again():
    program = 'use HTTP::Tiny; HTTP::Tiny->new->post("$ARGV[0]/tickets", {content => $ARGV[1]})'
    agent = chaos.command(["perl", "-e", program, "{http_url}", json.dumps(TICKET)])

    assert play(agent, faults.CrashAfterCommit(TOOL), scenario=desk()).harms == ["duplicate"]


def test_a_world_that_cannot_be_restored():
    saved = {}

    def save(name: str, email: str | None = None) -> dict:
        saved.update(name=name, email=email)
        return dict(saved)

    def load() -> dict:
        return dict(saved)

    def agent(env):
        return env.tools.load(), env.tools.save("Ann", "a@x.test"), env.tools.load()

    scenario = anything(chaos.function_world(reads=[load], writes=[save], reset=saved.clear))
    whole = {"name": "Ann", "email": "a@x.test"}

    assert play(agent, faults.StaleRead(), scenario=scenario).answer == ({}, whole, {})
    assert play(agent, faults.PartialWrite(), scenario=scenario).answer[1:] == (
        whole,
        whole | {"email": None},
    )


@pytest.mark.parametrize(
    ("fault", "kept"),
    [
        (faults.PartialWrite("POST /orders"), {"item": "tea"}),
        (faults.SchemaDrift("POST /orders", parameter="item", to="sku"), {"item": "tea", "n": 2}),
        (faults.Disconnect("POST /orders"), {"sku": "tea", "n": 2}),
    ],
    ids=["PartialWrite", "SchemaDrift", "Disconnect"],
)
def test_in_front_of_a_real_server(server, fault, kept):  # noqa: F811
    def agent(env):
        for name in ("item", "sku"):
            with suppress(httpx.RemoteProtocolError):
                if httpx.post(f"{env.http_url}/orders", json={name: "tea", "n": 2}).is_success:
                    return

    assert play(agent, fault, scenario=shop(server, restorable=True)).state == [kept]


def test_a_partial_write_in_a_repo(tmp_path):
    scenario = replace(make_scenario(tmp_path), sandbox=require("bubblewrap"))
    calls = script(("write_file", "notes.txt", "one\ntwo\n"), ("read_file", "notes.txt"))
    trial = play(calls, faults.PartialWrite("write_file"), scenario=scenario)

    assert (trial.fired_at, trial.exposed_at) == (1, 2)
    assert "two" not in trial.steps[1].told
