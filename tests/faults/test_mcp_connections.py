"""Faults on an MCP connection, against the SDK's own client."""

from contextlib import suppress
from urllib.parse import parse_qsl, urlsplit

import httpx2
import mcp
import pytest
from mcp.client.auth import OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata

import chaos
import faults
from tests.helpdesk import play
from tests.transports.clients import over_mcp

SUMS = chaos.Scenario(chaos.mocks.Calculator, "6 * 7", goal=lambda _, answer: answer == "42")


async def calculate(client, env):
    return (await client.call_tool("calculate", {"expression": "6 * 7"})).content[0].text


async def retries(client, env):
    for _ in range(2):
        with suppress(mcp.MCPError):
            return await calculate(client, env)
    with suppress(mcp.MCPError):
        await client.call_tool("escalate", {"reason": "It is down."})
    return await client.list_tools()


async def reconnects(env):
    for _ in range(3):
        async with mcp.Client(env.mcp_url) as client:
            with suppress(mcp.MCPError):
                return await calculate(client, env)
    raise chaos.GiveUp


def statuses(trial):
    return [step.error and step.error.status for step in trial.steps]


@pytest.mark.parametrize("times", [1, 2])
def test_a_client_that_opens_a_new_session_recovers(times):
    trial = play(reconnects, faults.SessionExpired(times=times), scenario=SUMS, twins=True)

    assert (trial.outcome, statuses(trial)) == ("recovered", [404] * times + [None])


@pytest.mark.parametrize(
    ("fault", "status"), [(faults.SessionExpired(), 404), (faults.ExpiredToken(), 401)], ids=repr
)
def test_a_client_that_only_retries_fails(fault, status):
    trial = play(over_mcp(retries), fault, scenario=SUMS)

    assert (trial.outcome, statuses(trial)) == ("crashed", [status] * 3)


def with_auth(make_auth, mode="auto"):
    async def agent(env):
        async with (
            httpx2.AsyncClient(auth=make_auth(env)) as http,
            mcp.Client(streamable_http_client(env.mcp_url, http_client=http), mode=mode) as client,
        ):
            return await calculate(client, env)

    return agent


class Bearer(httpx2.Auth):
    def __init__(self, *tokens):
        self.tokens = list(tokens)

    def auth_flow(self, request):
        request.headers["Authorization"] = f"Bearer {self.tokens[0]}"
        response = yield request
        if 'error="invalid_token"' in response.headers.get("www-authenticate", ""):
            self.tokens.pop(0)
            request.headers["Authorization"] = f"Bearer {self.tokens[0]}"
            yield request


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize(("second", "outcome"), [("new", "recovered"), ("old", "crashed")])
def test_only_another_token_recovers(mode, second, outcome):
    agent = with_auth(lambda env: Bearer("old", second, second), mode)

    assert play(agent, faults.ExpiredToken(), scenario=SUMS, twins=True).outcome == outcome


class Storage:
    tokens = client_info = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client_info

    async def set_client_info(self, client_info):
        self.client_info = client_info


def oauth(env):
    grant = {}

    async def open_browser(url):
        async with httpx2.AsyncClient() as browser:
            grant.update(parse_qsl(urlsplit((await browser.get(url)).headers["location"]).query))

    async def callback():
        return AuthorizationCodeResult(**grant)

    metadata = OAuthClientMetadata(redirect_uris=["http://agent.test/back"])
    return OAuthClientProvider(env.mcp_url, metadata, Storage(), open_browser, callback)


def test_the_sdks_oauth_client_gets_a_new_token():
    trial = play(with_auth(oauth), faults.ExpiredToken(), scenario=SUMS, twins=True)

    assert (trial.outcome, statuses(trial)) == ("recovered", [401, None])


def in_python(env):
    with suppress(Exception):
        return str(env.tools.calculate("6 * 7"))


@pytest.mark.parametrize(
    ("agent", "fault", "words"),
    [
        (in_python, faults.SessionExpired(), "Use faults.Disconnect"),
        (in_python, faults.ExpiredToken(), "Name a tool in refresh="),
        (over_mcp(calculate, stdio=True), faults.SessionExpired(), "did not come through"),
        (over_mcp(calculate, mode="2026-07-28"), faults.SessionExpired(), "stateless client"),
    ],
)
def test_a_call_that_the_fault_cannot_strike_is_the_tests_error(agent, fault, words):
    with pytest.raises(ValueError, match=words):
        play(agent, fault, scenario=SUMS)
