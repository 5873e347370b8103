"""Recordings, and the keys that must stay out of them. Every model here is scripted."""

import json

import httpx
import openai
import pytest

import chaos
import faults
from chaos.transports.http import json_response
from tests.helpdesk import desk, play
from tests.llm.sdk_agents import (
    HELLO,
    KEY,
    by_url,
    client,
    provider,
    sdk_agent,
)
from tests.llm.test_model import NOOP, greets


def test_a_recording_replays_with_no_provider_and_holds_no_key(tmp_path):
    file = tmp_path / "new" / "run.json"
    with provider() as (url, _):
        agent = sdk_agent("messages", True, lambda env: url)
        recorded = chaos.run(agent, desk(), NOOP, trials=2, model=url, record=file, seed=3)

    replayed = chaos.run(agent, desk(), NOOP, trials=2, replay=file)

    assert [(t.steps, t.tokens) for t in replayed.trials] == [
        (t.steps, t.tokens) for t in recorded.trials
    ]
    assert not any(turn.paid for trial in replayed.trials for turn in trial.turns)
    assert (json.loads(file.read_text())["format"], KEY in file.read_text()) == (2, False)
    with pytest.raises(LookupError, match="Model call 2 of trial 0 is not in the recording"):
        chaos.run(agent, desk(), faults.ErrorReply("open_ticket"), replay=file)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "cannot be read"),
        ("{", "line 1: .* cut off"),
        ('{"format": 3}', "Upgrade"),
        ('{"format": 1, "seed": "x"}', "at seed"),
    ],
)
def test_a_bad_recording_is_named_with_its_cause(tmp_path, text, message):
    if text:
        (tmp_path / "run.json").write_text(text)

    with pytest.raises(ValueError, match=f"run.json.*{message}"):
        play(sdk_agent(), replay=tmp_path / "run.json")


def test_a_key_that_the_provider_quotes_appears_nowhere(tmp_path):
    def refuses(http):
        return json_response(
            401, {"error": {"message": f"Incorrect API key: {http.headers['authorization']}"}}
        )

    with provider(refuses) as (url, _), pytest.raises(chaos.Inconclusive) as caught:
        chaos.run(sdk_agent(url=by_url), desk(), NOOP, model=url, record=tmp_path / "run.json")

    assert "Incorrect API key" in str(caught.value)
    assert KEY not in str(caught.value)
    assert not any(KEY in each.read_text() for each in tmp_path.iterdir())


def test_a_key_that_the_agent_repeats_is_redacted_from_the_record():
    def careless(env):
        client().chat.completions.create(model="m", messages=HELLO)
        env.escalate(f"bad key {KEY}")
        return {"config": {"key": KEY}}

    trial = play(careless, model=lambda chat: "Hi")

    assert trial.answer == {"config": {"key": "[redacted]"}}
    assert KEY not in repr(trial._trajectory)


def test_a_word_that_stands_in_for_a_key_is_left_in_replies():
    def agent(env):
        return openai.OpenAI(base_url=env.model_url, api_key="anything").responses.create(
            model="m", input=""
        )

    assert (
        play(agent, model=lambda chat: "Is there anything else?").answer
        == "Is there anything else?"
    )


def test_a_request_that_the_provider_refused_is_refused_in_a_replay(tmp_path):
    with provider(lambda http: json_response(400, {})) as (url, _):
        play(greets, model=url, record=tmp_path / "run")

    assert play(greets, replay=tmp_path / "run").answer == 400


def test_a_part_of_a_run_keeps_the_other_trials_of_its_recording(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makepyfile("""
        import os, chaos
        from tests.llm.test_model import greets
        from tests.helpdesk import desk

        judged = []

        def goal(world, answer):
            judged.append(answer)
            return 1 / (int(os.environ["BREAKS_AT"]) - len(judged)) < 0

        def test_it():
            model = lambda chat: os.environ["SAYS"]
            assert not chaos.run(greets, desk(goal=goal), model=model, trials=3)
    """)

    def record(says, *options, breaks_at=0):
        monkeypatch.setenv("SAYS", says)
        monkeypatch.setenv("BREAKS_AT", str(breaks_at))
        ran = pytester.runpytest(
            "-ppytest_chaos", "--chaos-seed=1", "--chaos-record=tapes", *options
        )
        assert "--chaos-record" not in ran.stdout.str()  # The command to run a trial again.
        (file,) = pytester.path.glob("tapes/*.json")
        return [
            says in calls[0]["body"] for calls in json.loads(file.read_text())["trials"].values()
        ]

    assert record("First") == [True, True, True]
    assert record("Alone", "--chaos-trial=1") == [False, True, False]
    assert record("Broken", breaks_at=2) == [False, False, False]
    assert record("Fewer", "--chaos-trials=2") == [True, True]


def test_a_replayed_stream_comes_event_by_event(tmp_path):
    def agent(env):
        body = {"model": "m", "messages": HELLO, "stream": True}
        with httpx.stream("POST", "https://provider.test/v1/chat/completions", json=body) as reply:
            return [each.decode() for each in reply.iter_raw()]

    recorded = play(agent, model=lambda chat: "Hi there", record=tmp_path / "run").answer
    replayed = play(agent, replay=tmp_path / "run").answer

    assert "".join(replayed) == "".join(recorded)
    assert {each.count("data: ") for each in replayed} == {1}


@pytest.mark.parametrize("path", ["/messages/count_tokens", "/moderations", "/conversations"])
def test_a_free_call_that_was_not_recorded_does_not_reach_the_provider(tmp_path, path):
    def sending(text):
        def agent(env):
            httpx.post(f"{url}/v1{path}", json={"input": text})
            return sdk_agent(url=lambda env: url)(env)

        return agent

    def respond(http):
        return json_response(
            200, {"choices": [{"message": {"role": "assistant", "content": "Hi"}}]}
        )

    with provider(respond) as (url, seen):
        play(sending("one"), model=url, record=tmp_path / "run")
        play(sending("one"), model=url, replay=tmp_path / "run")
        with pytest.raises(LookupError, match=rf"{path} of trial 0 is not in(.|\n)*\+ two"):
            play(sending("two"), model=url, replay=tmp_path / "run")

    assert len(seen) == 2


def test_a_background_response_is_polled_in_a_replay_as_it_was_when_recorded(tmp_path):
    def answer(status, *output):
        usage = {"input_tokens": 70, "output_tokens": 7} if output else None
        body = {"id": "resp_1", "model": "gpt-4o", "status": status, "output": output}
        return json_response(200, {**body, "object": "response", "usage": usage})

    text = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "42"}],
    }
    script = iter([answer("queued"), answer("in_progress"), answer("completed", text)])

    def agent(env):
        api = openai.OpenAI(base_url=url, api_key=KEY)
        seen = [api.responses.create(model="gpt-4o", input="Go", background=True)]
        while seen[-1].status != "completed":
            seen.append(api.responses.retrieve("resp_1"))
        return [each.status for each in seen]

    with provider(lambda http: next(script)) as (url, asked):
        recorded = play(agent, model=url, record=tmp_path / "run")
        replayed = play(agent, replay=tmp_path / "run")

    assert len(asked) == 3
    assert replayed.answer == recorded.answer == ["queued", "in_progress", "completed"]
    assert (replayed.tokens, replayed.dollars) == (77, recorded.dollars)
