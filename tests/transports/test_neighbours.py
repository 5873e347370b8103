"""Interception beside the user's HTTP proxy, and beside the mocks that patch the same clients."""

import contextlib
import json
import os
import subprocess
import sys
from unittest import mock

import httpx
import pytest
import requests
import responses
import respx
import vcr

import chaos
from tests.helpdesk import anything
from tests.transports.clients import over_mcp
from tests.transports.http_clients import CLIENTS, post, serving
from tests.transports.test_clients import SUM, run
from tests.transports.test_upstream import ANSWERED, ASK, PATH, REPLY, answers, through_proxy


@pytest.fixture
def proxy(monkeypatch):
    """The proxy that the environment names. It answers as a provider would."""
    with serving(answers) as server:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        for name in ("http_proxy", "HTTPS_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, server.url)
        yield server


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_that_has_a_proxy_reaches_the_trial_directly(client, proxy):
    def agent(env):
        urls = (env.http_url, "https://sums.test", "http://sums.test")
        return [post(client, f"{url}/calculate", SUM, proxy=proxy.url) for url in urls]

    assert run(agent)[0] == [(200, b"42")] * 3
    assert proxy.seen == []


def test_a_client_made_before_the_run_reaches_a_world_that_has_no_base_url(proxy):
    with httpx.Client() as client:
        answer, _ = run(lambda env: client.post(f"{env.http_url}/calculate", json=SUM), base=None)

    assert (answer.json(), proxy.seen) == (42, [])


def test_a_subprocess_reaches_the_trial_directly_and_the_environment_is_put_back(proxy):
    code = "import os, urllib.request as r; print(r.urlopen(os.environ['URL'] + '/tools').status)"

    def agent(env):
        return subprocess.check_output(
            [sys.executable, "-c", code], env={**os.environ, "URL": env.http_url}
        )

    assert (run(agent, base=None)[0].strip(), proxy.seen) == (b"200", [])
    assert not {"no_proxy", "NO_PROXY"} & set(os.environ)


@pytest.mark.parametrize("loopback", [False, True])
def test_the_provider_is_still_reached_through_the_environments_proxy(proxy, loopback):
    got, trial = through_proxy(
        "http://models.test", lambda url: httpx.post(url, json=ASK), loopback
    )

    assert (got.json(), len(trial.turns)) == (REPLY, 1)
    assert [each["path"] for each in proxy.seen] == [f"http://models.test{PATH}"]


@contextlib.contextmanager
def with_pytest_httpx():
    """Do what its fixture does, which the tests here cannot load."""
    import pytest_httpx

    request = type("Request", (), {"node": type("Node", (), {"iter_markers": lambda name: []})})
    with pytest.MonkeyPatch.context() as monkeypatch:
        fixture = contextlib.contextmanager(pytest_httpx.httpx_mock.__wrapped__)
        with fixture(monkeypatch, request) as mocker:
            yield mocker


@contextlib.contextmanager
def mocking(name, url, tmp_path):
    """Refuse every request but a POST to `url`, which gets a model's reply."""
    if name == "respx":
        with respx.mock() as router:
            router.post(url).respond(content=ANSWERED[1])
            yield
    elif name == "pytest-httpx":
        with with_pytest_httpx() as mocker:
            mocker.add_response(url=url, content=ANSWERED[1])
            yield
    elif name == "responses":
        with responses.RequestsMock() as mocker:
            mocker.post(url, body=ANSWERED[1])
            yield
    else:
        exchange = {
            "request": {"method": "POST", "uri": url, "body": "", "headers": {}},
            "response": {
                "status": {"code": 200, "message": "OK"},
                "headers": {"Content-Type": ["application/json"]},
                "body": {"string": ANSWERED[1].decode()},
            },
        }
        (tmp_path / "c.json").write_text(json.dumps({"version": 1, "interactions": [exchange]}))
        with vcr.use_cassette(str(tmp_path / "c.json"), record_mode="none", serializer="json"):
            yield


MOCKED = [
    *((name, client) for name in ("respx", "pytest-httpx", "vcrpy") for client in ("httpx", "async httpx")),
    *(("vcrpy", client) for client in ("httpx2", "requests", "botocore", "aiohttp", "urllib")),
    ("responses", "requests"),
]  # fmt: skip


@pytest.mark.parametrize("first", ["the mock", "the run"])
@pytest.mark.parametrize(("name", "client"), MOCKED)
def test_a_mock_answers_for_the_provider_and_never_sees_the_trials_own_urls(
    name, client, first, tmp_path
):
    class Sums(chaos.mocks.Calculator):
        base_url = "https://sums.test"

    def mocked(now):
        return mocking(name, provider.url + PATH, tmp_path) if now else contextlib.nullcontext()

    def agent(env):
        with mocked(first == "the run"):
            got.append(post(client, "https://sums.test/calculate", SUM))
            got.append(post(client, f"{env.http_url}/calculate", SUM))
            got.append(post(client, provider.url + PATH, ASK))

    def patched():
        return httpx.HTTPTransport.handle_request, requests.adapters.HTTPAdapter.send

    got, before = [], patched()
    with serving(answers) as provider, mocked(first == "the mock"):
        scenario = chaos.Scenario(Sums, "6 * 7", goal=lambda world, answer: True)
        (trial,) = chaos.run(agent, scenario, model=f"{provider.url}/v1").trials

    assert got == [(200, b"42"), (200, b"42"), ANSWERED]
    assert (len(trial.steps), len(trial.turns), provider.seen) == (2, 1, [])
    assert patched() == before


def test_a_mock_object_in_place_of_a_method_gets_the_arguments_that_it_would_anyway():
    reply = httpx.Response(200, json="mocked")
    with mock.patch("httpx.HTTPTransport.handle_request", return_value=reply) as handle:
        answer, _ = run(
            lambda env: [
                httpx.post(f"{url}/calculate", json=SUM).json()
                for url in ("https://sums.test", "https://other.test")
            ]
        )

    assert answer == [42, "mocked"]
    assert [request.url.host for request in handle.call_args.args] == ["other.test"]


def test_the_mcp_url_is_reached_past_a_proxy_and_a_cassette(proxy, tmp_path):
    agent = over_mcp(lambda client, env: client.call_tool("hours"))
    with mocking("vcrpy", proxy.url, tmp_path):
        (trial,) = chaos.run(agent, anything()).trials

    assert ([step.tool for step in trial.steps], proxy.seen) == (["hours"], [])
