"""Limits hold for goals, hooks, fixtures, child processes and gRPC. The provider is a stand-in."""

import asyncio
import contextlib
import json
import multiprocessing
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest

import chaos
from chaos.llm.default_urls import base_urls_in, in_its_region
from chaos.plugin.spend_cap import CapError
from tests.helpdesk import anything
from tests.llm.metered_provider import CHAT, completion, play, serving
from tests.plugin.test_spend_cap import cap  # noqa: F401
from tests.plugin.workers.suites import PLUGINS

ASK = f"""
import json, os, urllib.request
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
sent = urllib.request.Request(url, {json.dumps(CHAT).encode()!r}, {{"Content-Type": "application/json"}})
print(json.load(urllib.request.urlopen(sent))["choices"][0]["message"]["content"])
"""
CHILD = [sys.executable, "-S", "-c", ASK]


@pytest.fixture
def paid(monkeypatch):
    with serving(completion()) as (url, seen):
        monkeypatch.setenv("OPENAI_BASE_URL", f"{url}/v1")
        yield seen


def ask(*_):
    return httpx.post(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", json=CHAT).is_success


async def aask(*_):
    async with openai.AsyncOpenAI(api_key="unused", max_retries=0) as client:
        return bool(await client.chat.completions.create(**CHAT))


def in_a_process(method):
    process = multiprocessing.get_context(method).Process(target=exec, args=(ASK, {}))
    process.start()
    process.join()


async def by_asyncio():
    await (await asyncio.create_subprocess_exec(*CHILD)).wait()


CHILDREN = {
    "subprocess": lambda: subprocess.run(CHILD, check=False),
    "own environment": lambda: subprocess.run(CHILD, env=dict(os.environ), check=False),
    "asyncio": lambda: asyncio.run(by_asyncio()),
    "os.system": lambda: os.system(shlex.join(CHILD)),
    "fork": lambda: in_a_process("fork"),
    "spawn": lambda: in_a_process("spawn"),
}


def judged_by(goal):
    return chaos.Scenario(chaos.mocks.Calculator, "Do it.", goal=goal)


@pytest.mark.parametrize(
    "scenario",
    [
        judged_by(lambda world, answer: ask()),
        judged_by(lambda world, answer: subprocess.run(CHILD, check=False)),
        chaos.Scenario(
            chaos.function_world(reads={"judge": ask}, reset=ask), "Go.", goal=lambda w, a: True
        ),
    ],
    ids=["goal", "a goal's child", "hook"],
)
def test_the_cap_holds_for_the_tests_own_calls(cap, paid, scenario):  # noqa: F811
    meter = cap(tokens=2000)

    with contextlib.suppress(CapError):
        chaos.run(lambda env: None, scenario, trials=4)

    assert len(paid) == 2
    assert "2,020 tokens on 2 model calls" in meter._refusal


def test_a_judges_call_is_no_turn_and_no_scripted_model_answers_it(paid):
    scenario = judged_by(lambda world, answer: asyncio.run(aask()))

    (trial,) = chaos.run(ask, scenario, model=lambda chat: "Hi").trials

    assert (trial.ok, len(trial.turns), len(paid)) == (True, 1, 1)


def test_a_judges_stream_is_counted_by_the_usage_that_only_we_asked_for(cap):  # noqa: F811
    events = [
        {"model": "gpt-4o", "choices": [{"index": 0, "delta": {"content": "yes"}}]},
        {"model": "gpt-4o", "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
        {"model": "gpt-4o", "choices": [], "usage": completion()["usage"]},
    ]
    stream = "".join(f"data: {each}\n\n" for each in [*map(json.dumps, events), "[DONE]"])

    def judge(world, answer):
        with openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0) as client:
            chunks = client.chat.completions.create(**CHAT, stream=True)
            return [chunk.choices[0].delta.content for chunk in chunks] == ["yes", None]

    meter = cap(tokens=1000)
    with serving(stream.encode()) as (url, _):
        assert chaos.run(lambda env: None, judged_by(judge)).trials[0].ok

    assert "1,010 tokens on 1 model call." in meter._ask("reserve", ("gpt-4o", 1, 1, None), ())


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize("start", CHILDREN)
def test_a_childs_call_is_a_turn_and_reaches_the_provider_that_it_named(paid, start):
    before = dict(os.environ)

    trial = play(lambda env: (CHILDREN[start](), dict(os.environ))[1] == before, {"tokens": 5000})

    assert (trial.answer, trial.tokens) == (True, 1010)
    assert paid == [("POST", "/v1/chat/completions", CHAT)]


def test_a_scripted_model_answers_a_child(paid):
    trial = play(lambda env: subprocess.check_output(CHILD, text=True), model=lambda chat: "Hi")

    assert (trial.answer, paid) == ("Hi\n", [])


def test_a_child_that_serves_a_later_trial_is_an_error(paid):
    worker = []

    def agent(env):
        if worker:
            return worker[0].communicate(b"\n")
        argv = [*CHILD[:-1], f"input(){ASK}"]
        worker.append(subprocess.Popen(argv, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL))
        return ask()

    with pytest.raises(RuntimeError, match="a process that an earlier trial started"):
        chaos.run(agent, anything(), model=lambda chat: "Hi", trials=2)
    assert paid == []


def test_a_child_with_no_base_url_keeps_its_sdks_own_host():
    urls = base_urls_in({"OPENAI_API_BASE": "https://gateway.test/v1", "AWS_REGION": "eu-west-1"})
    signed = {"authorization": "AWS4-HMAC-SHA256 Credential=A/20260101/us-west-2/bedrock/aws4"}
    bedrock = urls["AWS_ENDPOINT_URL_BEDROCK_RUNTIME"].partition("//")[2]
    vertex = urls["GOOGLE_VERTEX_BASE_URL"].partition("//")[2]

    assert urls["OPENAI_BASE_URL"] == "https://gateway.test/v1"
    assert urls["ANTHROPIC_BASE_URL"] == "https://api.anthropic.com"
    assert "AZURE_OPENAI_ENDPOINT" not in urls
    assert in_its_region(bedrock, "/", {}) == "bedrock-runtime.eu-west-1.amazonaws.com"
    assert in_its_region(bedrock, "/", signed) == "bedrock-runtime.us-west-2.amazonaws.com"
    assert in_its_region(vertex, "/v1/projects/p/locations/us-east5/x", {}) == f"us-east5-{vertex}"


@pytest.fixture
def rpc():
    grpc = pytest.importorskip("grpc")
    seen = []

    class Echo(grpc.GenericRpcHandler):
        def service(self, details):
            seen.append(details.method)
            return grpc.unary_unary_rpc_method_handler(lambda request, context: request)

    def call(method, *, aio=False):
        async def acall():
            async with grpc.aio.insecure_channel(address, options) as channel:
                return await channel.unary_unary(method)(b"hi")

        if aio:
            return asyncio.run(acall())
        with grpc.insecure_channel(address, options) as channel:
            return channel.unary_unary(method)(b"hi")

    with ThreadPoolExecutor(1) as pool:
        server, options = grpc.server(pool, [Echo()]), [("grpc.enable_http_proxy", 0)]
        address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        yield call, seen
        server.stop(None).wait()


GEMINI = "/google.ai.generativelanguage.v1beta.GenerativeService/GenerateContent"


@pytest.mark.parametrize("aio", [False, True])
def test_a_model_call_over_grpc_is_refused_and_other_services_pass(cap, rpc, aio):  # noqa: F811
    call, seen = rpc
    with pytest.raises(ValueError, match="cannot answer the gRPC call /google"):
        play(lambda env: call(GEMINI, aio=aio), model=lambda chat: "Hi")
    cap(tokens=5000)
    with pytest.raises(ValueError, match="cost of the gRPC call /google"):
        play(lambda env: call(GEMINI, aio=aio))
    with pytest.raises(CapError, match="outside a trial cannot be counted"):
        chaos.run(lambda env: None, judged_by(lambda world, answer: call(GEMINI, aio=aio)))

    assert play(lambda env: call("/shop.Orders/Get", aio=aio) == b"hi").answer
    assert seen == ["/shop.Orders/Get"]


@pytest.mark.slow
@pytest.mark.parametrize("workers", [[], ["-n1"]])
def test_the_cap_holds_for_a_fixture(suite, paid, workers, monkeypatch):
    monkeypatch.delenv("PYTEST_ADDOPTS")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester = suite(
        f"""
import httpx, os

@pytest.fixture
def example():
    httpx.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json={CHAT})

@pytest.mark.parametrize("number", range(3))
def test_it(example, number):
    pass
"""
    )

    result = pytester.runpytest_subprocess(*PLUGINS, "--chaos-max-tokens=2000", *workers)

    result.assert_outcomes(passed=2, errors=1)
    result.stdout.fnmatch_lines(["chaos: spent * 2,020 tokens on 2 model calls, *1 refused."])
    assert len(paid) == 2
