"""The provider is a stand-in on loopback, and each of its answers costs 100 tokens."""

import dataclasses
import itertools
import json
import subprocess
import sys
import threading

import httpx
import pytest

import chaos
from chaos.engine.run_hooks import RunHooks, chosen_hooks
from chaos.plugin.spend_cap import CapError, SpendLedger, SpendMeter
from chaos.transports.http import json_response
from scenarios.shop_task import make_scenario
from tests.helpdesk import anything, desk
from tests.llm.sdk_agents import provider
from tests.plugin.workers.suites import run, write
from tests.transports.clients import fetch


def hundred_tokens(http, model=None):
    choice = {"message": {"role": "assistant", "content": "hello"}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 80, "completion_tokens": 20}
    model = model or json.loads(http.body)["model"]
    return json_response(200, {"model": model, "choices": [choice], "usage": usage})


def asking(model="gpt-4o", endpoint="chat/completions"):
    def agent(env):
        body = {"model": model, "messages": [{"role": "user", "content": "hi"}]}
        fetch("POST", f"{env.model_url}/{endpoint}", body)

    return agent


@pytest.fixture
def cap():
    host = RunHooks()
    token = chosen_hooks.set(host)

    def set_to(**limits):
        ledger = SpendLedger(**limits)
        host.meter = SpendMeter(lambda name, *rest: getattr(ledger, name)(*rest))
        return host.meter

    yield set_to
    chosen_hooks.reset(token)


@pytest.fixture
def paid():
    with provider(hundred_tokens) as found:
        yield found


@pytest.mark.parametrize(
    ("limits", "endpoint", "calls"),
    [
        ({"tokens": 300}, "chat/completions", 3),
        ({"tokens": 301}, "embeddings", 4),
        ({"dollars": 0.001}, "chat/completions", 3),  # Each is $0.0004.
        ({"dollars": 0}, "chat/completions", 0),
    ],
)
def test_no_call_is_begun_once_the_cap_is_reached(cap, paid, limits, endpoint, calls):
    url, seen = paid
    cap(**limits)

    with pytest.raises(CapError, match=f"is reached.* on {calls} model calls. Raise --chaos-max-"):
        chaos.run(asking(endpoint=endpoint), anything(), model=url, trials=9)

    assert len(seen) == calls


def test_a_dollar_cap_pays_once_for_a_model_that_turns_out_to_have_no_price(cap, paid):
    url, seen = paid
    cap(dollars=5)

    for _ in range(2):
        with pytest.raises(CapError, match="no price for the model 'home-made'"):
            chaos.run(asking("home-made"), anything(), model=url, trials=4, concurrency=4)

    assert len(seen) == 1


def test_a_dollar_cap_takes_a_deployment_whose_reply_names_its_model(cap):
    cap(dollars=5)

    with provider(lambda http: hundred_tokens(http, "gpt-4o")) as (url, _):
        result = chaos.run(asking("support-bot"), anything(), model=url, trials=2)

    assert [trial.dollars for trial in result.trials] == [pytest.approx(0.0004)] * 2


def test_many_trials_at_once_pass_the_cap_by_less_than_one_call(cap, paid):
    url, seen = paid
    cap(tokens=250)

    with pytest.raises(CapError):
        chaos.run(asking(), anything(), model=url, trials=10, concurrency=10)

    assert len(seen) == 3


def test_calls_far_from_the_cap_are_made_at_once(cap):
    everyone = threading.Barrier(6, timeout=20)
    cap(tokens=100_000)

    with provider(lambda http: everyone.wait() >= 0 and hundred_tokens(http)) as (url, seen):
        assert chaos.run(asking(), anything(), model=url, trials=6, concurrency=6)

    assert len(seen) == 6


def test_a_failed_call_gives_back_its_place_under_the_cap(cap):
    cap(tokens=150)

    with provider(lambda http: json_response(400, {"error": {"message": "no"}})) as (url, seen):
        chaos.run(asking(), anything(), model=url, trials=3)

    assert len(seen) == 3


def test_the_cap_holds_with_no_model(cap, paid):
    url, seen = paid
    cap(tokens=200)

    def agent(env):
        httpx.post(f"{url}/v1/chat/completions", json={"model": "gpt-4o", "messages": []})

    assert chaos.run(lambda env: None, anything())
    with pytest.raises(CapError):
        chaos.run(agent, anything(), trials=5)

    assert len(seen) == 2


def test_a_program_that_could_go_round_the_cap_is_not_started(cap, paid):
    url, _ = paid
    cap(tokens=200)

    with pytest.raises(ValueError, match="program whose provider is not known"):
        chaos.run(chaos.command(["true"]), anything())
    with pytest.raises(ValueError, match="OPENAI_BASE_URL leads past the model proxy"):
        chaos.run(chaos.command(["true"], env={"OPENAI_BASE_URL": url}), anything(), model=url)


def posting_program(url):
    body = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": "hi"}]})
    code = (
        f"import os, urllib.request as r; r.urlopen({url} + '/chat/completions', {body.encode()})"
    )
    return [sys.executable, "-c", code]


def test_a_program_with_its_own_url_is_stopped_after_one_trial(cap, paid):
    url, seen = paid
    cap(tokens=10**6)

    with pytest.raises(ValueError, match="program ended and no model call came through"):
        chaos.run(chaos.command(posting_program(repr(url))), anything(), model=url, trials=5)

    assert len(seen) == 1
    counted = chaos.command(posting_program("os.environ['OPENAI_BASE_URL']"))
    assert chaos.run(counted, anything(), model=url).trials[0].tokens == 100


def test_a_program_that_calls_no_model_runs_under_a_cap_and_is_held_to_its_word(cap, paid):
    url, _ = paid
    cap(tokens=200)

    for model in (None, url):
        assert chaos.run(chaos.command(["true"], calls_model=False), anything(), model=model)
    argv = posting_program("os.environ['OPENAI_BASE_URL']")
    with pytest.raises(ValueError, match="needs a model behind it"):
        chaos.run(chaos.command(argv, calls_model=False), anything())


@pytest.mark.slow
def test_a_program_in_a_sandbox_needs_no_model_under_a_cap(cap, tmp_path, quick):
    cap(tokens=200)
    scenario = dataclasses.replace(make_scenario(tmp_path), sandbox=quick)

    assert chaos.run(chaos.command(["echo", "hi"]), scenario).trials[0].answer == "hi"
    with pytest.raises(ValueError, match="program whose provider is not known"):
        chaos.run(chaos.command(["echo", "hi"], on_host=True), scenario)


def test_a_run_that_names_a_model_which_the_cap_never_sees_is_inconclusive(cap, paid):
    url, _ = paid
    cap(tokens=200)

    with pytest.raises(chaos.Inconclusive, match="never asked"):
        chaos.run(lambda env: subprocess.call(posting_program(repr(url))), anything(), model=url)


def test_background_responses_of_many_trials_pass_the_cap_by_less_than_one_call(cap):
    numbers = itertools.count()

    def respond(http):
        if http.method == "POST":
            return json_response(200, {"id": f"resp_{next(numbers)}", "status": "queued"})
        usage = {"input_tokens": 80, "output_tokens": 20}
        return json_response(200, {"status": "completed", "model": "gpt-4o", "usage": usage})

    def agent(env):
        asked = {"model": "gpt-4o", "input": "?", "background": True}
        name = httpx.post(f"{url}/v1/responses", json=asked).json()["id"]
        httpx.get(f"{url}/v1/responses/{name}")

    cap(tokens=250)
    with provider(respond) as (url, _), pytest.raises(CapError, match="300 tokens on 3 model"):
        chaos.run(agent, anything(), trials=8, concurrency=4)

    assert next(numbers) == 3


def test_a_call_with_no_usage_is_paid_for_once_under_a_cap(cap):
    cap(tokens=10**6)

    with provider(lambda http: json_response(200, {"song": "la"})) as (url, seen):
        for _ in range(2):
            with pytest.raises(CapError, match="no usage could be read"):
                chaos.run(asking(endpoint="songs"), anything(), model=url)

    assert len(seen) == 1


def test_replayed_and_scripted_calls_are_free_and_a_debrief_is_not(cap, paid, tmp_path):
    url, seen = paid
    cap(tokens=200)
    chaos.run(asking(), desk(), model=url, record=tmp_path / "tape", debrief=True)

    chaos.run(asking(), desk(), model=url, replay=tmp_path / "tape")
    chaos.run(asking(), desk(), model=lambda chat: "hello")
    with pytest.raises(CapError):
        chaos.run(asking(), desk(), model=url)

    assert len(seen) == 2


def test_a_call_that_outlives_its_trial_is_counted_by_its_estimate(cap):
    over = threading.Event()
    cap(tokens=1)

    with provider(lambda http: (over.wait(30), hundred_tokens(http))[1]) as (url, seen):
        with pytest.raises(CapError, match=r"on 1 model call \(1 estimated\)"):
            chaos.run(asking(), anything(budget=chaos.Budget(seconds=1)), model=url)
        over.set()

    assert len(seen) == 1


SUITE = """
import json, urllib.request

def agent(env):
    meet("both")
    body = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": "hi"}]})
    try:
        urllib.request.urlopen(env.model_url + "/chat/completions", body.encode())
    except BaseException:
        pass
    return diligent(env)

def test_plain():
    chaos.run(agent, desk(), trials=20)

@pytest.mark.xfail
def test_xfail():
    chaos.run(agent, desk(), trials=20)

def test_caught():
    try:
        chaos.run(agent, desk(), trials=20)
    except Exception:
        pass

def test_free():
    assert chaos.run(diligent, desk())
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "most"), [((), 6), (("-n2", "--dist=worksteal", "--chaos-split=2"), 6)]
)
def test_one_cap_holds_for_all_tests_and_workers(tmp_path, paid, options, most):
    url, seen = paid
    write(tmp_path, SUITE)

    ran = run(tmp_path, f"--chaos-model={url}", "-ochaos_max_tokens=600", *options)

    verdicts = dict(ran.verdicts)
    kept = [trial["outcome"] for each in ran.report["runs"] for trial in each["trials"]]
    assert 6 <= len(seen) <= most
    assert f"{100 * len(seen)} tokens on {len(seen)} model calls, under a cap of 600" in ran.output
    assert (ran.status, verdicts.pop("test_free")) == (1, None)
    assert [text[:50] for text in verdicts.values()] == [
        "failure: The spending cap of 600 tokens is reached"
    ] * 3
    assert len(kept) == len(seen) + 1
    assert "runaway" not in kept
    assert sum(each["tokens"] for each in ran.report["spending"]) == 100 * len(seen)
    assert f"Models: spent {100 * len(seen)} tokens" in ran.output
    assert ran.report["caps_reached"] == ["600 tokens"]


@pytest.mark.parametrize("option", ["dollars=-1", "dollars=nan", "dollars=$5", "tokens=1.5"])
def test_a_cap_that_is_no_amount_is_refused(pytester, option):
    with pytest.raises(pytest.UsageError, match=r"--chaos-max-\w+ must be a (whole )?number from"):
        pytester.parseconfigure(f"--chaos-max-{option}")
