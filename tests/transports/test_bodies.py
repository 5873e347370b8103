"""Requests and replies past the limits, through every transport. Every server here is the test's own."""

import gzip
import itertools
import json
import socket
import sys
import threading
import tracemalloc
from contextlib import contextmanager, suppress
from dataclasses import replace
from http.client import HTTPResponse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import httpx
import pytest

import chaos
from chaos.core import input_limits
from chaos.transports.http import HttpResponse
from chaos.transports.http_bodies import BodyReader
from scenarios.shop_task import make_scenario
from tests.helpdesk import anything, play
from tests.transports.clients import API, fetch

MIB = 2**20
HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
BOMB = gzip.compress(b" " * 8 * MIB)
PACKED = {"Content-Encoding": "gzip"}
URLS = {
    "http": lambda env: f"{env.http_url}/tickets",
    "mcp": lambda env: env.mcp_url,
    "model": lambda env: f"{env.model_url}/chat/completions",
    "http in process": lambda env: f"{API}/tickets",
    "model in process": lambda env: "https://model.test/v1/chat/completions",
}


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(input_limits, "REQUEST_BYTES", MIB)
    monkeypatch.setattr(input_limits, "REPLY_BYTES", MIB)


@pytest.fixture(scope="module")
def client():
    with httpx.Client(trust_env=False) as client:
        yield client


def nested(depth):
    return b"[" * depth + b"]" * depth


def endless():
    return itertools.repeat(b" " * 2**16)


def answer_to(agent):
    trial = play(agent, model=lambda chat: "Hi")
    assert not trial.ok
    return trial.answer


@pytest.mark.parametrize("transport", URLS)
@pytest.mark.parametrize(
    ("body", "headers", "status", "words"),
    [
        (b" " * (MIB + 1), {}, 413, "larger than 1 MiB"),
        ([b" " * 2**16] * 17, {}, 413, "larger than 1 MiB"),
        (BOMB, PACKED, 413, "larger than 1 MiB"),
        (b"{}", PACKED, 400, "not compressed as its headers say"),
        (gzip.compress(b"{}")[:-4], PACKED, 400, "ends in the middle"),
        (b'{"title": %s}' % nested(100), {}, 400, "more than 100 deep"),
        (nested(100_000), {}, 400, "more than 100 deep"),
    ],
    ids=["large", "chunked", "swelling", "not gzip", "cut gzip", "deep", "very deep"],
)
def test_a_request_past_a_limit_is_refused(small, client, transport, body, headers, status, words):
    def agent(env):
        response = client.post(URLS[transport](env), content=body, headers=headers)
        return response.status_code, words in response.text

    assert answer_to(agent) == (status, True)


def test_a_request_that_never_ends_is_refused_in_process_sync_or_async(small, client):
    async def chunks():
        for chunk in endless():
            yield chunk

    async def agent(env):
        async with httpx.AsyncClient(trust_env=False) as awaited:
            first = await awaited.post(f"{API}/tickets", content=chunks())
        return first.status_code, client.post(f"{API}/tickets", content=endless()).status_code

    assert answer_to(agent) == (413, 413)


def test_a_client_that_sends_all_before_it_reads_still_gets_the_reason(small):
    status, _ = answer_to(lambda env: fetch("POST", f"{env.http_url}/tickets", " " * 20 * MIB))

    assert status == 413


@pytest.mark.parametrize("transport", ["http", "http in process"])
def test_a_compressed_request_is_served(client, transport):
    body = gzip.compress(b'{"title": ') + gzip.compress(b'"printer"}')

    assert play(lambda env: client.post(URLS[transport](env), content=body, headers=PACKED).text).ok


def test_the_mcp_transport_takes_more_than_its_sdk_would(client):
    def agent(env):
        body = b'{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}' + b" " * 5 * MIB
        headers = {"Content-Type": "application/json", "Accept": "application/json"}
        return client.post(env.mcp_url, content=body, headers=headers).text

    assert "open_ticket" in play(agent).answer


@pytest.mark.parametrize(
    ("rest", "hangs_up", "status"),
    [
        (b"Content-Length: 99999999999\r\n\r\ntitle=printer", False, 413),
        (b"Content-Length: 99\r\n\r\ntitle=printer", False, 408),
        (b"Content-Length: 99\r\n\r\ntitle=printer", True, 400),
        (b"Content-Length: -1\r\n\r\ntitle=printer", False, 400),
        (b"Content-Length: some\r\n\r\ntitle=printer", False, 400),
        (b"Transfer-Encoding: chunked\r\n\r\nFFFFFFFFF\r\ntitle=printer", False, 413),
        (b"Transfer-Encoding: chunked\r\n\r\nD\r\ntitle=printer\r\n", True, 400),
        (
            b"Transfer-Encoding: chunked\r\n\r\n0\r\n" + b"a: %s\r\n" % (b"b" * 999) * 1100,
            False,
            413,
        ),
    ],
    ids=range(8),
)
def test_a_body_that_is_not_as_long_as_it_says_is_never_acted_on(
    small, monkeypatch, rest, hangs_up, status
):
    if status == 408:
        monkeypatch.setattr(input_limits, "STALL_SECONDS", 0.05)

    def agent(env):
        url = urlsplit(env.http_url)
        head = f"POST {url.path}/tickets HTTP/1.1\r\nContent-Type: application/x-www-form-urlencoded\r\n"
        with socket.create_connection((url.hostname, url.port)) as connection:
            connection.sendall(head.encode() + rest)
            if hangs_up:
                connection.shutdown(socket.SHUT_WR)
            with HTTPResponse(connection) as response:
                response.begin()
                return response.status

    assert answer_to(agent) == status


def test_a_false_content_length_is_refused_in_process(client):
    def agent(env):
        return client.post(f"{API}/tickets", content=b"{}", headers={"Content-Length": "9"}).text

    assert "has 2 bytes, and its Content-Length says 9" in answer_to(agent)


@pytest.mark.parametrize("depth", [900, 5000])
def test_deep_json_in_a_query_is_a_wrong_argument(client, depth):
    def agent(env):
        return client.get(f"{API}/tickets", params={"limit": nested(depth).decode()}).status_code

    assert answer_to(agent) in (400, 422)


def test_a_body_that_swells_is_never_unpacked_whole():
    tracemalloc.start()
    try:
        with pytest.raises(input_limits.LimitExceeded):
            BodyReader({"content-encoding": "gzip"}, 1000, "It").take(BOMB)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert peak < MIB


@contextmanager
def server(reply):
    """Serve on loopback. `reply` maps a request's body to the response's headers and chunks."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            headers, chunks = reply(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response_only(200)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            with suppress(OSError):
                for chunk in chunks:
                    self.wfile.write(chunk)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{running.server_port}"
        finally:
            running.shutdown()


def as_provider(client, url):
    def agent(env):
        with suppress(Exception):
            return client.post(f"{env.model_url}/chat/completions", json=HELLO).json()

    return play(agent, scenario=anything(), model=url)


def behind_the_proxy(client, url, body=b"{}"):
    def agent(env):
        with suppress(Exception):
            return client.post(f"{url}/orders", content=body).json()

    return play(agent, scenario=anything(chaos.http_world(url)))


@pytest.mark.parametrize("use", [as_provider, behind_the_proxy])
@pytest.mark.parametrize(
    ("headers", "chunks", "words"),
    [
        ({}, endless(), "larger than 1 MiB"),
        ({"Content-Length": "99999999999"}, [b"{}"], "larger than 1 MiB"),
        (PACKED, [BOMB], "larger than 1 MiB"),
        (PACKED, [b"{}"], "not compressed as its headers say"),
        ({}, [b'{"a": %s}' % nested(100)], "more than 100 deep"),
        ({}, [b'{"a": %s}' % nested(100_000)], "more than 100 deep"),
    ],
    ids=["endless", "promised", "swelling", "not gzip", "deep", "very deep"],
)
def test_a_reply_past_a_limit_is_the_tests_error(small, client, use, headers, chunks, words):
    with (
        server(lambda body: (headers, chunks)) as url,
        pytest.raises((ValueError, ConnectionError), match=words),
    ):
        use(client, url)


def test_a_servers_reply_that_is_cut_short_is_the_tests_error(client):
    with (
        server(lambda body: ({"Content-Length": "9"}, [b"{}"])) as url,
        pytest.raises(ConnectionError, match="without sending complete message body"),
    ):
        behind_the_proxy(client, url)


def test_a_streamed_event_that_is_too_deep_is_the_tests_error(client):
    with (
        server(lambda body: ({}, [b"data: %s\n\n" % nested(101)])) as url,
        pytest.raises(ValueError, match=r"model's reply is refused.*more than 100 deep"),
    ):
        as_provider(client, url)


@pytest.mark.parametrize("use", [as_provider, behind_the_proxy])
def test_a_compressed_reply_is_passed_on_unpacked(client, use):
    reply = {"choices": [{"message": {"content": "Hi"}}]}

    with server(lambda body: (PACKED, [gzip.compress(json.dumps(reply).encode())])) as url:
        assert use(client, url).answer == reply


def test_a_request_that_is_too_deep_never_reaches_a_proxied_server(client):
    seen = []

    with server(lambda body: seen.append(body) or ({}, [b"{}"])) as url:
        trial = behind_the_proxy(client, url, nested(101))

    assert (trial.answer["error"], seen) == ("The JSON is nested more than 100 deep.", [])


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("3", 3), (" 1.5", 1.5), ("-1", None), ("9" * 400, None), ("Fri, 1 Jan 2027 0:0 GMT", None)],
    ids=range(5),
)
def test_retry_after_is_a_number_of_seconds(text, seconds):
    assert HttpResponse(429, {"Retry-After": text}, b"").retry_after == seconds


THROUGH_THE_RELAY = r"""
import http.client, json, os, socket, urllib.parse
url = urllib.parse.urlsplit(os.environ["CHAOS_HTTP_URL"])
def post(rest, hangs_up=False):
    with socket.create_connection((url.hostname, url.port)) as connection:
        connection.sendall(f"POST {url.path}/tools/shell HTTP/1.1\r\n{rest}".encode())
        if hangs_up:
            connection.shutdown(socket.SHUT_WR)
        response = http.client.HTTPResponse(connection)
        response.begin()
        print(response.status, json.load(response).get("error"))
call, large = '{"command": "true"}', 20 * 2**20
post(f"Content-Length: {large}\r\n\r\n" + call.ljust(large))
post(f"Transfer-Encoding: chunked\r\n\r\nFFFFFFFFF\r\n{call}")
post(f"Content-Length: 99\r\n\r\n{call}")
post(f"Content-Length: some\r\n\r\n{call}")
post(f"Content-Length: 99\r\n\r\n{call}", hangs_up=True)
post(f"Content-Length: {len(call)}\r\n\r\n{call}")
"""


def test_a_program_in_a_sandbox_meets_the_same_limits(small, monkeypatch, tmp_path, isolated):
    monkeypatch.setattr(input_limits, "STALL_SECONDS", 1)
    scenario = make_scenario(tmp_path)
    scenario = replace(scenario, sandbox=isolated, budget=chaos.Budget(seconds=60))

    trial = play(chaos.command([sys.executable, "-c", THROUGH_THE_RELAY]), scenario=scenario)

    lines = trial.answer.splitlines()
    assert [line[:3] for line in lines] == ["413", "413", "408", "400", "400", "200"]
    assert lines[0] == "413 The request's body is larger than 1 MiB."
    assert [step.tool for step in trial.steps] == ["shell"]
