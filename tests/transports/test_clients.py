"""Each HTTP client reaches a world's base URL in process, and fails there as it would for real."""

import asyncio
import http.client
import importlib
import json
import subprocess
import sys
import textwrap

import pytest

import chaos
import faults
from tests.transports.http_clients import CLIENTS, Handler, post, serving

SUM = {"expression": "6 * 7"}
each_client = pytest.mark.parametrize("client", CLIENTS)


def run(agent, *fault, base="https://sums.test", **options):
    class Sums(chaos.mocks.Calculator):
        base_url = base

    scenario = chaos.Scenario(Sums, "6 * 7", goal=lambda world, answer: True)
    answers = []
    (trial,) = chaos.run(lambda env: answers.append(agent(env)), scenario, *fault, **options).trials
    return answers[-1], trial


@each_client
def test_a_request_to_the_base_url_is_a_step_and_others_are_left_alone(client):
    with serving(lambda http: http.reply("real")) as server:
        answer, trial = run(
            lambda env: [post(client, f"{server.url}/{at}/calculate", SUM) for at in ("a", "ab")],
            base=f"{server.url}/a",
        )

    assert answer == [(200, b"42"), (200, b'"real"')]
    assert [step.tool for step in trial.steps] == ["calculate"]
    assert [each["path"] for each in server.seen] == ["/ab/calculate"]


@each_client
@pytest.mark.parametrize(
    ("fault", "real"),
    [(faults.Disconnect("calculate"), Handler.drop), (faults.Slow("calculate", seconds=3), Handler.stall)],
    ids=["dropped", "slow"],
)  # fmt: skip
def test_a_fault_raises_what_a_real_server_would(client, fault, real):
    with serving(real) as server:
        expected, _ = post(client, server.url, SUM, timeout=0.05)

    (got, _), trial = run(
        lambda env: post(client, "https://sums.test/calculate", SUM, timeout=0.2), fault
    )

    assert issubclass(expected, Exception)
    assert got is expected
    assert trial.steps[0].error


@pytest.mark.parametrize("fault", [faults.Disconnect("calculate"), faults.ErrorReply("calculate")])
def test_urllib3s_retry_runs_above_the_interception(fault):
    import requests
    import urllib3

    def agent(env):
        with requests.Session() as session:
            retry = urllib3.Retry(2, allowed_methods=None, status_forcelist=[503])
            session.mount("https://", requests.adapters.HTTPAdapter(max_retries=retry))
            return session.post("https://sums.test/calculate", json=SUM).json()

    answer, trial = run(agent, fault)

    assert (answer, [bool(step.error) for step in trial.steps]) == (42, [True, False])


def test_botocores_retry_runs_above_the_interception():
    import botocore.session

    class Tables(chaos.World):
        base_url = "https://tables.test"

        @chaos.read(http="POST /")
        def list_tables(self):
            return {"TableNames": ["orders"]}

    def agent(env):
        client = botocore.session.Session().create_client(
            "dynamodb",
            region_name="us-east-1",
            endpoint_url=Tables.base_url,
            aws_access_key_id="unused",
            aws_secret_access_key="unused",
        )
        return client.list_tables()["ResponseMetadata"]["RetryAttempts"]

    scenario = chaos.Scenario(Tables, "List the tables.", goal=lambda world, answer: True)
    (trial,) = chaos.run(agent, scenario, faults.Disconnect("list_tables")).trials

    assert (trial.answer, len(trial.steps)) == (1, 2)


def test_a_body_from_a_generator_arrives_whole():
    import aiohttp
    import requests

    parts = [b'{"expression"', b': "6 * 7"}']

    async def with_aiohttp():
        async def body():
            for part in parts:
                yield part

        async with aiohttp.ClientSession("https://sums.test") as session:
            return await (await session.post("/calculate", data=body(), expect100=True)).json()

    def agent(env):
        sent = requests.post("https://sums.test/calculate", iter(parts))
        return [sent.json(), asyncio.run(with_aiohttp())]

    assert run(agent)[0] == [42, 42]


def test_one_connection_of_http_client_serves_both_the_world_and_the_real_host():
    def agent(env):
        connection, answers = http.client.HTTPConnection("127.0.0.1", server.server_port), []
        for path in ("/a/calculate", "/b", "/a/calculate", "/b"):
            connection.request("POST", path, json.dumps(SUM))
            answers.append(json.load(connection.getresponse()))
        connection.close()
        return answers

    with serving(lambda http: http.reply("real")) as server:
        assert run(agent, base=f"{server.url}/a")[0] == [42, "real", 42, "real"]
    assert len({each["peer"] for each in server.seen}) == 1


@each_client
def test_an_agent_is_stopped_at_its_budget_whatever_it_catches(client):
    class Sums(chaos.mocks.Calculator):
        base_url = "https://sums.test"

    def agent(env):
        for _ in range(5):
            answers.append(post(client, "https://sums.test/calculate", SUM))

    answers = []
    scenario = chaos.Scenario(Sums, "6 * 7", goal=lambda *_: True, budget=chaos.Budget(steps=2))
    (trial,) = chaos.run(agent, scenario).trials

    assert (answers, trial.outcome) == ([(200, b"42")] * 2, "runaway")


def handshake(kind, url):
    """Return the status that refuses a websocket."""
    import aiohttp
    import websockets.asyncio.client
    import websockets.sync.client

    async def connect():
        if kind == "legacy":
            return await importlib.import_module("websockets.legacy.client").connect(url)
        if kind == "async":
            return await websockets.asyncio.client.connect(url)
        async with aiohttp.ClientSession() as session:
            return await session.ws_connect(url)

    try:
        websockets.sync.client.connect(url) if kind == "sync" else asyncio.run(connect())
    except websockets.InvalidStatus as error:
        return error.response.status_code
    except aiohttp.WSServerHandshakeError as error:
        return error.status
    except websockets.InvalidHandshake as error:
        return error.status_code


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", ["sync", "async", "legacy", "aiohttp"])
def test_a_websocket_handshake_reaches_the_service_that_wants_it_and_no_other(kind):
    def agent(env):
        urls = (f"{server.url}/a/feed", f"{server.url}/b/feed", f"{env.http_url}/feed")
        return [handshake(kind, url.replace("http", "ws", 1)) for url in urls]

    with serving(lambda http: http.reply("real", 418)) as server:
        answer, trial = run(agent, base=f"{server.url}/a")

    assert answer == [404, 418, 404]
    assert [step.tool for step in trial.steps] == ["GET /feed"] * 2


@pytest.mark.slow
def test_clients_are_not_imported_for_the_agent_and_are_patched_only_during_the_run():
    script = """
        import asyncio, sys, chaos
        from tests.transports.http_clients import CLIENTS, post

        class Sums(chaos.mocks.Calculator):
            base_url = "https://sums.test"

        def agent(env):
            assert not {"aiohttp", "httpx", "httpx2", "requests", "urllib3"} & set(sys.modules)
            return {post(c, "https://sums.test/calculate", {"expression": "6 * 7"}) for c in CLIENTS}

        scenario = chaos.Scenario(Sums, "x", goal=lambda _, answer: answer == {(200, b"42")})
        assert chaos.run(agent, scenario).pass_rate == 1

        import aiohttp, httpx, urllib3
        assert not any("chaos" in type(each).__module__ for each in sys.meta_path)
        assert type(httpx.__loader__).__name__ == "SourceFileLoader"
        for function in (
            httpx.HTTPTransport.handle_request,
            urllib3.HTTPConnectionPool.urlopen,
            aiohttp.BaseConnector.connect,
        ):
            assert not hasattr(function, "__wrapped__")
    """
    ran = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True)

    assert ran.returncode == 0, ran.stderr.decode()
