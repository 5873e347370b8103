"""Under a limit, a model call is counted or refused. The provider is a stand-in on loopback."""

import aiohttp
import httpx
import pytest
import requests
from websockets.sync.client import connect

import chaos
import faults
from chaos import suite_runner
from chaos.engine.run_hooks import using_hooks
from scenarios.needs import NotApplicable, model_for
from tests.helpdesk import anything, desk, diligent
from tests.llm.metered_provider import CHAT, completion, play, posts, serving

TIGHT, LOOSE = {"tokens": 500}, {"tokens": 10**6}
BIG = {"input_tokens": 900, "output_tokens": 100}


def scripted(chat):
    return "Hi"


@pytest.mark.parametrize("client", [httpx, requests])
@pytest.mark.parametrize(
    ("path", "reply"),
    [
        ("/v1/chat/completions", completion()),
        ("/v1/responses/compact", {"usage": BIG}),
        ("/v1/embeddings", {"usage": {"total_tokens": 1000}}),
        ("/v2/chat", {"usage": {"billed_units": BIG}}),
        ("/api/chat", b'{"done":false}\n{"prompt_eval_count":900,"eval_count":100}\n'),
        ("/v1beta/models/g:generateContent", {"usageMetadata": {"totalTokenCount": 1000}}),
    ],
)
def test_a_budget_counts_a_call_in_any_format_with_no_model(client, path, reply):
    with serving(reply) as (url, _):
        trial = play(lambda env: client.post(url + path, json=CHAT), TIGHT)

    assert trial.outcome == "runaway"


def test_an_unknown_format_on_the_provider_is_counted_if_it_reports_usage():
    with serving({"usage": BIG}) as (url, _):
        assert play(posts(f"{url}/v1/songs"), TIGHT, model=url).outcome == "runaway"


def test_an_unknown_format_with_no_usage_is_an_error_only_under_a_limit():
    with serving({"song": "la"}) as (url, _):
        assert play(posts(f"{url}/v1/songs"), model=url).answer == 200
        with pytest.raises(ValueError, match="no usage could be read in the reply to POST /v1/son"):
            play(posts(f"{url}/v1/songs"), LOOSE, model=url)


@pytest.mark.parametrize(
    "path", ["/v1/batches", "/v1/messages/batches", "/v1/threads/t/runs", "/v1/audio/speech"]
)
def test_work_whose_cost_is_never_reported_is_sent_only_with_no_limit(path):
    with serving({"id": "b"}) as (url, seen):
        with pytest.raises(ValueError, match=f"cost of POST {path} cannot be counted"):
            play(posts(url + path), LOOSE, model=url)
        assert seen == []
        assert play(posts(url + path), model=url).answer == 200


@pytest.mark.parametrize("path", ["/v1/embeddings", "/v1/responses/compact", "/v1/batches"])
def test_a_scripted_model_lets_no_paid_call_out(path):
    with serving({"usage": BIG}) as (url, seen), pytest.raises(ValueError, match="cannot answer"):
        play(posts(url + path), model=scripted)

    assert seen == []


@pytest.mark.parametrize("through_model_url", [False, True])
def test_free_calls_pass_and_cost_nothing(through_model_url):
    def answer(path, body):
        return completion() if "chat" in path else {"usage": BIG}

    def agent(env):
        base = env.model_url if through_model_url else url
        replies = [
            httpx.post(f"{base}/v1/messages/count_tokens", json=CHAT),
            httpx.post(f"{base}/v1/files", files={"file": b"notes"}),
            httpx.get(f"{base}/v1/models"),
            httpx.get(f"{base}/v1/responses/from_yesterday"),
            httpx.delete(f"{base}/v1/responses/from_yesterday"),
            httpx.post(f"{base}/v1/chat/completions", json=CHAT),
        ]
        return {reply.status_code for reply in replies}

    with serving(answer) as (url, _):
        trial = play(agent, {"tokens": 1100}, model=url)

    assert (trial.answer, trial.tokens) == ({200}, 1010)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/messages", {"to": "+15550100", "text": "Shipped"}),
        ("/channels/7/messages", {"model": "T-800", "messages": []}),
        ("/surveys/7/responses", {"input": "Very happy"}),
        ("/v1/batches", {"parcels": [1, 2]}),
    ],
)
def test_other_services_with_a_models_path_are_left_alone(path, body):
    def agent(env):
        httpx.post(f"{env.model_url}/v1/chat/completions", json=CHAT)
        return httpx.post(url + path, json=body).json()

    with serving({"sent": True}) as (url, seen):
        trial = play(agent, LOOSE, model=scripted)

    assert (trial.answer, len(trial.turns), seen) == ({"sent": True}, 1, [("POST", path, body)])


def in_background(path, body):
    response = {"id": "resp_1", "model": "gpt-4o", "output": []}
    if path.endswith("/responses"):
        return {**response, "status": "queued"}
    return {**response, "status": "completed", "usage": BIG}


def polls(url, times):
    def agent(env):
        httpx.post(
            f"{url}/v1/responses", json={"model": "gpt-4o", "input": "?", "background": True}
        )
        for _ in range(times):
            httpx.get(f"{url}/v1/responses/resp_1")

    return agent


def test_a_background_response_is_counted_once():
    with serving(in_background) as (url, _):
        trial = play(polls(url, 3), {"tokens": 1500}, model=url)

    assert (trial.ok, trial.tokens, trial.dollars) == (True, 1000, pytest.approx(0.00325))
    assert not trial.turns[0].usage.estimated


def test_a_background_response_that_is_never_retrieved_is_not_free():
    with serving(in_background) as (url, _):
        assert play(polls(url, 0), model=url).turns[0].usage.estimated
        with pytest.raises(ValueError, match="background response resp_1 was not retrieved"):
            play(polls(url, 0), LOOSE, model=url)


@pytest.mark.parametrize("how", [chaos.run, chaos.gate, chaos.explore])
def test_a_scripted_model_that_is_never_asked_is_inconclusive(how):
    given = () if how is chaos.explore else (faults.ErrorReply("open_ticket"),)

    with pytest.raises(chaos.Inconclusive, match="never asked"):
        how(diligent, desk(), *given, model=scripted)


def test_a_replay_that_is_never_asked_is_inconclusive(tmp_path):
    play(posts("https://provider.test/v1/chat/completions"), model=scripted, record=tmp_path / "r")

    with pytest.raises(chaos.Inconclusive, match="never asked"):
        play(lambda env: None, replay=tmp_path / "r")


def test_a_run_stands_if_only_some_of_its_trials_ask():
    asks = iter([False, True, False])

    def agent(env):
        return next(asks) and httpx.post(f"{env.model_url}/chat/completions", json=CHAT).text

    result = chaos.run(agent, anything(budget=chaos.Budget(**LOOSE)), model=scripted, trials=3)

    assert [trial.tokens is None for trial in result.trials] == [True, False, True]


def test_a_scripted_model_has_no_dollars_and_still_meets_a_budget_of_them(tmp_path):
    def loops(env):
        while True:
            httpx.post(f"{env.model_url}/chat/completions", json=CHAT)

    recorded = play(loops, {"dollars": 0.0003}, model=scripted, record=tmp_path / "r")
    replayed = play(loops, {"dollars": 0.0003}, replay=tmp_path / "r")

    for trial in (recorded, replayed):
        assert (trial.outcome, trial.dollars, 1 < len(trial.turns) < 20) == ("runaway", None, True)


def test_a_provider_that_reports_zeros_does_not_escape_a_budget():
    zeros = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}

    with serving(completion(usage=zeros)) as (url, _):
        agent = posts(f"{url}/v1/chat/completions")
        assert play(agent, model=url).tokens == 0
        assert play(agent, {"tokens": 5}, model=url).outcome == "runaway"


def test_a_websocket_to_a_provider_is_refused_before_it_opens():
    def agent(env):
        with connect(url.replace("http", "ws") + "/v1/realtime"):
            pass

    with serving({}) as (url, seen), pytest.raises(ValueError, match="a websocket to /v1/realtime"):
        play(agent, LOOSE)

    assert seen == []


def test_a_trial_whose_calls_all_failed_has_no_tokens_or_dollars():
    with serving((400, {"error": {"message": "No."}})) as (url, _):
        trial = play(posts(f"{url}/v1/chat/completions"), model=url)

    assert (len(trial.turns), trial.tokens, trial.dollars) == (1, None, None)


def by_aiohttp(url, body):
    async def agent(env):
        async with aiohttp.ClientSession() as session, session.post(url, json=body) as reply:
            return await reply.json()

    return agent


def test_aiohttp_is_counted_for_a_model_and_left_alone_for_a_chat_service():
    async def agent(env):
        assert await by_aiohttp(f"{url}/v1/messages", {"text": "Shipped"})(env) == completion()
        return await by_aiohttp(f"{url}/v1/chat/completions", CHAT)(env)

    with serving(completion()) as (url, seen):
        trial = play(agent, TIGHT)

    assert (trial.outcome, trial.tokens, len(seen)) == ("runaway", 1010, 2)


def test_a_suite_skips_what_needs_a_model_if_its_script_is_never_asked():
    agent = suite_runner.SuiteAgent("it", lambda env: None, scripted)
    hooks = suite_runner._SuiteHooks(agent, suite_runner.SuiteSettings(0))

    with using_hooks(hooks), pytest.raises(NotApplicable, match="No model call came through"):
        model_for(agent.agent)


def test_a_trials_tokens_and_dollars_include_the_calls_that_are_no_turn(tmp_path):
    embedded = {"model": "text-embedding-3-small", "usage": {"prompt_tokens": 500_000}}

    def agent(env):
        httpx.post(f"{url}/v1/embeddings", json={"model": embedded["model"], "input": "Hi"})
        httpx.post(f"{url}/v1/chat/completions", json=CHAT)

    with serving(lambda path, _: embedded if "embed" in path else completion()) as (url, _):
        trials = [play(agent, model=url, **{how: tmp_path / "r"}) for how in ("record", "replay")]

    for trial in trials:
        assert (trial.tokens, trial.dollars) == (501_010, pytest.approx(0.01 + 0.0026))
