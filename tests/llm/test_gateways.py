"""What a gateway sends in place of a reply. The provider is a scripted stand-in on loopback."""

import itertools
from dataclasses import replace

import pytest

import chaos
import faults
from chaos.fixes import Nudge
from chaos.transports.http import HttpResponse, json_response
from tests.helpdesk import desk
from tests.llm.cloud_agents import cloud, cloud_agent
from tests.llm.sdk_agents import diligent_model, provider, sdk_agent


def spoiling(calls, spoil, model=diligent_model):
    numbers, sound = itertools.count(), cloud(model)
    return provider(lambda http: spoil(sound(http)) if next(numbers) in calls else sound(http))


@pytest.mark.parametrize("body", [b"", b'{"id": "cut', b"upstream connect error"])
@pytest.mark.parametrize("agent", [sdk_agent(url=lambda env: env.model_url), cloud_agent("gemini")])
def test_a_200_that_is_not_json_is_the_providers_trouble(agent, body):
    headers = {"Content-Type": "application/json"}

    with spoiling({1}, lambda reply: replace(reply, body=body, headers=headers)) as (url, _):
        result = chaos.run(agent, desk(), model=url)

    assert (result.pass_rate, result.provider_errors) == (1, 1)


def test_a_redirect_is_no_turn_and_no_trouble():
    sound = cloud()

    def respond(http):
        moved = HttpResponse(307, {"Location": f"/new{http.target}"}, b"")
        return sound(http) if http.target.startswith("/new") else moved

    with provider(respond) as (url, seen):
        result = chaos.run(sdk_agent(url=lambda env: url), desk(), model=url)

    errors = [turn.error for turn in result.trials[0].turns]
    assert (errors, len(seen), result.provider_errors) == ([None] * 3, 6, 0)


@pytest.mark.slow
def test_a_rescue_finds_the_same_when_some_of_its_trials_are_played_again():
    def trusting_unless_told(chat):
        if not chat.results or any("Verify" in each.text for each in chat.messages):
            return diligent_model(chat)
        return "STATUS: done"

    agent, found = sdk_agent(url=lambda env: env.model_url), []
    for calls in ((), range(4, 999, 5)):
        with spoiling(calls, lambda _: json_response(401, {}), trusting_unless_told) as (url, seen):
            run = chaos.run(agent, desk(), faults.SilentNoop("open_ticket"), model=url, seed=1)
            rescue = chaos.rescue(
                agent, desk(), run.trials[0], [Nudge("Verify it.")], model=url, trials=4
            )
        found.append((str(rescue), len(seen)))

    (calm, calls), (troubled, more_calls) = found
    assert (troubled, "helps" in calm, more_calls > calls) == (calm, True, True)
