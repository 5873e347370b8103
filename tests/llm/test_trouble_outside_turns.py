"""A provider's failures in calls that are no turn. The provider is a stand-in on loopback."""

import contextlib
import itertools

import httpx
import pytest

import chaos
import faults
from tests.llm.live_provider import SUMS
from tests.llm.metered_provider import CHAT, completion, play, serving


def in_background(failing, code="server_error"):
    numbers = itertools.count()

    def answer(path, body):
        response = {"model": "gpt-4o", "output": []}
        if path.endswith("/responses"):
            return {**response, "id": f"resp_{next(numbers)}", "status": "queued"}
        response["id"] = name = path.rpartition("/")[2]
        if int(name.removeprefix("resp_")) in failing:
            return {**response, "status": "failed", "error": {"code": code, "message": "Oops."}}
        return {**response, "status": "completed", "usage": {"input_tokens": 9, "output_tokens": 1}}

    return serving(answer)


def poller(url, tries=1):
    def agent(env):
        with contextlib.suppress(chaos.ToolError):
            env.tools.calculate("6 * 7")
        for _ in range(tries):
            asked = {"model": "gpt-4o", "input": "?", "background": True}
            name = httpx.post(f"{url}/v1/responses", json=asked).json()["id"]
            if httpx.get(f"{url}/v1/responses/{name}").json()["status"] == "completed":
                return "42"
        raise RuntimeError("No answer.")

    return agent


@pytest.mark.parametrize(("tries", "reruns"), [(1, 1), (2, 0)])
def test_a_background_response_that_the_provider_fails_is_not_the_agents_crash(tries, reruns):
    with in_background({0}) as (url, _):
        result = chaos.run(poller(url, tries), SUMS, faults.ErrorReply("calculate"), model=url)

    assert (result.twins.pass_rate, result.provider_errors, result.reruns) == (1, 1, reruns)
    assert (result.trials[0].answer, len(result.trials[0].turns)) == ("42", 1)


def test_a_background_response_that_the_prompt_spoiled_stays_the_agents():
    with in_background({0}, "invalid_prompt") as (url, _):
        result = chaos.run(poller(url), SUMS, model=url)

    assert (result.trials[0].outcome, result.provider_errors) == ("crashed", 0)


@pytest.mark.parametrize("path", ["/v1/traces/ingest", "/api/event_logging/batch"])
def test_telemetry_that_the_provider_refuses_spoils_no_trial(path):
    def agent(env):
        httpx.post(f"{env.model_url}/chat/completions", json=CHAT)
        return httpx.post(env.model_url + path, json={"events": []}).status_code

    with serving(lambda path, _: completion() if "chat" in path else (403, {})) as (url, _):
        trial = play(agent, model=url)

    assert (trial.answer, trial.provider_errors) == (403, [])


def test_a_trial_that_is_played_again_still_reuses_its_twins_later_answers():
    numbers = itertools.count()

    def answer(path, body):
        return (401, {}) if "embed" in path and next(numbers) == 1 else completion()

    def agent(env):
        httpx.post(f"{url}/v1/embeddings", json={"model": "m", "input": "?"}).raise_for_status()
        httpx.post(f"{url}/v1/chat/completions", json=CHAT)
        env.tools.calculate("6 * 7")
        return "42"

    with serving(answer) as (url, _):
        (trial,) = chaos.run(agent, SUMS, faults.ErrorReply("calculate"), model=url).trials

    assert (trial.reruns, [turn.paid for turn in trial.turns]) == (1, [False])
