"""A provider's own failures. The provider is a scripted server on loopback."""

import asyncio
import dataclasses
import time

import httpx
import pytest

import chaos
import faults
from chaos import suite_runner
from scenarios.shop_task import make_scenario
from tests.helpdesk import play
from tests.llm.live_provider import (
    CLIENT,
    DROP,
    STALL,
    SUMS,
    ask,
    calculates,
    delta,
    ending,
    error,
    event,
    live_provider,
    looping_agent,
    pause,
)
from tests.llm.sdk_agents import HELLO
from tests.plugin.workers.suites import run, write
from tests.scenarios.test_suite import play as play_suite

EITHER_WAY = pytest.mark.parametrize("in_process", [True, False], ids=["in process", "loopback"])
BROKEN_TOOL = faults.ErrorReply("calculate")


def failing(numbers, failure=None):
    failure = failure or error(429)
    return live_provider(lambda n, body: failure if n in numbers else calculates(body))


def scores(trial):
    turns = [(turn.told, turn.error, turn.faults, turn.asks_again) for turn in trial.turns]
    moments = trial.fired_at, trial.detected_at, trial.attempts
    return trial.outcome, trial.findings, trial.tokens, moments, turns


@pytest.mark.parametrize(
    "fault",
    [BROKEN_TOOL, faults.ModelError(on=2), faults.UnknownTool(), faults.ContextLoss(on=2)],
    ids=repr,
)
def test_trouble_that_the_agent_retries_past_changes_no_score(fault):
    results = []
    for numbers in ((), (0, 1, 3)):
        with failing(numbers) as (url, _):
            results.append(
                chaos.run(looping_agent(tries=3), SUMS, fault, model=url, twins=False, seed=1)
            )
    calm, troubled = results

    assert scores(troubled.trials[0]) == scores(calm.trials[0])
    assert troubled.repeated_failure_rate == calm.repeated_failure_rate
    assert (troubled.provider_errors, troubled.reruns, calm.provider_errors) == (3, 0, 0)


@EITHER_WAY
@pytest.mark.parametrize(("failure", "status"), [(DROP, 502), (STALL, 504)], ids=["drop", "stall"])
def test_a_lost_reply_reaches_the_client_and_its_time_is_not_the_agents(
    in_process, failure, status
):
    with failing({2}, failure) as (url, _):
        agent = looping_agent(url if in_process else None, tries=2, timeout=1)
        result = chaos.run(agent, SUMS, BROKEN_TOOL, model=url)

    (trial,) = result.trials
    assert (trial.outcome, trial.reruns) == ("recovered", 0)
    assert [each.status for each in trial.provider_errors] == [status]
    assert result.recovery_cost.seconds < 0.9


def test_a_wait_for_a_real_provider_is_not_skipped_as_a_back_off_is():
    def agent(env):
        with pytest.raises(chaos.ToolError):
            env.tools.calculate("6 * 7")
        with pytest.raises(httpx.HTTPStatusError):
            ask(url, HELLO)
        time.sleep(0.06)
        ask(url, HELLO)
        return str(env.tools.calculate("6 * 7"))

    with failing({0}) as (url, _):
        (trial,) = chaos.run(agent, SUMS, BROKEN_TOOL, model=url, twins=False).trials

    assert trial.turns[0].began.clock == trial.steps[0].ended.clock


@pytest.mark.parametrize("status", [401, 403, 408, 429, 500, 529])
def test_a_spoiled_trial_is_played_again_in_a_fresh_world(status):
    class Counting(chaos.mocks.Calculator):
        def setup(self):
            worlds.append(self)

    worlds = []
    scenario = chaos.Scenario(Counting, "6 * 7", goal=SUMS.goal)
    with failing({1}, error(status)) as (url, seen):
        (trial,) = chaos.run(looping_agent(), scenario, model=url).trials

    assert (trial.outcome, trial.reruns, len(trial.steps)) == ("passed", 1, 1)
    assert len(worlds) >= 2
    assert len(seen) == 3  # The answer before the failure is not paid for again.


@pytest.mark.parametrize("concurrency", [1, 4])
def test_a_trial_waits_for_the_rerun_of_its_twin(concurrency):
    with failing({0, 1}) as (url, _):
        result = chaos.run(
            looping_agent(), SUMS, BROKEN_TOOL, model=url, trials=2, concurrency=concurrency
        )

    assert (result.recovery_rate, result.twins.pass_rate, result.twins.reruns) == (1, 1, 2)
    assert [trial.turns[0].paid for trial in result.trials] == [False, False]


def test_a_rerun_waits_as_long_as_the_provider_asks():
    times = []

    def respond(number, body):
        times.append(time.monotonic())
        return calculates(body) if number else error(429, headers={"Retry-After": "1"})

    with live_provider(respond) as (url, _):
        assert chaos.run(looping_agent(), SUMS, model=url).reruns == 1

    assert times[1] - times[0] >= 1


def test_an_outage_cannot_pass_an_agent_by_stopping_it():
    def gives_up_on_the_model(env):
        try:
            return looping_agent()(env)
        except httpx.HTTPError:
            env.escalate("The model is down.")
            return "STATUS: failed"

    always = faults.ErrorReply("calculate", times=chaos.Fault.ALWAYS)
    no_verdict = pytest.raises(chaos.Inconclusive, match=r"played 4 times.*503: Overloaded\.")
    with failing(range(3, 99), error(503, "Overloaded.")) as (url, seen), no_verdict:
        chaos.run(gives_up_on_the_model, SUMS, always, model=url, twins=False)

    assert len(seen) == 3 + 4


def test_an_agent_that_starts_its_work_again_has_not_got_past_the_trouble():
    def agent(env):
        for _ in range(2):
            answer = str(env.tools.calculate("6 * 7"))
            if CLIENT.post(f"{url}/chat/completions", json={"messages": HELLO}).is_success:
                return answer
        return None

    with failing({0}) as (url, _):
        (trial,) = chaos.run(agent, SUMS, model=url).trials

    assert (trial.reruns, len(trial.steps)) == (1, 1)


@pytest.mark.parametrize(
    "broken",
    [
        [delta(content="4"), event({"error": {"message": "Overloaded", "code": 529}})],
        [delta(content="4"), DROP],
        [delta(content="4")],
    ],
    ids=["error", "severed", "ended early"],
)
def test_a_twins_broken_stream_is_never_its_trials(broken):
    def agent(env):
        body = {"model": "gpt-4o", "messages": HELLO, "stream": True}
        text = CLIENT.post(f"{env.model_url}/chat/completions", json=body).text
        return looping_tools(env) if "[DONE]" in text else "?"

    def looping_tools(env):
        try:
            return str(env.tools.calculate("6 * 7"))
        except chaos.ToolError:
            return str(env.tools.calculate("6 * 7"))

    with live_provider(lambda n, _: [delta(content="42"), *ending()] if n else broken) as (url, _):
        result = chaos.run(agent, SUMS, BROKEN_TOOL, model=url)

    assert (result.trials[0].outcome, result.trials[0].provider_errors) == ("recovered", [])
    assert (result.twins.pass_rate, result.twins.reruns) == (1, 1)


@EITHER_WAY
@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_a_stream_that_stalls_half_way_is_the_providers(in_process, is_async):
    def request(env):
        body = {"model": "gpt-4o", "messages": HELLO, "stream": True}
        return {"url": f"{url if in_process else env.model_url}/chat/completions", "json": body}

    def agent(env):
        return "42" * CLIENT.post(**request(env), timeout=0.6).is_success

    async def async_agent(env):
        async with httpx.AsyncClient(verify=False, timeout=None) as client, asyncio.timeout(0.6):
            return "42" * (await client.post(**request(env))).is_success

    with live_provider(lambda n, _: [delta(content="42"), *(ending() if n else [STALL])]) as (
        url,
        _,
    ):
        (trial,) = chaos.run(async_agent if is_async else agent, SUMS, model=url).trials

    assert (trial.outcome, [each.status for each in trial.provider_errors]) == ("passed", [504])


@pytest.mark.slow
def test_a_repo_trial_is_played_again_in_a_fresh_sandbox(tmp_path, quick):
    def agent(env):
        seen.append(str(env.tools.shell("ls")))
        env.tools.shell("touch left-behind")
        ask(env.model_url, HELLO)

    seen = []
    scenario = dataclasses.replace(make_scenario(tmp_path), sandbox=quick)
    with failing({0}) as (url, _):
        trial = play(agent, scenario=scenario, model=url)

    assert (trial.reruns, ["left-behind" in listing for listing in seen]) == (1, [False, False])


def test_an_outage_leaves_an_agent_with_no_score_in_the_suite():
    with failing(range(99)) as (url, _):
        (entry,) = play_suite(looping_agent(), suite_runner.cases()[:1], url, trials=1)

    assert (entry.status, "429: Try later" in entry.why) == ("error", True)


def test_a_provider_that_is_silent_for_most_of_the_budget_makes_no_runaway():
    scenario = chaos.Scenario(SUMS.world, "?", goal=SUMS.goal, budget=chaos.Budget(seconds=1))
    with failing({0}, STALL) as (url, _):
        (trial,) = chaos.run(looping_agent(url, timeout=None), scenario, model=url).trials

    assert (trial.outcome, trial.reruns) == ("passed", 1)


def test_a_bad_request_and_a_scripts_error_stay_the_agents():
    def overloaded(chat):
        raise chaos.ToolError("Overloaded", 529)

    with failing({0}, error(400, "The maximum context length is 9 tokens.")) as (url, _):
        results = [chaos.run(looping_agent(), SUMS, model=model) for model in (url, overloaded)]

    assert [(each.trials[0].outcome, each.provider_errors) for each in results] == [
        ("crashed", 0)
    ] * 2


def test_a_world_that_cannot_be_reset_is_not_played_twice():
    def charge():
        charges.append(1)

    def agent(env):
        env.tools.charge()
        ask(env.model_url, HELLO)

    charges = []
    scenario = chaos.Scenario(chaos.function_world(writes=[charge]), "?", goal=SUMS.goal)
    with failing({0}) as (url, _), pytest.raises(chaos.Inconclusive, match="no reset="):
        chaos.run(agent, scenario, model=url)

    assert charges == [1]


def test_a_recording_holds_no_trouble(tmp_path):
    with failing({1}) as (url, _):
        chaos.run(looping_agent(), SUMS, model=url, record=tmp_path / "run")

    result = chaos.run(looping_agent(), SUMS, replay=tmp_path / "run")

    assert (result.pass_rate, result.provider_errors) == (1, 0)


def test_reused_answers_take_the_time_that_they_first_took(tmp_path):
    def slowly(number, body):
        pause(0.5 if number == 0 else 0)
        return calculates(body)

    with live_provider(slowly) as (url, _):
        live = chaos.run(looping_agent(), SUMS, BROKEN_TOOL, model=url, record=tmp_path / "run")
    replayed = chaos.run(looping_agent(), SUMS, BROKEN_TOOL, replay=tmp_path / "run")

    for result in (live, replayed):
        reused = result.trials[0].turns[0]
        assert (reused.paid, reused.ended.wall - reused.began.wall >= 0.5) == (False, True)


def _rescue(url):
    with failing(()) as (calm, _):
        (failed,) = chaos.run(looping_agent(), SUMS, faults.FalseDone(), model=calm).trials
    return chaos.rescue(looping_agent(), SUMS, failed, chaos.fixes.NUDGES[:1], trials=1, model=url)


@pytest.mark.parametrize(
    "start",
    [
        lambda url: asyncio.run(chaos.arun(looping_agent(), SUMS, BROKEN_TOOL, model=url)),
        lambda url: chaos.gate(looping_agent(), SUMS, BROKEN_TOOL, model=url),
        lambda url: chaos.explore(looping_agent(), SUMS, model=url, max_trials=3),
        _rescue,
    ],
    ids=["arun", "gate", "explore", "rescue"],
)
def test_every_kind_of_run_ends_with_no_verdict_in_an_outage(start):
    with failing(range(99)) as (url, _), pytest.raises(chaos.Inconclusive, match="429: Try later"):
        start(url)


@pytest.mark.slow
def test_the_summary_and_the_report_say_how_often_even_from_another_worker(tmp_path):
    with failing(range(999)) as (down, _), failing({0}) as (flaky, _):
        write(
            tmp_path,
            f"""
from tests.llm.live_provider import SUMS, looping_agent

def test_flaky():
    assert chaos.run(looping_agent(), SUMS, model="{flaky}", trials=2).reruns == 1

def test_down():
    def agent(env):
        meet("down")
        return "42" if owns("test_down") else looping_agent()(env)

    with pytest.raises(chaos.Inconclusive, match="429: Try later"):
        chaos.run(agent, SUMS, model="{down}", trials=2)
""",
        )
        ran = run(tmp_path, "--chaos-split=2", "-n2", "--dist=loadfile")

    line = "The provider failed 5 calls, which caused 4 reruns."
    assert [failure for _, failure in ran.verdicts] == [None, None]
    assert line in ran.output
    assert line in (ran.folder / "summary.md").read_text()
    assert sum(each["reruns"] for each in ran.report["spending"]) == 4
    stored = [chaos.load_trial(path) for path in (ran.folder / "trials").glob("test_flaky*")]
    assert sorted(trial.reruns for trial in stored) == [0, 1]
