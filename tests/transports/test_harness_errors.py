"""An unexpected exception in a transport is raised by the run, and never scored."""

import contextlib
import socketserver
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

import chaos
from tests.helpdesk import anything, play
from tests.transports.clients import API, over_mcp

HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}


class Bug(Exception):
    pass


def bug(*args, **kwargs):
    raise Bug


def swallowing(call):
    """Return an agent that would pass if the error reached it."""

    def agent(env):
        with contextlib.suppress(Exception):
            call(env)

    return agent


def swallowing_async(call):
    async def agent(env):
        with contextlib.suppress(Exception):
            await call(env)

    return agent


async def get_async(url):
    async with httpx.AsyncClient() as client:
        await client.get(url)


in_process = swallowing(lambda env: httpx.get(f"{API}/hours"))
in_process_async = swallowing_async(lambda env: get_async(f"{API}/hours"))
on_loopback = swallowing(lambda env: httpx.get(f"{env.http_url}/hours"))
model_in_process = swallowing(lambda env: httpx.post("https://m.test/v1/messages", json=HELLO))
model_on_loopback = swallowing(lambda env: httpx.post(f"{env.model_url}/messages", json=HELLO))


def mcp_call(env):
    return over_mcp(lambda client, env: client.call_tool("hours"))(env)


def mcp_list(env):
    return over_mcp(lambda client, env: client.list_tools())(env)


CASES = {
    "python": ("transports.python.request_for", swallowing(lambda env: env.tools.hours())),
    "python, async": (
        "transports.python.request_for",
        swallowing_async(lambda env: env.aio.tools.hours()),
    ),
    "python, listing": (
        "transports.python._with_metadata",
        swallowing(lambda env: list(env.tools)),
    ),
    "in process, matching": ("transports.intercept.rules._BaseUrl.target", in_process),
    "in process, body": ("transports.http_bodies.BodyReader.take", in_process),
    "in process, parsing": ("transports.routes.to_call", in_process),
    "in process, encoding": ("transports.routes.to_json_data", in_process),
    "in process, async": ("transports.routes.to_json_data", in_process_async),
    "in process, headers": ("transports.http.HttpResponse.header_lines", in_process),
    "loopback, receiving": ("sandbox.inside.request_body.receive", on_loopback),
    "loopback, body": ("transports.http_bodies.BodyReader.take", on_loopback),
    "loopback, encoding": ("transports.routes.to_json_data", on_loopback),
    "loopback, headers": ("transports.http.HttpResponse.header_lines", on_loopback),
    "mcp, encoding": ("transports.mcp.results.to_json_data", swallowing_async(mcp_call)),
    "mcp, listing": ("transports.mcp.tool_lists.describe", swallowing_async(mcp_list)),
    "model, in process": ("llm.anthropic_messages.MessagesFormat.write", model_in_process),
    "model, parsing": ("llm.anthropic_messages.MessagesFormat.messages", model_on_loopback),
    "model, headers": ("transports.http.HttpResponse.header_lines", model_on_loopback),
}


@pytest.mark.parametrize(("broken", "agent"), CASES.values(), ids=CASES)
def test_a_bug_in_a_transport_is_raised_by_the_run(monkeypatch, broken, agent):
    monkeypatch.setattr(f"chaos.{broken}", bug)

    with pytest.raises(Bug):
        chaos.run(agent, anything(), model=lambda chat: "Hi")


@pytest.mark.parametrize(
    "agent", [in_process, in_process_async, on_loopback, swallowing_async(mcp_call)]
)
def test_a_reply_that_cannot_be_encoded_is_raised_by_the_run(agent):
    class Odd(chaos.World):
        base_url = API

        @chaos.read(http="GET /hours")
        def hours(self):
            class Unreadable(set):
                def __iter__(self):
                    raise Bug

            return {"opens": Unreadable({1})}

    with pytest.raises(RuntimeError, match="cannot be encoded"):
        chaos.run(agent, anything(Odd))


def test_a_server_thread_that_cannot_start_is_raised_by_the_run(monkeypatch):
    monkeypatch.setattr(socketserver.ThreadingMixIn, "process_request", bug)

    with pytest.raises(Bug):
        chaos.run(on_loopback, anything())


def hours():
    return "09:30"


def test_a_bug_in_intercepting_a_function_is_raised_by_the_run(monkeypatch):
    monkeypatch.setattr("chaos.adapters.function_interception.ToolRequest", bug)
    world = chaos.function_world(reads=[f"{__name__}.hours"])

    with pytest.raises(Bug):
        chaos.run(swallowing(lambda env: hours()), anything(world))


@pytest.fixture
def upstream():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(200)
            self.send_header("X-Price", "5 €".encode().decode("latin-1"))
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("loopback", [False, True])
def test_a_bug_in_the_proxy_is_raised_by_the_run(monkeypatch, upstream, loopback):
    monkeypatch.setattr("chaos.transports.proxy._Relay.respond", bug)
    agent = swallowing(lambda env: httpx.get(env.http_url if loopback else upstream))

    with pytest.raises(Bug):
        chaos.run(agent, anything(chaos.http_world(upstream)))


@pytest.mark.parametrize("loopback", [False, True])
def test_a_servers_header_that_is_not_ascii_reaches_the_agent(upstream, loopback):
    def agent(env):
        return httpx.get(env.http_url if loopback else upstream).headers["x-price"]

    assert play(agent, scenario=anything(chaos.http_world(upstream))).answer == "5 €"


def test_an_error_in_the_agents_own_request_body_is_its_crash():
    def body():
        yield b"{"
        raise ValueError("The agent's own.")

    trial = play(lambda env: httpx.post(f"{API}/tickets", content=body()))

    assert trial.outcome == "crashed"
    assert "The agent's own." in trial.error


def test_an_agent_that_overflows_the_stack_inside_a_transport_has_crashed():
    def agent(env):
        list(env.tools)
        agent(env)

    trial = play(agent)

    assert trial.outcome == "crashed"
    assert "RecursionError" in trial.error
