"""A timeout or a disconnect is the client's own exception, however the client reaches the world."""

import importlib
import json
import sys

import pytest

import chaos
import faults
from chaos.transports.intercept import patched_clients
from tests.transports.http_clients import CLIENTS, Handler, post, serving
from tests.transports.test_clients import SUM, run

each_way = pytest.mark.parametrize("way", ["intercepted", "http_url"])


@pytest.fixture(scope="module")
def server():
    with serving(lambda http: http.reply({"id": len(http.server.seen)})) as running:
        yield running


def on_server(server, way, call, fault):
    world = chaos.http_world(server.url, reset=server.seen.clear)
    scenario = chaos.Scenario(world, "Order.", goal=lambda world, answer: True)
    answers = []

    def agent(env):
        answers.append(call(f"{env.http_url if way == 'http_url' else server.url}/orders"))

    (trial,) = chaos.run(agent, scenario, fault, twins=False).trials
    return answers[0], trial


@each_way
@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(
    ("kind", "real", "landed"),
    [(faults.TimeoutAfterCommit, Handler.stall, 1), (faults.Disconnect, Handler.drop, 0)],
    ids=["timeout", "disconnect"],
)
def test_a_fault_raises_what_a_real_server_would(server, way, client, kind, real, landed):
    with serving(real) as broken:
        expected, _ = post(client, broken.url, SUM, timeout=0.05)

    (got, _), _ = on_server(server, way, lambda url: post(client, url, SUM, timeout=60), kind())

    assert issubclass(expected, Exception)
    assert (got, len(server.seen)) == (expected, landed)
    assert not any("chaos" in str(each["headers"]).lower() for each in server.seen)


@each_way
def test_a_worlds_route_times_out_too(way):
    import requests

    def agent(env):
        base = env.http_url if way == "http_url" else "https://sums.test"
        return post("requests", f"{base}/calculate", SUM, timeout=None)[0]

    assert run(agent, faults.TimeoutBeforeCommit())[0] is requests.ReadTimeout


@each_way
@pytest.mark.parametrize(
    "fault", [faults.TimeoutAfterCommit(hold=0), faults.ErrorReply(status=504)]
)
def test_a_gateways_timeout_is_a_504(server, way, fault):
    (status, body), _ = on_server(server, way, lambda url: post("httpx", url, SUM), fault)

    assert (status, json.loads(body).keys()) == (504, {"error", "detail"})


@each_way
def test_urllib3_retries_a_timeout_above_us(server, way):
    import urllib3

    def call(url):
        with urllib3.PoolManager(retries=urllib3.Retry(1, allowed_methods=None)) as pools:
            return pools.request("POST", url, json=SUM).json()

    answer, trial = on_server(server, way, call, faults.TimeoutAfterCommit())

    assert (answer, len(trial.steps)) == ({"id": 2}, 2)


@pytest.mark.parametrize(("timeout", "hold", "told"), [(0.1, 30, "TimeoutError"), (30, 0.1, "HTTPError")])  # fmt: skip
def test_a_program_hears_nothing_until_its_own_timeout_or_the_gateways(timeout, hold, told):
    program = f"""
import os, urllib.request
try:
    urllib.request.urlopen(os.environ["CHAOS_HTTP_URL"] + "/calculate", b'{{"expression": "1"}}', {timeout})
except Exception as error:
    print(type(error).__name__)
"""
    scenario = chaos.Scenario(chaos.mocks.Calculator, "1", goal=lambda world, answer: True)
    agent = chaos.command([sys.executable, "-c", program])

    result = chaos.run(agent, scenario, faults.TimeoutBeforeCommit(hold=hold), twins=False)

    assert result.trials[0].answer.strip() == told


@pytest.mark.parametrize("kind", [faults.ErrorReply, faults.TimeoutAfterCommit, faults.Disconnect])
@pytest.mark.parametrize(
    ("client", "raises"),
    [("requests", "requests.ConnectTimeout"), ("httpx", "httpx.PoolTimeout"), ("aiohttp", "aiohttp.ClientPayloadError")],
)  # fmt: skip
def test_raises_arrives_as_it_is_through_an_intercepted_client(server, kind, client, raises):
    fault = kind(raises=raises)

    (got, _), _ = on_server(server, "intercepted", lambda url: post(client, url, SUM), fault)

    assert got is fault.raises


@pytest.fixture
def unpatched():
    """A monkeypatch, with the clients freed of the patches that an abandoned agent leaves."""
    holders = range(patched_clients._users)
    for _ in holders:
        patched_clients.__exit__()
    with pytest.MonkeyPatch.context() as monkeypatch:
        yield monkeypatch
    for _ in holders:
        patched_clients.__enter__()


@pytest.mark.parametrize(
    ("client", "module", "owner", "method"),
    [
        ("aiohttp", "aiohttp", "BaseConnector", "connect"),
        ("httpx", "httpx", "HTTPTransport", "handle_request"),
        ("async httpx", "httpx", "AsyncHTTPTransport", "handle_async_request"),
        ("requests", "urllib3", "HTTPConnectionPool", "urlopen"),
        ("botocore", "urllib3", "HTTPConnectionPool", "urlopen"),
        ("urllib3", "urllib3", "HTTPConnectionPool", "_get_conn"),
    ],
)
def test_a_client_that_cannot_be_intercepted_is_an_error_once_it_is_used(
    server, unpatched, client, module, owner, method
):
    kind = getattr(importlib.import_module(module), owner)
    unpatched.delattr(kind, method)
    for base in kind.__bases__:
        unpatched.delattr(base, method, raising=False)
    server.seen.clear()

    def agent_with(name):
        return lambda env: post(name, f"{server.url}/calculate", SUM)

    assert run(agent_with("urllib"), base=server.url)[0] == (200, b"42")
    with pytest.raises(RuntimeError, match=f"cannot intercept this version of {module}"):
        run(agent_with(client), base=server.url)
    assert server.seen == []


def test_a_client_that_cannot_even_be_watched_is_an_error_at_once(unpatched):
    import aiohttp

    unpatched.delattr(aiohttp.BaseConnector, "connect")
    unpatched.delattr(aiohttp.client, "ClientRequest")

    with pytest.raises(RuntimeError, match="cannot intercept this version of aiohttp"):
        run(lambda env: None)
