"""Estimates, against real runs. The provider is a stand-in, and a call costs $0.0026."""

import re

import pytest

import chaos
import faults
from chaos.cli.main import main
from chaos.engine.result_placeholder import NeedsResult
from chaos.engine.run_hooks import RunHooks, using_hooks
from chaos.report.estimate import Estimate, estimate_lines
from tests.helpdesk import anything, desk, diligent, trusting
from tests.llm.metered_provider import CHAT, completion, posts, serving

NOOP = faults.SilentNoop("open_ticket")


def estimated(function, *arguments, **options):
    hooks, found = RunHooks(), []
    hooks.on_estimate, hooks.writes_recordings = found.append, False
    with using_hooks(hooks):
        function(*arguments, **options)
    return sum(found, Estimate(name="it"))


@pytest.fixture
def paid():
    """An agent that asks its model before and after its write, the model's URL, and its calls."""

    def agent(env):
        posts(f"{url}/chat/completions")(env)
        try:
            told = str(env.tools.open_ticket("printer", idempotency_key="once"))
        except chaos.ToolError as error:
            told = str(error)
        body = CHAT | {"messages": [{"role": "user", "content": told}]}
        posts(f"{url}/chat/completions", body)(env)

    with serving(completion()) as (url, seen):
        yield agent, url, seen


@pytest.mark.parametrize(("twins", "calls"), [(True, 12), (False, 8)])
def test_what_a_trial_shares_with_its_twin_is_counted_once(paid, twins, calls):
    agent, url, seen = paid
    arguments = agent, desk(), faults.ErrorReply("open_ticket")

    cost = estimated(chaos.run, *arguments, trials=4, twins=twins, model=url).expected
    assert len(seen) == 2
    chaos.run(*arguments, trials=4, twins=twins, model=url)

    assert (cost.trials, cost.twins, cost.calls, len(seen) - 2) == (4, 4 * twins, calls, calls)
    assert cost.dollars == pytest.approx(calls * 0.0026)


def test_a_recording_is_used_and_never_written(paid, tmp_path):
    agent, url, seen = paid
    file = tmp_path / "calls.json"
    options = {"trials": 4, "model": url, "seed": 1}
    estimated(chaos.run, agent, desk(), record=file, **options)
    assert not file.exists()
    chaos.run(agent, desk(), record=file, **options | {"trials": 3})
    stored, calls = file.read_bytes(), len(seen)

    replayed = estimated(chaos.run, agent, desk(), replay=file, **options)
    topped_up = estimated(chaos.run, agent, desk(), record=file, replay=file, **options)
    afresh = estimated(chaos.run, agent, desk(), record=file, **options)

    assert [each.expected.calls for each in (replayed, topped_up, afresh)] == [0, 2, 8]
    assert (file.read_bytes(), len(seen)) == (stored, calls + 2)


def test_gates_searches_and_rescues_are_counted():
    failed = chaos.run(trusting, desk(), NOOP).trials[0]
    fixes = [chaos.fixes.ReadBack()]

    gate = estimated(chaos.gate, diligent, desk(), NOOP)
    search = estimated(chaos.explore, diligent, desk(), faults=[faults.ErrorReply])
    rescue = estimated(chaos.rescue, trusting, desk(), failed, fixes, at=[1, 2], trials=5)

    assert (round(gate.expected.trials), gate.most.trials, gate.most.twins) == (12, 20, 20)
    real = chaos.explore(diligent, desk(), faults=[faults.ErrorReply])
    assert search.expected.trials == 1 + len(real.covered) < real.trials_run <= search.most.trials
    assert rescue.expected.trials == 20


def test_a_model_with_no_price_is_not_shown_as_free_and_a_failed_clean_trial_is_named():
    with serving(completion("homemade")) as (url, _):
        agent = posts(f"{url}/chat/completions", CHAT | {"model": "homemade"})
        found = estimated(chaos.run, agent, desk(), trials=3, model=url)

    text = "\n".join(estimate_lines([found]))
    assert re.search(r"Expected +3 +0 +3 +unknown", text)
    assert "3,030 tokens" in text
    assert "it: Its clean trial was not ok" in text


def test_no_code_but_an_assert_can_act_on_an_estimates_result():
    def test():
        result = chaos.run(trusting, anything())
        assert result.pass_rate > 0.9
        reached.append("assert")
        if result.pass_rate > 0.9:
            reached.append("branch")

    reached = []
    with pytest.raises(NeedsResult):
        estimated(test)
    assert reached == ["assert"]


SUITE = """
import os, httpx
URL, DESK = os.environ["URL"], desk()

def agent(env):
    httpx.post(URL + "/chat/completions", json={"model": "gpt-4o", "messages": []})
    return trusting(env)

def run(trials):
    return chaos.run(agent, DESK, NOOP, trials=trials, twins=False, model=URL)

@pytest.fixture(scope="module")
def shared():
    return run(7)

def test_several():
    for trials in (2, 3):
        assert run(trials).recovery_rate >= 0.9

def test_branches():
    if run(10).pass_rate < 1:
        run(100)

@pytest.mark.xfail(strict=True)
def test_known():
    assert run(1)

def test_shared(shared):
    assert isinstance(shared, chaos.Result)

def test_wrong():
    chaos.run(agent, DESK, trials=0)
"""


@pytest.mark.slow
def test_an_estimate_gives_no_verdict_and_says_what_it_left_out(suite, monkeypatch):
    pytester = suite(SUITE)
    with serving(completion()) as (url, seen):
        monkeypatch.setenv("URL", url)
        result = pytester.runpytest_subprocess(
            "--chaos-estimate",
            "-n2",
            "--chaos-split=2",
            "--chaos-report=report",
            "--chaos-record=calls",
            "--chaos-baseline=missing.json",
        )

    result.assert_outcomes(skipped=4, failed=1)
    assert len(seen) == 4
    result.stdout.re_match_lines(
        [
            r".*test_several +5 +0 +5 +\$0.0130",
            r"Expected.* 23 +0 +23 +\$0.0598",
            r".*adds 23 calls and \$0.0598",
            r".*test_branches: It could not go on at line 24 without real results",
            r".*test_wrong: It failed",
        ]
    )
    result.stdout.no_fnmatch_line("*test_shared*: It could not go on*")
    assert not (pytester.path / "report").exists()
    assert not list(pytester.path.glob("calls/*"))


def test_the_cap_holds_during_an_estimate(suite, monkeypatch):
    with serving(completion()) as (url, seen):
        monkeypatch.setenv("URL", url)
        result = suite(SUITE).runpytest_subprocess(
            "--chaos-estimate", "--chaos-max-tokens=1000", "-kseveral or known"
        )

    result.assert_outcomes(skipped=1, failed=1)
    result.stdout.re_match_lines([r"Expected +5 +0 +5 ", r".*test_known: It failed"])
    assert len(seen) == 1


def test_the_command_estimates_a_suite_and_writes_no_report(capsys, tmp_path):
    code = main(["run", "naive", "--only=a_brief_outage", "--estimate", f"--report={tmp_path}/r"])

    assert (code, list(tmp_path.iterdir())) == (0, [])
    assert re.search(r"^a_brief_outage +3 +3 +0 ", capsys.readouterr().out, re.M)
