"""A model call reaches its provider, and comes back, as it would without the model proxy."""

import contextlib
import gzip
import json
import ssl
import sys
import threading
from dataclasses import replace

import pytest
import trustme

import chaos
from scenarios.shop_task import make_scenario
from tests.helpdesk import anything
from tests.transports.http_clients import CLIENTS, Handler, post, serving

PATH = "/v1/chat/completions"
ASK = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]}
STREAM = {**ASK, "stream": True, "stream_options": {"include_usage": True}}
USAGE = {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10}
MESSAGE = {"role": "assistant", "content": "Hi"}
REPLY = {
    "model": "gpt-4o",
    "choices": [{"index": 0, "message": MESSAGE, "finish_reason": "stop"}],
    "usage": USAGE,
}
ANSWERED = (200, json.dumps(REPLY).encode())


def event(**fields):
    return f"data: {json.dumps({'model': 'gpt-4o', **fields})}\n\n".encode()


FIRST = event(choices=[{"index": 0, "delta": MESSAGE}])
REST = event(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}], usage=USAGE)
REST += b"data: [DONE]\n\n"

each_client = pytest.mark.parametrize("client", CLIENTS)
each_way = pytest.mark.parametrize(
    ("client", "loopback"), [*((client, False) for client in CLIENTS), ("httpx", True)]
)


def answers(http):
    http.reply(REPLY)


def through_proxy(provider, call, loopback=False):
    """Return what `call(url)` gives an agent at its first try, and the trial if it has a verdict."""
    got, trial = [], None

    def agent(env):
        if not got:
            got.append(call((env.model_url if loopback else provider) + PATH))

    with contextlib.suppress(chaos.Inconclusive):
        (trial,) = chaos.run(agent, anything(), model=f"{provider}/v1").trials
    return got[0], trial


@each_way
def test_a_chunk_arrives_before_the_provider_sends_the_next(client, loopback):
    arrived = threading.Event()

    def stream(http):
        http.begin_stream()
        http.chunk(FIRST)
        if arrived.wait(3):
            http.chunk(REST)
        http.chunk(b"")

    with serving(stream) as server:
        got, trial = through_proxy(
            server.url,
            lambda url: post(client, url, STREAM, take=lambda _: arrived.set()),
            loopback,
        )

    assert (got, len(trial.turns)) == ((200, FIRST + REST), 1)


def after_a_chunk(then):
    def answer(http):
        http.begin_stream()
        http.chunk(FIRST)
        then(http)

    return answer


@each_way
@pytest.mark.parametrize("in_the_body", [False, True], ids=["before the reply", "in the body"])
@pytest.mark.parametrize("stalls", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_failure_reaches_the_client_as_it_does_directly(client, loopback, in_the_body, stalls):
    trouble = Handler.stall if stalls else Handler.drop

    def call(url):
        return post(client, url, STREAM, timeout=0.25 if stalls else 5)

    with serving(after_a_chunk(trouble) if in_the_body else trouble) as server:
        directly = call(server.url + PATH)
        got, _ = through_proxy(server.url, call, loopback)

    assert issubclass(directly[0], Exception)
    assert got[0] is directly[0]


@each_way
def test_a_client_that_stops_reading_ends_the_providers_stream(client, loopback):
    def call(url):
        return post(client, url, STREAM, take=lambda _: True), server.hung_up.wait(3)

    with serving(after_a_chunk(Handler.stall)) as server:
        assert through_proxy(server.url, call, loopback)[0] == ((200, FIRST), True)


@pytest.mark.parametrize("loopback", [False, True])
def test_a_client_that_stops_waiting_for_headers_ends_the_call(loopback):
    import asyncio

    import httpx

    async def impatient(url):
        async with httpx.AsyncClient(timeout=None) as client:
            asking = asyncio.create_task(client.post(url, json=ASK))
            while not server.seen:
                await asyncio.sleep(0.01)
            asking.cancel()
            return await asyncio.to_thread(server.hung_up.wait, 3)

    with serving(Handler.stall) as server:
        assert through_proxy(server.url, lambda url: asyncio.run(impatient(url)), loopback)[0]


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture
def private(authority, tmp_path):
    """The TLS context of a server with a private CA, and that CA's file."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return context, str(tmp_path / "ca.pem")


@each_client
def test_the_clients_own_ca_decides_whether_the_provider_is_trusted(client, private):
    context, ca = private
    with serving(answers, context) as server:
        refused = post(client, server.url + PATH, ASK)
        got, _ = through_proxy(
            server.url, lambda url: [post(client, url, ASK), post(client, url, ASK, ca=ca)]
        )

    assert issubclass(refused[0], Exception)
    assert got == [refused, ANSWERED]


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_a_client_certificate_is_presented_by_a_client_that_verifies_nothing(
    authority, private, tmp_path
):
    import requests

    context, _ = private
    context.verify_mode = ssl.CERT_REQUIRED
    authority.configure_trust(context)
    pem = str(tmp_path / "client.pem")
    authority.issue_cert("agent.test").private_key_and_cert_chain_pem.write_to_path(pem)
    with serving(answers, context) as server:
        got, _ = through_proxy(
            server.url, lambda url: requests.post(url, json=ASK, cert=pem, verify=False).json()
        )

    assert got == REPLY


@each_client
def test_http_world_reaches_its_server_with_the_clients_own_ca(client, private):
    context, ca = private
    with serving(lambda http: http.reply({"id": 1}), context) as server:
        world = chaos.http_world(server.url, reset=lambda: None, snapshot=lambda: len(server.seen))
        (trial,) = chaos.run(
            lambda env: post(client, f"{server.url}/orders", {"item": "tea"}, ca=ca)[0],
            chaos.Scenario(world, "Order tea.", goal=lambda world, answer: answer == 200),
        ).trials

    assert (trial.outcome, [step.tool for step in trial.steps]) == ("passed", ["POST /orders"])


@each_client
def test_the_provider_is_reached_through_the_clients_own_proxy(client, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with serving(answers) as proxy, serving(Handler.drop) as provider:
        got, trial = through_proxy(
            provider.url, lambda url: post(client, url, ASK, proxy=proxy.url)
        )

    assert (got, len(trial.turns)) == (ANSWERED, 1)
    assert [each["path"] for each in proxy.seen] == [provider.url + PATH]


@each_client
def test_what_a_signature_covers_arrives_unchanged(client):
    signed = {
        "Authorization": "AWS4-HMAC-SHA256 SignedHeaders=accept-encoding;host, Signature=0f",
        "Accept-Encoding": "br, gzip",
        "Content-Encoding": "gzip",
        "Host": "models.test",
        "X-Amz-Date": "20260101T000000Z",
    }
    body = gzip.compress(json.dumps(ASK, indent=3).encode())

    def call(url):
        return post(client, url + "?a=%2F+b", body, headers=signed)

    def request(seen):
        headers = {name.lower(): value for name, value in seen["headers"].items()}
        return seen["path"], seen["body"], {**headers, "connection": None}

    with serving(answers) as server:
        call(server.url + PATH)
        got, trial = through_proxy(server.url, call)

    assert (got, len(trial.turns)) == (ANSWERED, 1)
    assert request(server.seen[1]) == request(server.seen[0])


@pytest.mark.parametrize("client", ["httpx", "requests", "aiohttp", "loopback"])
def test_calls_share_a_connection_to_the_provider(client):
    import asyncio

    import aiohttp
    import httpx
    import requests

    async def with_aiohttp(url):
        async with aiohttp.ClientSession() as session:
            return [await (await session.post(url, json=ASK)).json() for _ in range(3)]

    def call(url):
        if client == "aiohttp":
            return asyncio.run(with_aiohttp(url))
        with httpx.Client() if client == "httpx" else requests.Session() as session:
            return [session.post(url, json=ASK).json() for _ in range(3)]

    with serving(answers) as server:
        assert through_proxy(server.url, call, client == "loopback")[0] == [REPLY] * 3
    assert (len(server.seen), len({each["peer"] for each in server.seen})) == (3, 1)


IN_THE_SANDBOX = """
import os, urllib.request as http
model = os.environ["CHAOS_MODEL_URL"] + "/v1/chat/completions"
with http.urlopen(model, os.environ["BODY"].encode(), timeout=5) as response:
    print(response.read1().decode(), end="")
print(http.urlopen(model, os.environ["NEXT"].encode(), timeout=5).status)
"""


@pytest.mark.slow
def test_a_program_in_the_sandbox_reads_a_stream_as_it_comes_and_can_hang_up(
    quick_isolated, tmp_path
):
    def answer(http):
        if json.loads(http.body).get("stream"):
            after_a_chunk(Handler.stall)(http)
        else:
            http.reply(REPLY, 200 if http.server.hung_up.wait(3) else 400)

    bodies = {"BODY": json.dumps(STREAM), "NEXT": json.dumps(ASK)}
    agent = chaos.command([sys.executable, "-c", IN_THE_SANDBOX], env=bodies)
    scenario = replace(make_scenario(tmp_path), sandbox=quick_isolated)
    with serving(answer) as server:
        (trial,) = chaos.run(agent, scenario, model=f"{server.url}/v1").trials

    assert trial.answer == FIRST.decode() + "200"
