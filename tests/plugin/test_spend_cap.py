"""The provider is a stand-in on loopback, and each of its answers costs 100 tokens."""

import json
import threading

import pytest

import chaos
from chaos.engine.run_hooks import RunHooks, chosen_hooks
from chaos.plugin.spend_cap import CapError, SpendLedger, SpendMeter
from chaos.transports.http import json_response
from tests.helpdesk import anything, desk
from tests.llm.sdk_agents import provider
from tests.plugin.workers.suites import run, write
from tests.transports.clients import fetch


def hundred_tokens(http):
    choice = {"message": {"role": "assistant", "content": "hello"}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 80, "completion_tokens": 20}
    model = json.loads(http.body)["model"]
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


def test_a_dollar_cap_refuses_a_model_with_no_price_before_paying(cap, paid):
    url, seen = paid
    cap(dollars=5)

    with pytest.raises(CapError, match="no price for the model 'home-made'"):
        chaos.run(asking("home-made"), anything(), model=url)

    assert seen == []


def test_replayed_and_scripted_calls_are_free_and_a_debrief_is_not(cap, paid, tmp_path):
    url, seen = paid
    cap(tokens=200)
    chaos.run(asking(), desk(), model=url, record=tmp_path / "tape", debrief=True)

    chaos.run(asking(), desk(), model=url, replay=tmp_path / "tape")
    chaos.run(asking(), desk(), model=lambda chat: "hello")
    with pytest.raises(CapError):
        chaos.run(asking(), desk(), model=url)

    assert len(seen) == 2


def test_a_call_that_outlives_its_trial_is_counted(cap):
    over, charged = threading.Event(), threading.Event()
    meter = cap(tokens=100)
    charge = meter.charge
    meter.charge = lambda *cost: (charge(*cost), charged.set())

    with provider(lambda http: over.wait(30) and hundred_tokens(http)) as (url, _):
        result = chaos.run(asking(), anything(budget=chaos.Budget(seconds=1)), model=url)
        over.set()
        assert charged.wait(30)
        with pytest.raises(CapError):
            chaos.run(asking(), anything(), model=url)

    assert result.trials[0].outcome == "runaway"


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
    ("options", "most"), [((), 6), (("-n2", "--dist=worksteal", "--chaos-split=2"), 7)]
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


@pytest.mark.parametrize("option", ["dollars=-1", "dollars=nan", "dollars=$5", "tokens=1.5"])
def test_a_cap_that_is_no_amount_is_refused(pytester, option):
    with pytest.raises(pytest.UsageError, match=r"--chaos-max-\w+ must be a (whole )?number from"):
        pytester.parseconfigure(f"--chaos-max-{option}")
