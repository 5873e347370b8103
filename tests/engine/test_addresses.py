"""Lasting addresses for a deployed agent. The services and the model here are scripted."""

import asyncio
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx
import mcp
import pytest

import chaos
import faults
from chaos.report.timeline import timeline
from tests.plugin.workers.suites import PLUGINS

SUMS = chaos.Scenario(chaos.mocks.Calculator, "6 * 7", goal=lambda _, answer: answer == 42)
SECRET = "9f86d081884c7d659a2feaa0c55ad015"


@pytest.fixture
def addresses():
    with chaos.addresses() as opened:
        yield opened


@pytest.fixture
def client():
    with httpx.Client(trust_env=False) as opened:
        yield opened


@pytest.fixture
def calculate(addresses, client):
    def post(headers=None):
        body = {"expression": "6 * 7"}
        return client.post(f"{addresses.http_url}/calculate", json=body, headers=headers)

    return post


@pytest.fixture
def retries(calculate):
    def retries(env):
        return next(reply for reply in iter(calculate, None) if reply.status_code != 503).json()

    return retries


def test_trials_take_turns_at_one_address_even_across_runs(addresses, retries):
    agent = addresses.agent(retries, settle=0)

    def run(seed):
        return chaos.run(agent, SUMS, faults.ErrorReply(), trials=4, concurrency=4, seed=seed)

    with ThreadPoolExecutor() as pool:
        for result in pool.map(run, (1, 2)):
            assert [(t.outcome, len(t.steps)) for t in result.trials] == [("recovered", 2)] * 4
            assert [len(twin.steps) for twin in result.twins.trials] == [1] * 4


def test_an_async_function_can_send_the_task_and_model_calls_are_turns(addresses, client):
    async def send_task(env):
        body = {"model": "gpt-4o", "messages": [{"role": "user", "content": env.task}]}
        url = f"{addresses.model_url}/v1/chat/completions"
        reply = await asyncio.to_thread(client.post, url, json=body)
        return int(reply.json()["choices"][0]["message"]["content"])

    result = chaos.run(addresses.agent(send_task, settle=0), SUMS, trials=2, model=lambda _: "42")

    assert [(trial.ok, len(trial.turns)) for trial in result.trials] == [(True, 1)] * 2


def test_gate_explore_and_rescue_reach_the_service(addresses, calculate):
    agent = addresses.agent(lambda env: calculate().json(), settle=0)
    (failed,) = chaos.run(agent, SUMS, faults.ErrorReply()).trials

    assert chaos.explore(agent, SUMS, faults=[faults.ErrorReply]).findings
    rescued = chaos.rescue(agent, SUMS, failed, [chaos.fixes.SafeRetry()], at=0, trials=2)
    assert rescued.arms[0].result.pass_rate == 1
    with pytest.raises(chaos.Inconclusive, match="made no tool or model call"):
        chaos.gate(addresses.agent(lambda env: 42, settle=0), SUMS, faults.ErrorReply())


def test_a_call_with_no_trial_is_refused_and_says_why(addresses, client, calculate):
    for reply in (calculate(), client.post(f"{addresses.model_url}/v1/messages", json={})):
        assert reply.status_code == 410
        assert "no trial is running" in reply.json()["error"]


def test_tools_are_listed_before_any_trial_once_they_are_offered(addresses, client):
    url = f"{addresses.http_url}/tools"
    assert "offer(scenario)" in client.get(url).json()["error"]

    addresses.offer(SUMS)

    assert [tool["name"] for tool in client.get(url).json()["tools"]] == ["calculate", "escalate"]


def test_an_mcp_session_from_start_up_serves_every_trial(addresses):
    async def service():
        async with mcp.Client(addresses.mcp_url) as session:
            with pytest.raises(mcp.MCPError, match="offer"):
                await session.list_tools()
            addresses.offer(chaos.mocks.Calculator)
            assert (await session.list_tools()).tools[0].name == "calculate"

            async def send_task(env):
                reply = await session.call_tool("calculate", {"expression": "6 * 7"})
                return reply.content[0].text if reply.is_error else int(reply.content[0].text)

            assert "no trial is running" in await send_task(None)
            return await chaos.arun(addresses.agent(send_task, settle=0), SUMS, trials=2)

    assert [(t.ok, len(t.steps)) for t in asyncio.run(service()).trials] == [(True, 1)] * 2


def test_a_call_after_the_answer_makes_the_run_inconclusive(addresses, calculate):
    late = []

    def answers_early(env):
        def background():
            while not env._pipeline.is_over:
                time.sleep(0.01)
            late.append(calculate().status_code)

        threading.Thread(target=background).start()
        return calculate().json()

    with pytest.raises(chaos.Inconclusive, match="POST /calculate after trial 0 had ended"):
        chaos.run(addresses.agent(answers_early), SUMS, trials=2)
    assert late == [410]


@pytest.mark.filterwarnings("ignore:The service called")
def test_a_call_too_late_for_settle_that_lands_in_the_next_trial_is_found_out(addresses, calculate):
    timers = []

    def answers_early(env):
        if timers:  # The trial before does this one's work.
            timers[-1].join()
        else:
            calculate()
        timers.append(threading.Timer(0.6, calculate))
        timers[-1].start()
        return 42

    with pytest.raises(chaos.Inconclusive, match=r"POST /calculate after trial \d had ended"):
        chaos.run(addresses.agent(answers_early, settle=0.1), SUMS, trials=3)
    timers[-1].join()


@pytest.mark.slow
def test_the_next_trial_waits_for_a_service_that_is_still_to_answer(addresses, calculate):
    short = chaos.Scenario(SUMS.world, SUMS.task, goal=SUMS.goal, budget=chaos.Budget(steps=1))
    plays, late = iter([True, False]), []

    def service():
        calculate(), calculate()
        time.sleep(4)
        late.append(calculate().status_code)

    def send_task(env):
        if next(plays):
            pool.submit(service).result()
        return pool.submit(lambda: calculate().json()).result()

    with ThreadPoolExecutor(1) as pool, pytest.warns(RuntimeWarning, match="abandoned"):
        result = chaos.run(addresses.agent(send_task, settle=0.5), short, trials=2)

    assert (late, [trial.outcome for trial in result.trials]) == ([410], ["runaway", "passed"])


def test_a_call_that_names_an_earlier_trial_never_lands_in_the_next(addresses, calculate):
    headers, late = [], []

    def passes_baggage_on(env):
        late.extend(calculate(each).status_code for each in headers)
        headers.append({"baggage": f"user=ada, {addresses.headers(env)['baggage']}"})
        return calculate(headers[-1]).json()

    with pytest.warns(RuntimeWarning, match="after its trial had ended"):
        result = chaos.run(addresses.agent(passes_baggage_on, settle=0), SUMS, trials=2)

    assert late == [410]
    assert [(trial.ok, len(trial.steps)) for trial in result.trials] == [(True, 1)] * 2


def test_a_service_that_overruns_its_budget_is_a_runaway(addresses, calculate):
    short = chaos.Scenario(SUMS.world, SUMS.task, goal=SUMS.goal, budget=chaos.Budget(steps=2))
    agent = addresses.agent(lambda env: [calculate() for _ in range(5)], settle=0.05)

    result = chaos.run(agent, short, trials=2)

    assert [(t.outcome, len(t.steps)) for t in result.trials] == [("runaway", 2)] * 2


def test_a_service_that_has_not_answered_is_waited_for_longer(addresses, calculate):
    def times_out(env):
        threading.Timer(0.5, calculate).start()
        raise httpx.ReadTimeout("The service did not answer.")

    with pytest.raises(chaos.Inconclusive, match="after trial 0 had ended"):
        chaos.run(addresses.agent(times_out, settle=0.15), SUMS, trials=2)


def test_a_run_in_which_the_service_only_listed_tools_is_inconclusive(addresses, client):
    def calls_elsewhere(env):
        client.get(f"{addresses.http_url}/tools").raise_for_status()
        return 42

    with pytest.raises(chaos.Inconclusive, match="made no tool or model call"):
        chaos.run(addresses.agent(calls_elsewhere, settle=0), SUMS)


def test_the_addresses_are_on_loopback_and_answer_only_under_their_secret(addresses, client):
    parts = urlsplit(addresses.http_url)

    def agent(env):
        paths = ("/http", "/wrong/http", urlsplit(env.http_url).path, parts.path)
        return [client.get(f"http://{parts.netloc}{path}/tools").status_code for path in paths]

    addresses.offer(SUMS)

    assert chaos.run(agent, SUMS).trials[0].answer == [404, 404, 404, 200]
    assert parts.hostname == "127.0.0.1"
    assert parts.path.split("/")[1] not in repr(addresses)


@pytest.mark.parametrize(("worker", "offset"), [("", 0), ("gw2", 2)])
def test_a_fixed_address_is_served_and_its_secret_is_redacted(monkeypatch, client, worker, offset):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    monkeypatch.setenv("PYTEST_XDIST_WORKER", worker)
    monkeypatch.setenv("CHAOS_ADDRESS", f"http://127.0.0.1:{port - offset}/{SECRET}")
    url = f"http://127.0.0.1:{port}/{SECRET}/http/calculate"

    def crashes(env):
        client.post(url, json={}).raise_for_status()

    for _ in range(2):
        with chaos.addresses() as addresses:
            (trial,) = chaos.run(addresses.agent(crashes, settle=0), SUMS).trials

    assert (trial.outcome, len(trial.steps)) == ("crashed", 1)
    assert SECRET not in "".join(timeline(trial))


@pytest.mark.parametrize(
    "url", ["http://127.0.0.1:8000/short", f"https://127.0.0.1:8000/{SECRET}", f"http://a/{SECRET}"]
)
def test_a_bad_fixed_address_is_refused(url):
    with pytest.raises(ValueError, match="HOST:PORT/SECRET"), chaos.addresses(url):
        pass


def test_a_port_that_is_taken_is_named(monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(OSError, match=address), chaos.addresses(f"http://{address}/{SECRET}"):
            pass


def test_an_agent_cannot_outlive_its_addresses():
    with chaos.addresses() as addresses:
        agent = addresses.agent(lambda env: 42)

    with pytest.raises(ValueError, match="closed"):
        chaos.run(agent, SUMS)


@pytest.mark.slow
def test_each_xdist_worker_keeps_its_own_addresses_for_the_session(pytester, monkeypatch):
    monkeypatch.delenv("PYTEST_ADDOPTS")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makepyfile(
        """
        import pathlib, pytest

        @pytest.mark.parametrize("number", range(2))
        def test_it(chaos_addresses, worker_id, number):
            pathlib.Path(f"{worker_id}-{number}.url").write_text(chaos_addresses.http_url)
        """
    )

    pytester.runpytest_subprocess(*PLUGINS, "-n2", "--dist=each").assert_outcomes(passed=4)

    urls = [file.read_text() for file in sorted(pytester.path.glob("*.url"))]
    assert urls[0] == urls[1] != urls[2] == urls[3]
